"""The backbones of detectron2's registry."""

from collections.abc import Callable

from torch import Tensor, nn

from crisp.detectron import require_detectron2
from crisp.errors import InputError, suggest
from crisp.sections import merge
from crisp.settings import Backbone

_ALL_STAGES = {"MODEL": {"BACKBONE": {"FREEZE_AT": 0}, "RESNETS": {"OUT_FEATURES": ["res2", "res3", "res4", "res5"]}}}


def registered_backbone(backbone: Backbone) -> tuple[nn.Module, list[int], Callable[[Tensor], list[Tensor]]]:
    require_detectron2("model.backbone.kind detectron2")
    from detectron2.config import CfgNode, get_cfg
    from detectron2.layers import ShapeSpec
    from detectron2.modeling import BACKBONE_REGISTRY

    if backbone.name not in BACKBONE_REGISTRY:
        hint = suggest(str(backbone.name), [name for name, _ in BACKBONE_REGISTRY])
        remedy = f"{hint} For one of your own, list the file that registers it under plugins."
        raise InputError(f"model.backbone.name is {backbone.name!r}, which detectron2's registry lacks.{remedy}")
    config = get_cfg()
    config.set_new_allowed(True)
    config.merge_from_other_cfg(CfgNode(merge(_ALL_STAGES, backbone.options)))
    module = BACKBONE_REGISTRY.get(backbone.name)(config, ShapeSpec(channels=3))
    shapes = sorted(module.output_shape().items(), key=lambda own: own[1].stride)
    shapes = [own for own in shapes if own[1].stride <= 32]

    def maps(frames: Tensor) -> list[Tensor]:
        found = module(frames)
        return [found[name] for name, _ in shapes]

    return module, [shape.channels for _, shape in shapes], maps
