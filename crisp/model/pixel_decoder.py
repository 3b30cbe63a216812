"""The deformable pixel decoder: backbone maps in, three levels and the mask features out."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crisp.model.deformable import LEVELS, DeformableAttention, Shapes
from crisp.model.positions import image_code
from crisp.settings import NORM_GROUPS, Model

_ROWS_AT_ONCE = 2048


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, without antialiasing, over the last two axes of [F, C, H, W]."""
    return F.interpolate(maps, size=size, mode="bilinear", align_corners=False)


class EncoderLayer(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(sizes.width, sizes.heads, sizes.encoder_points)
        self.norm1 = nn.LayerNorm(sizes.width)
        self.linear1 = nn.Linear(sizes.width, sizes.encoder_ffn)
        self.linear2 = nn.Linear(sizes.encoder_ffn, sizes.width)
        self.norm2 = nn.LayerNorm(sizes.width)

    def forward(self, x: Tensor, position: Tensor, shapes: Shapes) -> Tensor:
        x = self.norm1(x + self.self_attn(x, position, shapes))
        # On a CPU, a few rows at a time keep the wide hidden layer in cache.
        rows = x.flatten(0, 1).split(_ROWS_AT_ONCE if x.is_cpu and not x.requires_grad else x[..., 0].numel())
        return torch.cat([self.norm2(own + self.linear2(self.linear1(own).relu_())) for own in rows]).view(x.shape)


class Encoder(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        self.level_embed = nn.Parameter(torch.randn(LEVELS, sizes.width))
        layers = nn.ModuleList(EncoderLayer(sizes) for _ in range(sizes.encoder_layers))
        self.encoder = nn.ModuleDict({"layers": layers})

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Maps [F, D, H, W], from coarse to fine, to maps of the same shapes."""
        shapes = tuple((level.shape[2], level.shape[3]) for level in maps)
        x = torch.cat([level.flatten(2).mT for level in maps], 1)
        codes = [
            image_code(*shape, embed).flatten(0, 1) + embed
            for shape, embed in zip(shapes, self.level_embed, strict=True)
        ]
        position = torch.cat(codes).to(x.dtype)
        for layer in self.encoder["layers"].children():
            x = layer(x, position, shapes)
        levels = x.split([h * w for h, w in shapes], 1)
        return [level.mT.unflatten(2, shape) for level, shape in zip(levels, shapes, strict=True)]


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        """Without torch's refusal of a lone frame whose groups hold one value, which a batch of them would pass."""
        return torch.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class GroupNormedConv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = GroupNorm(NORM_GROUPS, outputs)

    def forward(self, input: Tensor) -> Tensor:
        return self.norm(super().forward(input))


class PixelDecoder(nn.Module):
    def __init__(self, sizes: Model, channels: list[int]) -> None:
        super().__init__()
        finest, *coarser = channels
        self.input_proj = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, sizes.width, 1), GroupNorm(NORM_GROUPS, sizes.width))
            for inputs in reversed(coarser)
        )
        self.transformer = Encoder(sizes)
        self.adapter_1 = GroupNormedConv(finest, sizes.width, 1)
        self.layer_1 = GroupNormedConv(sizes.width, sizes.width, 3)
        self.mask_features = nn.Conv2d(sizes.width, sizes.mask_dim, 1)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """res2 to res5 to the levels at strides 32, 16 and 8, followed by the mask features at stride 4."""
        finest, *coarser = maps
        levels = self.transformer(
            [project(level) for project, level in zip(self.input_proj, reversed(coarser), strict=True)]
        )
        above = resize(levels[-1].contiguous(memory_format=torch.channels_last), finest.shape[2:])
        return [*levels, self.mask_features(self.layer_1(self.adapter_1(finest) + above).relu())]
