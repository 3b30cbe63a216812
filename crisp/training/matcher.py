"""Hungarian matching of queries to objects, for all stages, clips and trials at once."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from crisp.compute import exactly, full
from crisp.data.batch import Batch
from crisp.training.sampling import sample

UNMATCHED = -1
TIE = 1e-4
"""Queries whose costs all lie this close count as equal, so that rounding never chooses among them."""


@torch.no_grad()
def matching_costs(
    logits: Tensor, embeddings: Tensor, mask_features: Tensor, batch: Batch, points: Tensor, weights: Tensor
) -> Tensor:
    """[S, N, R, Q]: the cost of each object against the queries of its clip.

    Takes class logits [S, B, R, Q, K+1], mask embeddings [S, B, R, Q, M], mask features [B, T, h, w, M], points
    [S, B, P, 2], and each trial's weights of class, bce and dice as [3, R].
    """
    stages, _, trials, queries, _ = embeddings.shape
    clip, _, labels = batch.index
    truth = sample(batch.masks, points[:, clip].transpose(0, 1).flatten(1, 2)).unflatten(-1, (stages, -1))
    truth = truth.permute(2, 0, 1, 3).flatten(2)  # [S, N, T*P]
    bce, dice = [], []
    for index, targets in enumerate(truth.split(list(map(len, batch.labels)), 1)):
        if not targets.shape[1]:
            continue
        features = mask_features[index]
        masks = embeddings[:, index].flatten(0, 2) @ features.flatten(0, 2).T
        with exactly(masks.device):
            z = sample(masks.view(stages, -1, *features.shape[1:3]), points[:, index])
            z = z.reshape(stages, trials * queries, -1)
            bce.append((F.softplus(z).sum(-1)[:, None] - targets @ z.mT) / z.shape[-1])
            p = z.sigmoid_()
            dice.append(1 - (2 * targets @ p.mT + 1) / (p.sum(-1)[:, None] + targets.sum(-1, keepdim=True) + 1))
    right = full(logits).softmax(-1).permute(1, 4, 0, 2, 3)[clip, labels].transpose(0, 1)
    terms = torch.stack([-right, torch.cat(bce, 1).view_as(right), torch.cat(dice, 1).view_as(right)])
    return (terms * weights[:, None, None, :, None]).sum(0)


def assign(costs: Tensor, batch: Batch) -> Tensor:
    """[S, N, R]: each object's query, or UNMATCHED where its clip has more objects than there are queries."""
    # A trial that has diverged must not stop its company; the loop finds it by its loss.
    table = costs.nan_to_num(0, 0, 0).cpu().double().numpy()
    chosen = np.full(table.shape[:3], UNMATCHED)
    first = 0
    for count in filter(None, map(len, batch.labels)):
        problems = _break_ties(table[:, first : first + count].transpose(0, 2, 1, 3))
        for stage, trial in np.ndindex(problems.shape[:2]):
            objects, queries = linear_sum_assignment(problems[stage, trial])
            chosen[stage, first + objects, trial] = queries
        first += count
    return torch.from_numpy(chosen).to(costs.device)


def _break_ties(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Costs [..., n, Q] in which equal queries are exactly equal, but for a trace that gives the lowest of them to the
    first object."""
    objects, queries = costs.shape[-2:]
    equal = (np.abs(costs[..., :, None] - costs[..., None, :]) <= TIE).all(-3)
    snapped = np.take_along_axis(costs, equal.argmax(-1)[..., None, :], -1)
    return snapped + 1e-10 * np.outer(np.arange(objects, 0, -1), np.arange(queries))
