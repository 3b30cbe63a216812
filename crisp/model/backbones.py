"""The backbone that a config names."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from crisp.errors import InputError
from crisp.model.pixel_decoder import resize
from crisp.model.resnet import ResNet
from crisp.model.swin import Swin
from crisp.model.timm_backbones import timm_backbone
from crisp.settings import Model

Maps = Callable[[Tensor], list[Tensor]]
"""From normalised frames [F, 3, H, W] to four maps [F, C, ., .], at strides 4 to 32."""
STRIDES = (4, 8, 16, 32)


def make_backbone(sizes: Model) -> tuple[nn.Module, list[int], Maps]:
    """The module that holds the weights, the channels of its four maps, and how to get those."""
    own = sizes.backbone
    if own.kind == "resnet":
        resnet = ResNet(own)
        return resnet, own.out_channels, resnet.__call__
    if own.kind == "swin":
        swin = Swin(own)
        return swin, [own.stem_channels << stage for stage in range(4)], swin.__call__
    # A library's module may work out tables as it is built, so it needs a real device even in a skeleton.
    with torch.device("cpu"):
        if own.kind == "timm":
            module, channels, maps = timm_backbone(sizes)
        else:
            from crisp.detectron.backbones import registered_backbone

            module, channels, maps = registered_backbone(own)
    if len(channels) < len(STRIDES):
        raise InputError(f"The backbone {own.name} gives {len(channels)} maps, and the model needs 4. Choose another.")

    def at_strides(frames: Tensor) -> list[Tensor]:
        sizes = [tuple(-(-side // stride) for side in frames.shape[2:]) for stride in STRIDES]
        pairs = zip(maps(frames)[-len(STRIDES) :], sizes, strict=True)
        return [level if level.shape[2:] == size else resize(level, size) for level, size in pairs]

    return module, channels[-len(STRIDES) :], at_strides
