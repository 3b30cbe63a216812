"""Multi-scale deformable attention, without a compiled kernel."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crisp.compute import exactly, full

Shapes = tuple[tuple[int, int], ...]
LEVELS = 3
# Tokens handled at a time on the CPU, so that their indices and weights stay in its cache.
_TOKENS_AT_ONCE = 2048


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, points: int) -> None:
        super().__init__()
        self.heads = heads
        self.sampling_offsets = nn.Linear(width, heads * LEVELS * points * 2)
        self.attention_weights = nn.Linear(width, heads * LEVELS * points)
        self.value_proj = nn.Linear(width, width)
        self.output_proj = nn.Linear(width, width)
        # At the start each head looks along a ray of its own, with equal weight on every point.
        angle = torch.arange(heads, device="cpu") * (2 * math.pi / heads)
        ray = torch.stack([angle.cos(), angle.sin()], -1)
        ray = ray / ray.abs().amax(-1, keepdim=True)
        reach = torch.arange(1, points + 1, device="cpu")[:, None]
        with torch.no_grad():
            self.sampling_offsets.bias.copy_((ray[:, None, None] * reach).expand(-1, LEVELS, -1, -1).flatten())
        for tensor in (self.sampling_offsets.weight, self.attention_weights.weight, self.attention_weights.bias):
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor, position: Tensor, shapes: Shapes) -> Tensor:
        """Tokens [F, S, D] of all levels in a row, whose (H, W) are `shapes`."""
        query = x + position
        values = self.value_proj(x).unflatten(-1, (self.heads, -1))
        offsets = self.sampling_offsets(query).unflatten(-1, (self.heads, LEVELS, -1, 2))
        logits = self.attention_weights(query).unflatten(-1, (self.heads, -1))
        differentiable = values.requires_grad or offsets.requires_grad
        mix = mix_by_sampling if differentiable or x.is_cuda else mix_by_lookup
        with exactly(x.device):
            mixed = mix(values, offsets, logits, shapes)
        return self.output_proj(mixed)


@lru_cache(maxsize=32)
def _centres(shapes: Shapes, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[S, 2]: each token's own (x, y), from 0 to 1."""
    grids = [torch.cartesian_prod(*((torch.arange(n, dtype=dtype) + 0.5) / n for n in shape)) for shape in shapes]
    return torch.cat(grids).flip(-1).to(device)


def mix_by_sampling(values: Tensor, offsets: Tensor, logits: Tensor, shapes: Shapes) -> Tensor:
    """The plain path. Values [F, S, heads, C], offsets [F, S, heads, levels, P, 2], logits [F, S, heads, levels*P]."""
    frames, tokens = values.shape[:2]
    offsets = full(offsets).transpose(1, 2).flatten(0, 1)
    weights = full(logits).softmax(-1).transpose(1, 2).reshape(*offsets.shape[:-1])
    centres = 2 * _centres(shapes, offsets.device, offsets.dtype)[:, None] - 1
    maps = full(values).permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], -1)
    total: Tensor | float = 0.0
    for (height, width), plane, offset, weight in zip(shapes, maps, offsets.unbind(2), weights.unbind(2), strict=True):
        grid = centres + offset * offset.new_tensor([2 / width, 2 / height])
        # Points go before tokens, so that the sum over points adds whole rows.
        sampled = F.grid_sample(plane.unflatten(-1, (height, width)), grid.transpose(1, 2), align_corners=False)
        total = total + (sampled * weight.mT.contiguous()[:, None]).sum(2)
    mixed = torch.as_tensor(total)
    if mixed.requires_grad:  # Its gradient arrives transposed, which would slow every product above.
        mixed.register_hook(Tensor.contiguous)
    return mixed.view(frames, -1, tokens).mT


def mix_by_lookup(values: Tensor, offsets: Tensor, logits: Tensor, shapes: Shapes) -> Tensor:
    """`mix_by_sampling` without gradients or its large temporaries.

    A bilinear sample is a weighted sum of four rows of a table, and so is the mix of all samples of a head: one
    embedding bag. The table holds each level with a border of zeros, so that positions need only be clamped.
    """
    frames, tokens, heads, channels = values.shape
    dtype = full(offsets[:0]).dtype
    bordered = [
        F.pad(plane.reshape(frames, *shape, -1), (0, 0, 1, 2, 1, 2)).flatten(1, 2)
        for plane, shape in zip(values.split([h * w for h, w in shapes], 1), shapes, strict=True)
    ]
    table = torch.cat(bordered, 1)
    origin, limit, first, row = _lookup_plan(shapes, heads, offsets.shape[-2], dtype)
    start = first + torch.arange(frames, dtype=torch.int32)[:, None, None] * (table.shape[1] * heads)
    mixed = values.new_empty(frames, tokens, heads * channels)
    step = max(1, _TOKENS_AT_ONCE // frames)
    for begin in range(0, tokens, step):
        run = slice(begin, begin + step)
        place = offsets[:, run].flatten(2, 4).movedim(-1, 0).to(dtype, memory_format=torch.contiguous_format, copy=True)
        place.add_(origin[:, None, run]).nan_to_num_().clamp_(min=limit.new_zeros(()), max=limit[:, None, None])
        column, line = place.to(torch.int32)
        right, down = place.frac_()
        corner = line.mul_(row).add_(column, alpha=heads).add_(start)
        # A softmax over so short a last axis is not vectorised; over the first it is.
        weight = logits[:, run].flatten(0, 2).T.softmax(0, dtype=dtype).T.reshape(down.shape)
        lower = weight * down
        total = None
        for share, index in ((weight - lower, corner), (lower, corner + row)):
            far = share * right
            for tap, rows in ((share - far, index), (far, index + heads)):
                bags = rows.view(-1, logits.shape[-1])
                part = F.embedding_bag(
                    bags, table.view(-1, channels), mode="sum", per_sample_weights=tap.to(table.dtype).view_as(bags)
                )
                total = part if total is None else total.add_(part)
        mixed[:, run] = torch.as_tensor(total).view(frames, -1, heads * channels)
    return mixed


@lru_cache(maxsize=8)
def _lookup_plan(shapes: Shapes, heads: int, points: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each of a token's heads * levels * P samples, in its level's bordered pixels or in rows of the table:
    the token's centre [2, S, samples], the largest position [2, samples], the first row, and the rows in a line."""
    level = torch.arange(LEVELS).repeat_interleave(points).repeat(heads)
    size = torch.tensor(shapes).flip(-1).T
    cells = (size + 3).prod(0)
    origin = _centres(shapes, torch.device("cpu"), dtype).T[:, :, None] * size[:, None, level] + 0.5
    first = (cells.cumsum(0) - cells)[level] * heads + torch.arange(heads).repeat_interleave(LEVELS * points)
    return origin.contiguous(), (size[:, level] + 1).to(dtype), first.int(), ((size[0, level] + 3) * heads).int()
