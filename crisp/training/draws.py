"""The random points of one iteration, as values that every trial of a pack shares."""

from dataclasses import dataclass

import torch
from torch import Tensor

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.seeds import seed_of
from crisp.settings import Points


@dataclass(frozen=True)
class Draws:
    """Points (x, y) in the unit square, for each of the S supervised stages. Rows follow objects, not queries."""

    matching: Tensor
    """[S, B, P, 2]"""
    points: Tensor
    """[S, N, T, candidates + random, 2]"""
    candidates: int
    uncertain: int
    """How many candidates the loss keeps: those whose logits are nearest to 0."""

    def of(self, part: Batch) -> "Draws":
        return Draws(self.matching[:, part.clips], self.points[:, part.objects], self.candidates, self.uncertain)


def draw(settings: Points, batch: Batch, stages: list[int], seed: int, iteration: int, compute: Compute) -> Draws:
    candidates, uncertain = int(settings.oversample * settings.count), int(settings.importance * settings.count)
    shapes = (len(batch.frames), settings.count), (*batch.masks.shape[:2], candidates + settings.count - uncertain)
    matching, points = (torch.empty(len(stages), *shape, 2, device=compute.device) for shape in shapes)
    rng = torch.Generator(compute.device)
    for row, stage in enumerate(stages):
        rng.manual_seed(seed_of(seed, "points", iteration, stage))
        matching[row].uniform_(generator=rng)
        points[row].uniform_(generator=rng)
    return Draws(matching.to(compute.dtype), points.to(compute.dtype), candidates, uncertain)
