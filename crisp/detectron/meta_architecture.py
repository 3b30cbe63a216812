"""An export as a model of detectron2. Importing this registers the meta-architecture `CrispVideo`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn

from crisp.data.masks import decode
from crisp.data.scenarios import steps_of
from crisp.data.sizes import padded_size
from crisp.evaluation.prediction import Predictor
from crisp.evaluation.upsampling import Geometry
from crisp.model.weights import fitting
from crisp.settings import Config
from crisp.trained import Trained


def add_crisp_config(config: CfgNode) -> None:
    """Call this on `get_cfg()` before merging an export's `detectron2.yaml`."""
    config.MODEL.CRISP = CfgNode({"SETTINGS": "", "STEPS": []})


@META_ARCH_REGISTRY.register()
class CrispVideo(nn.Module):
    """For inference. It takes and gives what Mask2Former's video model does."""

    def __init__(self, config: CfgNode) -> None:
        super().__init__()
        own = config.MODEL.CRISP
        self.settings, self.steps = (
            Config.model_validate(json.loads(own.SETTINGS.removeprefix("json:"))),
            steps_of(own.STEPS),
        )
        self.register_buffer("place", torch.zeros(()), persistent=False)
        self._predictors: dict[str, Predictor] = {}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Takes the checkpoint's banks and heads, which only it can list."""
        fitting(dict(state_dict), self.settings.model, Path("MODEL.WEIGHTS"))
        for name, tensor in state_dict.items():
            *path, last = name.split(".")
            module: nn.Module = self
            for part in path:
                if not hasattr(module, part):
                    module.add_module(part, nn.Module())
                module = module.get_submodule(part)
            module.register_buffer(last, torch.empty_like(tensor, device=self.get_buffer("place").device))
        self._predictors.clear()
        return super().load_state_dict(state_dict, strict, assign)

    def forward(self, batched_inputs: list[dict[str, Any]]) -> dict[str, Any]:
        """One video: its `image`, a list of resized RGB frames [3, H, W], and the result's `height` and `width`."""
        if self.training or not (weights := dict(self.state_dict())):
            raise RuntimeError("CrispVideo only predicts. Load its checkpoint, and call eval().")
        if (device := str(self.get_buffer("place").device)) not in self._predictors:
            self._predictors = {device: Predictor(Trained(weights, self.steps, {}), self.settings, device)}
        (video,), predictor = batched_inputs, self._predictors[device]
        frames = torch.stack(list(video["image"])).permute(0, 2, 3, 1)
        scaled = frames.shape[1], frames.shape[2]
        size = video.get("height", scaled[0]), video.get("width", scaled[1])
        geometry = Geometry(scaled, padded_size([scaled], self.settings.model.size_divisor), size)
        found = predictor.predict(lambda some: frames[list(some)], len(frames), geometry)
        return {
            "image_size": size,
            "pred_scores": [own.score for own in found],
            "pred_labels": [predictor.model.classes.index(own.category) for own in found],
            "pred_masks": [torch.from_numpy(np.stack(list(map(decode, own.masks)))).bool() for own in found],
        }
