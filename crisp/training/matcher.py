"""Hungarian matching of queries to objects, for all stages, clips and trials at once."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from crisp.compute import exactly, full
from crisp.data.batch import Batch
from crisp.training.sampling import sample, sample_features

_LOGITS_AT_ONCE = {"cpu": 2**19, "cuda": 2**27}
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
    stages, clips = embeddings.shape[:2]
    clip, slot, labels = batch.index
    truth = sample(batch.masks, points[:, clip].transpose(0, 1).flatten(1, 2)).unflatten(-1, (stages, -1))
    # A mask logit is linear in the features, so one sampling of those serves every query of every trial.
    features = sample_features(mask_features, points)
    queries, count = embeddings.flatten(2, 3), features.shape[2]
    # A last row of ones, so that the product with the targets also gives each query's own sum.
    targets = truth.new_ones(stages, clips, max(map(len, batch.labels)) + 1, count)
    targets[:, clip, slot] = truth.permute(2, 0, 1, 3).flatten(2)
    with_logits, with_probabilities = truth.new_zeros(2, *targets.shape[:3], queries.shape[2])
    softplus = truth.new_zeros(queries.shape[:3])
    step = max(256, _LOGITS_AT_ONCE[queries.device.type] // queries[..., 0].numel())
    for some_features, some_targets in zip(features.split(step, 2), targets.split(step, 3), strict=True):
        z = full(some_features @ queries.mT)
        with exactly(z.device):
            p = z.sigmoid()
            with_logits += some_targets @ z
            with_probabilities += some_targets @ p
            # softplus(z) = relu(z) - log(sigmoid(|z|)), which reuses the sigmoid and needs no slow log1p.
            softplus += z.relu_().sub_(p.sub_(0.5).abs_().add_(0.5).log_()).sum(2)
    bce = (softplus[:, clip] - with_logits[:, clip, slot]) / count
    sizes = with_probabilities[:, clip, -1] + targets[:, clip, slot].sum(-1, keepdim=True)
    dice = 1 - (2 * with_probabilities[:, clip, slot] + 1) / (sizes + 1)
    right = full(logits).softmax(-1).permute(1, 4, 0, 2, 3)[clip, labels].transpose(0, 1)
    terms = torch.stack([-right, bce.view(right.shape), dice.view(right.shape)])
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
