"""Our settings for the model that a Mask2Former config file describes."""

from pathlib import Path
from typing import Any

from crisp.detectron import require_detectron2
from crisp.errors import InputError, brief
from crisp.sections import lookup, merge
from crisp.settings import SWIN_HEAD

_SAME = {
    "model.width": "MODEL.MASK_FORMER.HIDDEN_DIM",
    "model.mask_dim": "MODEL.SEM_SEG_HEAD.MASK_DIM",
    "model.heads": "MODEL.MASK_FORMER.NHEADS",
    "model.encoder_layers": "MODEL.SEM_SEG_HEAD.TRANSFORMER_ENC_LAYERS",
    "model.decoder_ffn": "MODEL.MASK_FORMER.DIM_FEEDFORWARD",
    "model.queries": "MODEL.MASK_FORMER.NUM_OBJECT_QUERIES",
    "model.pixel_mean": "MODEL.PIXEL_MEAN",
    "model.pixel_std": "MODEL.PIXEL_STD",
    "model.size_divisor": "MODEL.MASK_FORMER.SIZE_DIVISIBILITY",
    "points.count": "MODEL.MASK_FORMER.TRAIN_NUM_POINTS",
    "points.oversample": "MODEL.MASK_FORMER.OVERSAMPLE_RATIO",
    "points.importance": "MODEL.MASK_FORMER.IMPORTANCE_SAMPLE_RATIO",
    "clips.batch": "SOLVER.IMS_PER_BATCH",
}
_SCHEDULE = {
    "lr": "SOLVER.BASE_LR",
    "backbone_lr_factor": "SOLVER.BACKBONE_MULTIPLIER",
    "weight_decay": "SOLVER.WEIGHT_DECAY",
    "clip_norm": "SOLVER.CLIP_GRADIENTS.CLIP_VALUE",
    "loss.class": "MODEL.MASK_FORMER.CLASS_WEIGHT",
    "loss.bce": "MODEL.MASK_FORMER.MASK_WEIGHT",
    "loss.dice": "MODEL.MASK_FORMER.DICE_WEIGHT",
    "loss.no_object": "MODEL.MASK_FORMER.NO_OBJECT_WEIGHT",
}
_OF_VIDEOS = {
    "clips.frames": "INPUT.SAMPLING_FRAME_NUM",
    "clips.short_sides": "INPUT.MIN_SIZE_TRAIN",
    "clips.test_short_side": "INPUT.MIN_SIZE_TEST",
}
_REQUIRED = {
    "INPUT.FORMAT": "RGB",
    "MODEL.SEM_SEG_HEAD.PIXEL_DECODER_NAME": "MSDeformAttnPixelDecoder",
    "MODEL.MASK_FORMER.PRE_NORM": False,
}


def settings_from(path: Path) -> dict[str, Any]:
    """By dotted key. The number of iterations is left out, since a step is not a whole training."""
    require_detectron2("--config-file")
    from detectron2.config import CfgNode, get_cfg

    config = get_cfg()
    config.set_new_allowed(True)
    try:
        written = CfgNode.load_yaml_with_base(str(path), allow_unsafe=False)
        config.merge_from_other_cfg(CfgNode(written))
    except Exception as error:  # yacs and PyYAML raise many kinds.
        raise InputError(f"detectron2 cannot read {path}: {brief(error)} Correct it.") from None
    if (stages := lookup(config, "MODEL.MASK_FORMER.DEC_LAYERS")) is None:
        raise InputError(f"{path} sets no MODEL.MASK_FORMER.DEC_LAYERS. Give a config of Mask2Former.")
    for key, wanted in _REQUIRED.items():
        if lookup(config, key) not in (wanted, None):
            raise InputError(
                f"{path} has {key} {lookup(config, key)}, and our model is the one with {wanted}. Give such a config."
            )
    names = _SAME | {f"{step}.{ours}": theirs for step in ("base", "incremental") for ours, theirs in _SCHEDULE.items()}
    names |= _OF_VIDEOS if lookup(written, _OF_VIDEOS["clips.frames"]) else {}
    settings = {ours: lookup(config, theirs) for ours, theirs in names.items() if lookup(written, theirs) is not None}
    # Mask2Former counts the prediction before the first layer.
    return settings | {"model.decoder_layers": stages - 1, "model.backbone": _backbone(config.MODEL, written["MODEL"])}


def _backbone(model: Any, written: dict[str, Any]) -> dict[str, Any]:
    name, resnet, swin = model.BACKBONE.NAME, model.RESNETS, model.get("SWIN", {})
    if name == "D2SwinTransformer":
        sizes = {"stem_channels": swin.get("EMBED_DIM", 96), "blocks": swin.get("DEPTHS", [2, 2, 6, 2])}
        if swin.get("NUM_HEADS", [3])[0] * SWIN_HEAD == sizes["stem_channels"] and not swin.get("APE"):
            return {"kind": "swin", **sizes, "window": swin.get("WINDOW_SIZE", 7)}
    blocks = {50: [3, 4, 6, 3], 101: [3, 4, 23, 3], 152: [3, 8, 36, 3]}.get(resnet.DEPTH)
    plain = resnet.NORM == "FrozenBN" and resnet.NUM_GROUPS == resnet.RES5_DILATION == 1 and not resnet.STRIDE_IN_1X1
    plain &= resnet.STEM_OUT_CHANNELS != resnet.RES2_OUT_CHANNELS and not any(resnet.DEFORM_ON_PER_STAGE)
    if name == "build_resnet_backbone" and blocks and plain:
        inner, outer = (
            [first << stage for stage in range(4)] for first in (resnet.WIDTH_PER_GROUP, resnet.RES2_OUT_CHANNELS)
        )
        return {
            "stem_channels": resnet.STEM_OUT_CHANNELS,
            "blocks": blocks,
            "bottleneck_channels": inner,
            "out_channels": outer,
        }
    own = {key: value for key, value in written.items() if key not in ("MASK_FORMER", "SEM_SEG_HEAD", "WEIGHTS")}
    return {"kind": "detectron2", "name": name, "options": merge({}, {"MODEL": own})}
