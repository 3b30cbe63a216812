"""Reading masks at points."""

import torch.nn.functional as F
from torch import Tensor


def sample(maps: Tensor, points: Tensor) -> Tensor:
    """Maps [n, C, H, W] at points [n, P, 2] of the unit square, bilinearly and with zeros outside: [n, C, P]."""
    return F.grid_sample(maps.to(points.dtype), 2 * points[:, None] - 1, align_corners=False)[:, :, 0]
