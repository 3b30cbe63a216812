"""All that can be found wrong with a config before a device is taken."""

from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter

from crisp.compute import Compute
from crisp.data.sizes import padded_size
from crisp.data.task import check_frames, check_task, load_task
from crisp.errors import InputError, brief
from crisp.evaluation.average_precision import Detections, Truth, evaluate
from crisp.evaluation.metrics import Record
from crisp.evaluation.validation import record_after
from crisp.levels import effective, files_of, task_of
from crisp.memo import while_unchanged
from crisp.model.network import Network
from crisp.model.text import locate_text_weights
from crisp.model.weights import locate_backbone_weights, locate_weights, starting_weights
from crisp.settings import Config, Model
from crisp.training.imported import imported_weights

_CPU = Compute(torch.device("cpu"))


@while_unchanged
def _check_model(settings: str) -> None:
    sizes, side = TypeAdapter(tuple[Model, int]).validate_json(settings)
    if sizes.backbone.kind in ("timm", "detectron2"):
        try:
            with torch.no_grad():
                frames = torch.zeros(1, side, 2 * side, 3)
                Network(sizes).encode([frames], padded_size([frames.shape[1:3]], sizes.size_divisor), _CPU)
        except InputError:
            raise
        except Exception as error:  # A library's model can raise nearly anything.
            raise InputError(
                f"The backbone {sizes.backbone.name} cannot read frames of {side} x {2 * side}: "
                f"{brief(error)} Check model.backbone.options and model.size_divisor; timm's "
                "transformers need `dynamic_img_size: true` or `strict_img_size: false`."
            ) from None
    if locate_weights(sizes) or locate_backbone_weights(sizes):
        starting_weights(sizes, seed=0)


@while_unchanged
def _check_base(settings: str) -> None:
    config = Config.model_validate_json(settings)
    assert config.base.checkpoint
    imported_weights(config.base.checkpoint, config, load_task(config).steps[:1])


def check_config(config: Config) -> list[Path]:
    """Raise an InputError for the first mistake in the data, the scenario, the plugins or the weights.

    Returns the files of the weights and plugins that it needs, which are downloaded if they are missing.
    """
    config = effective(config)
    check_task(load_task(config))
    check_frames(config.data)
    files = [path for paths in files_of(config).values() for path in paths]
    _check_model(f"[{config.model.model_dump_json()}, {config.clips.test_short_side}]", files=files)
    if config.base.checkpoint:
        unlike_trials = config.model_dump_json(exclude={"incremental", "inference", "tracker", "custom"})
        _check_base(unlike_trials, files=[*files, config.data.train])
    return files + check_text_encoder(config)


def check_text_encoder(config: Config) -> list[Path]:
    config = effective(config)
    needed = config.base.uses_prompts or config.incremental.uses_prompts
    return [locate_text_weights(config.text_encoder)] if config.text_encoder and needed else []


def undefined_metrics(config: Config) -> set[str]:
    """The metrics that no model has at the last step, since that depends only on the true tracks."""
    task = task_of(config)
    truth, none = Truth.of(task.valid, task.classes), np.zeros(0, np.int64)
    curves = evaluate(truth, Detections(none, none, np.zeros(0), np.zeros(0), np.zeros((0, task.valid.most_tracks))))
    records: list[Record] = []
    for _ in task.steps:
        records.append(record_after(records, task, curves))
    return {name for name, value in records[-1].items() if value is None}
