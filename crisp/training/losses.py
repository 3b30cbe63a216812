"""Unweighted losses, with one value per trial. Those of a batch's parts add up to those of the whole batch."""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from crisp.compute import exactly, full
from crisp.data.batch import NO_OBJECT, Batch
from crisp.training.draws import Draws
from crisp.training.matcher import UNMATCHED
from crisp.training.sampling import sample


def query_labels(match: Tensor, batch: Batch, queries: int) -> Tensor:
    """[S, B, R, Q]: each query's label, from each object's query [S, N, R]."""
    clip, _, label = batch.index
    stage, trial = (torch.arange(n, device=match.device) for n in match.shape[::2])
    # Unmatched objects write their labels into a spare last query.
    labels = torch.full((len(stage), len(batch.labels), len(trial), queries + 1), NO_OBJECT, device=match.device)
    labels[stage[:, None, None], clip[:, None], trial, match] = label[:, None]
    return labels[..., :queries]


def labelled_queries(batch: Batch, queries: int) -> int:
    """How many queries of the whole batch get the label of a class."""
    return sum(min(queries, sum(label != NO_OBJECT for label in own)) for own in batch.all_labels)


def cross_entropy(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    return -log_probabilities.gather(-1, labels[..., None] % log_probabilities.shape[-1])[..., 0]


def class_loss(log_probabilities: Tensor, labels: Tensor, batch: Batch, no_object: Tensor) -> Tensor:
    """[S, R] from log-probabilities [S, B, R, Q, K+1], labels [S, B, R, Q] and the no-object weights [R]."""
    queries = labels.shape[-1]
    weighted = cross_entropy(log_probabilities, labels) * torch.where(labels == NO_OBJECT, no_object[:, None], 1.0)
    labelled = labelled_queries(batch, queries)
    return weighted.sum((1, 3)) / (labelled + no_object * (len(batch.all_labels) * queries - labelled))


def matched_masks(embeddings: Tensor, mask_features: Tensor, match: Tensor, batch: Batch) -> Tensor:
    """Mask logits [S, N, T, R, h, w] of the matched queries only."""
    stages, clips, trials, _, _ = embeddings.shape
    clip, slot, _ = batch.index
    stage, trial = (torch.arange(n, device=match.device) for n in (stages, trials))
    rows = embeddings.new_zeros(clips, max(map(len, batch.labels)), stages, trials, embeddings.shape[-1])
    rows[clip, slot] = embeddings[stage[:, None, None], clip[:, None], trial, match].transpose(0, 1)
    masks = rows.flatten(1, 3) @ mask_features.flatten(1, 3).mT
    return masks.view(*rows.shape[:4], *mask_features.shape[1:4])[clip, slot].permute(1, 0, 3, 2, 4, 5)


def choose_points(logits: Tensor, draws: Draws) -> Tensor:
    """From logits [..., points] at all of an object's draws, the indices [..., P] of those that the loss reads."""
    sizes = logits[..., : draws.candidates].abs()
    if sizes.is_cpu:  # NumPy's selection is vectorised, and takes half the time.
        uncertain = torch.from_numpy(sizes.numpy().argpartition(draws.uncertain - 1))[..., : draws.uncertain]
    else:
        uncertain = sizes.topk(draws.uncertain, largest=False, sorted=False).indices
    random = torch.arange(draws.candidates, logits.shape[-1], device=logits.device)
    return torch.cat([uncertain, random.expand(*logits.shape[:-1], -1)], -1)


def mask_losses(masks: Tensor, match: Tensor, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
    """Binary cross-entropy and dice, each [S, R], from the logits [S, N, T, R, h, w] of `matched_masks`."""
    stages, objects, frames = masks.shape[:3]
    with exactly(masks.device):
        logits = sample(masks.detach().flatten(0, 2), draws.points.flatten(0, 2)).unflatten(0, masks.shape[:3])
        truth = sample(batch.masks.flatten(0, 1)[:, None], draws.points.movedim(0, 2).flatten(2, 3).flatten(0, 1))
        truth = truth.reshape(objects, frames, stages, 1, -1).movedim(2, 0)
        chosen = choose_points(logits, draws)
        # Sampled again, so that the backward pass visits only the chosen third of the points.
        pairs = torch.view_as_complex(draws.points.contiguous())[..., None, :].expand_as(logits).gather(-1, chosen)
        z = sample(masks.flatten(0, 3)[:, None], torch.view_as_real(pairs).flatten(0, 3)).view(chosen.shape)
        t = truth.expand_as(logits).gather(-1, chosen)
        bce = F.binary_cross_entropy_with_logits(z, t, reduction="none").mean(-1)
        p = z.sigmoid()
        dice = 1 - (2 * (p * t).sum(-1) + 1) / (p.sum(-1) + t.sum(-1) + 1)
    # The divisor is the number of objects, not of their frames.
    share = (match != UNMATCHED)[:, :, None].to(z.dtype) / sum(map(len, batch.all_labels))
    return (bce * share).sum((1, 2)), (dice * share).sum((1, 2))


def cosines(rows: Tensor, columns: Tensor) -> Tensor:
    with exactly(rows.device):
        return F.normalize(full(rows), dim=-1) @ F.normalize(full(columns), dim=-1).mT


def consistency_loss(queries: Tensor, prompts: Tensor, by_cosine: Tensor) -> Tensor:
    """ISC (Eq. 3), [R]: pulls queries [R, Q, D] to the nearest of their prompts [R, K, D] and away from the others.

    Nearness is always by cosine. The loss reads dot products, as the release does, where `by_cosine` [R] is false.
    """
    cosine = cosines(queries, prompts)
    with exactly(queries.device):
        similarity = torch.where(by_cosine[:, None, None], cosine, queries @ prompts.mT)
    return F.cross_entropy(similarity.mT, cosine.argmax(-1), reduction="none").mean(-1)


def contrastive_losses(embeddings: Tensor, match: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """VISAGE's contrast and cosine losses, each [R], from the embeddings [B, R, Q, D] of single frames and each
    object's query [N, R]. An anchor is compared with the objects of the next frame of its own video."""
    starts = [0, *accumulate(map(len, batch.labels))]
    rows = [(f, starts[f] + slot, starts[f + 1] + slot) for f, slots in enumerate(batch.anchors) for slot in slots]
    if not rows:
        return (0 * full(embeddings).mean((0, 2, 3)),) * 2
    frame, now, then = torch.tensor(rows, device=match.device).T
    trial = torch.arange(match.shape[1], device=match.device)[:, None]
    earlier, later = full(embeddings[frame, trial, match[now].T]), full(embeddings[frame + 1, trial, match[then].T])
    matched = ((match[now] != UNMATCHED) & (match[then] != UNMATCHED)).T
    itself = torch.eye(len(rows), dtype=torch.bool, device=match.device)
    rivals = ((frame[:, None] == frame) & matched[:, None]) | itself
    with exactly(match.device):
        contrast = -(earlier @ later.mT).masked_fill(~rivals, -torch.inf).log_softmax(-1).diagonal(0, -2, -1)
    cosine = ((cosines(earlier, later) - itself.to(earlier.dtype)).square() * rivals).sum(-1) / rivals.sum(-1)
    anchors = sum(map(len, (batch.whole or batch).anchors))
    return (contrast * matched).sum(-1) / anchors, (cosine * matched).sum(-1) / anchors


def correlation_loss(states: Tensor, target: Tensor, batch: Batch) -> Tensor:
    """IC (Eq. 5 and 7), [L+1, R]: how far the cosines among states [L+1, B, R, Q, D] are from a target [R, Q, Q]."""
    return (cosines(states, states) - target).square().mean((-2, -1)).sum(1) / len(batch.all_labels)
