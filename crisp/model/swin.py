"""The Swin Transformer (Liu et al., ICCV 2021) for frames of any size, under Mask2Former's weight names."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crisp.settings import SWIN_HEAD, Backbone


def _cut(x: Tensor, side: int) -> Tensor:
    """[F, H, W, C] to windows [F, windows, side * side, C]."""
    return x.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


@lru_cache(maxsize=8)
def _offsets(side: int, device: torch.device) -> Tensor:
    """[side * side, side * side]: the row of the bias table for each pair of a window's pixels."""
    pixels = torch.cartesian_prod(*[torch.arange(side, device=device)] * 2)
    down, across = (pixels[:, None] - pixels + side - 1).unbind(-1)
    return down * (2 * side - 1) + across


@lru_cache(maxsize=16)
def _seams(height: int, width: int, side: int, device: torch.device) -> Tensor:
    """[windows, 1, side * side, side * side]: the pairs that only the wrap-around of a shift has brought together."""
    rows, columns = (torch.arange(length, device=device) >= length - side // 2 for length in (height, width))
    regions = _cut((2 * rows[:, None] + columns)[None, :, :, None], side)[0]
    return (regions != regions.mT)[:, None]


class WindowAttention(nn.Module):
    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.side = side
        table = torch.empty((2 * side - 1) ** 2, channels // SWIN_HEAD)
        self.relative_position_bias_table = nn.Parameter(nn.init.normal_(table, std=0.02))
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor, shifted: bool) -> Tensor:
        side, (frames, height, width, channels) = self.side, x.shape
        shift = side // 2 * shifted
        x = F.pad(x, (0, 0, 0, -width % side, 0, -height % side)).roll((-shift, -shift), (1, 2))
        q, k, v = self.qkv(_cut(x, side)).unflatten(-1, (3, -1, SWIN_HEAD)).permute(3, 0, 1, 4, 2, 5).flatten(2, 3)
        bias = self.relative_position_bias_table[_offsets(side, x.device)].permute(2, 0, 1)
        bias = (bias - 100.0 * shifted * _seams(*x.shape[1:3], side, x.device)).flatten(0, 1)
        mixed = F.scaled_dot_product_attention(q, k, v, bias[None].to(q.dtype))
        mixed = mixed.reshape(frames, x.shape[1] // side, x.shape[2] // side, -1, side, side, SWIN_HEAD)
        mixed = mixed.permute(0, 1, 4, 2, 5, 3, 6).reshape(*x.shape[:3], channels)
        return self.proj(mixed.roll((shift, shift), (1, 2))[:, :height, :width])


class Block(nn.Module):
    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels)
        self.attn = WindowAttention(channels, side)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(channels, 4 * channels), "fc2": nn.Linear(4 * channels, channels)})

    def forward(self, x: Tensor, shifted: bool) -> Tensor:
        x = x + self.attn(self.norm1(x), shifted)
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class Merging(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduction = nn.Linear(4 * channels, 2 * channels, bias=False)
        self.norm = nn.LayerNorm(4 * channels)

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
        squares = x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2, 5)
        return self.reduction(self.norm(squares.flatten(3)))


class Stage(nn.Module):
    def __init__(self, channels: int, blocks: int, side: int, last: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(channels, side) for _ in range(blocks))
        self.downsample = nn.Identity() if last else Merging(channels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its own map, and the next stage's input."""
        for index, block in enumerate(self.blocks):
            x = block(x, index % 2 == 1)
        return x, self.downsample(x)


class Swin(nn.Module):
    def __init__(self, sizes: Backbone) -> None:
        super().__init__()
        first = sizes.stem_channels
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, first, 4, 4), "norm": nn.LayerNorm(first)})
        self.layers = nn.ModuleList(Stage(first << i, n, sizes.window, i == 3) for i, n in enumerate(sizes.blocks))
        for index in range(4):
            self.add_module(f"norm{index}", nn.LayerNorm(first << index))

    def forward(self, x: Tensor) -> list[Tensor]:
        """Frames [F, 3, H, W] to four maps, at strides 4 to 32."""
        x = self.patch_embed["proj"](F.pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4)))
        x, maps = self.patch_embed["norm"](x.permute(0, 2, 3, 1)), []
        for index, stage in enumerate(self.layers):
            own, x = stage(x)
            maps.append(self.get_submodule(f"norm{index}")(own).permute(0, 3, 1, 2))
        return maps
