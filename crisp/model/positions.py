"""Sine position codes, with channels last."""

import math
from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=256)
def axis_code(length: int, channels: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[length, channels]: sines in the even channels, cosines in the odd ones."""
    angle = torch.arange(1, length + 1, dtype=torch.float64) * (2 * math.pi / (length + 1e-6))
    channel = torch.arange(channels, dtype=torch.float64)
    phase = angle[:, None] / 10000 ** (2 * (channel // 2) / channels)
    return torch.where(channel % 2 == 0, phase.sin(), phase.cos()).to(device, dtype)


def image_code(height: int, width: int, like: Tensor) -> Tensor:
    """[H, W, D], with the last size, device and dtype of `like`: the row's code, then the column's."""
    rows, columns = (axis_code(n, like.shape[-1] // 2, like.device, like.dtype) for n in (height, width))
    return torch.cat([rows[:, None].expand(-1, width, -1), columns.expand(height, -1, -1)], -1)


def clip_code(frames: int, height: int, width: int, like: Tensor) -> Tensor:
    """[T, H, W, D]: the image code plus the code of the frame."""
    return image_code(height, width, like) + axis_code(frames, like.shape[-1], like.device, like.dtype)[:, None, None]
