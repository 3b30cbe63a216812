"""The previous step's model as a frozen teacher: what it says about a batch, and the old objects that it finds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from crisp.compute import full
from crisp.data.batch import Batch
from crisp.model.banks import QuerySets, Stacked
from crisp.model.network import Network
from crisp.model.pixel_decoder import resize
from crisp.settings import PseudoLabels
from crisp.training.learner import Learner, Pass


def pseudo_labels(logits: Tensor, masks: Tensor, truth: Tensor, settings: PseudoLabels) -> tuple[list[int], Tensor]:
    """The labels and masks [n, T, H, W] of one clip's old objects, from the teacher's logits [Q, K+1] and mask logits
    [Q, T, h, w]. They overlap neither each other nor the true masks [N, T, H, W]."""
    scores, labels = logits.softmax(-1).max(-1)
    rows = ((labels < logits.shape[-1] - 1) & (scores > settings.threshold)).nonzero()[:, 0]
    if not len(rows):
        return [], truth[:0]
    probabilities = resize(masks[rows], truth.shape[2:]).sigmoid_()
    inside = probabilities >= 0.5
    owner = probabilities.mul_(scores[rows, None, None, None]).max(0).indices.masked_fill_(truth.any(0), -1)
    owned = owner == torch.arange(len(rows), device=rows.device)[:, None, None, None]
    found = owned & inside
    area, whole = (own.count_nonzero((1, 2, 3)) for own in (found, inside))
    kept = (area > 0) & (
        (area if settings.strict else owned.count_nonzero((1, 2, 3))) > (settings.overlap or 0) * whole
    )
    return labels[rows[kept]].tolist(), found[kept]


def divergence(teacher: Tensor, student: Tensor) -> Tensor:
    """Of the student from the teacher, both as log-probabilities along the last axis."""
    return (teacher.exp() * (teacher - student)).sum(-1)


@dataclass
class Student(Learner):
    """Trains the whole network beside a teacher, whose queries pair with its own by index."""

    finds_old_objects: ClassVar[bool] = False

    @cached_property
    def teacher(self) -> tuple[Network, QuerySets]:
        weights = self.compute.place(self.before)
        return Network.frozen(self.config, weights, self.compute), QuerySets(Stacked([weights]), 0)

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Batch:
        """Notes the teacher's log-probabilities and states [B, L+1, 1, Q, .], and appends its pseudo-labels."""
        (network, sets), device = self.teacher, self.compute.device
        features = network.encode(batch.frames, batch.size, self.compute)
        with self.compute.autocast():
            decoded = network.decoder(features, sets)
            logits = full(sets.heads.class_logits(torch.stack(decoded.normed, 1)))
        notes = {"teacher": logits.log_softmax(-1), "states": full(torch.stack(decoded.states, 1))}
        if self.config.incremental.loss.mask_features:
            new = torch.stack([own.to(device).any(0) for own in batch.tubes]).to(self.compute.dtype)
            notes |= {"mask features": features.masks, "outside": resize(new, features.masks.shape[2:4]) < 0.5}
        if not self.finds_old_objects:
            return replace(batch, notes=notes)
        labels, tubes = [], []
        for clip, (own, truth) in enumerate(zip(batch.labels, batch.tubes, strict=True)):
            truth, planes = truth.to(device), features.masks[clip]
            masks = full(planes @ decoded.embeddings[-1][clip, 0].T.to(planes.dtype)).movedim(-1, 0)
            old, found = pseudo_labels(logits[clip, -1, 0], masks, truth, self.config.incremental.pseudo_labels)
            labels.append(own + old)
            tubes += [truth, found]
        return replace(batch, labels=labels, masks=torch.cat(tubes), notes=notes)

    def folded_divergence(self, done: Pass) -> Tensor:
        """MiB's unbiased distillation [distilled stages, B, R, Q], in which new classes count as no-object."""
        own, first = self.distilled(done.log_probabilities), self.step.first
        folded = torch.cat([own[..., :first], own[..., first:].logsumexp(-1, keepdim=True)], -1)
        return divergence(self.distilled(done.batch.notes["teacher"].transpose(0, 1)), folded)

    def distilled(self, by_stage: Tensor) -> Tensor:
        return by_stage if self.config.incremental.distilled_stages == "all" else by_stage[-1:]
