"""Reading maps at points (x, y) of the unit square: bilinearly, and with zeros outside."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample(maps: Tensor, points: Tensor) -> Tensor:
    """Maps [n, C, H, W] at points [n, P, 2]: [n, C, P]."""
    return F.grid_sample(maps.to(points.dtype), 2 * points[:, None] - 1, align_corners=False).squeeze(2)


def sample_features(maps: Tensor, points: Tensor) -> Tensor:
    """`sample` for many channels and without gradients: maps [B, T, H, W, C] at points [S, B, P, 2] of every frame.

    Returns [S, B, T*P, C]. Each sample is a bag of four rows, which is several times faster than `grid_sample`.
    """
    clips, frames, height, width, channels = maps.shape
    size = points.new_tensor([width, height])
    place = (points * size - 0.5)[..., None, :]
    corners = place.floor() + points.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    inside = corners.clamp(torch.zeros_like(size), size - 1)
    along_x, along_y = ((1 - (corners - place).abs()) * (corners == inside)).unbind(-1)
    planes = torch.arange(clips * frames, device=maps.device).view(clips, frames, 1, 1) * (height * width)
    rows = (inside[..., 1] * width + inside[..., 0]).long()[:, :, None] + planes
    weights = (along_x * along_y).to(maps.dtype)[:, :, None].expand_as(rows)
    table = maps.detach().reshape(-1, channels)
    sampled = F.embedding_bag(rows.view(-1, 4), table, mode="sum", per_sample_weights=weights.reshape(-1, 4))
    return sampled.view(len(points), clips, -1, channels)
