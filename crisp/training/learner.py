"""What the loop trains: frozen work that is done once for a pack, and named losses with one value per trial."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from crisp.compute import Compute, full
from crisp.data.batch import Batch, Batches
from crisp.data.scenarios import Step
from crisp.errors import InputError
from crisp.model.banks import QuerySets, Stacked, start_name
from crisp.model.decoder import Decoded, Injection
from crisp.model.embeddings import embed
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.plugins import Loss, View, added
from crisp.settings import Config
from crisp.tensors import Tensors, tensors_digest
from crisp.training.draws import Draws
from crisp.training.losses import class_loss, contrastive_losses, mask_losses, matched_masks, query_labels
from crisp.training.matcher import assign, matching_costs
from crisp.training.trainee import Trainee


@dataclass
class Company:
    """The trials that train side by side in an iteration."""

    trainees: list[Trainee]
    compute: Compute

    def __post_init__(self) -> None:
        self.heads = Stacked([trainee.weights for trainee in self.trainees])
        self._values: Tensors = {}

    def each(self, name: str, value: Callable[[Any], float | bool]) -> Tensor:
        """[R]: a value of each trial's settings, kept under `name`."""
        if name not in self._values:
            values = [value(trainee.schedule) for trainee in self.trainees]
            dtype = torch.bool if isinstance(values[0], bool) else self.compute.dtype
            self._values[name] = torch.tensor(values, dtype=dtype, device=self.compute.device)
        return self._values[name]

    @cached_property
    def loss_weights(self) -> Tensors:
        """From a loss's name to its weight [R]."""
        own = [trainee.loss_weights for trainee in self.trainees]
        return {
            name: torch.tensor([weights[name] for weights in own], dtype=self.compute.dtype, device=self.compute.device)
            for name in own[0]
        }


@dataclass(frozen=True)
class Pass:
    """A company's forward pass on a part of a batch, at the S supervised stages."""

    company: Company
    batch: Batch
    features: Features
    decoded: Decoded
    logits: Tensor
    """[S, B, R, Q, K+1]"""
    match: Tensor
    """[S, N, R]: each object's query."""

    @cached_property
    def labels(self) -> Tensor:
        """[S, B, R, Q]"""
        return query_labels(self.match, self.batch, self.logits.shape[3])

    @cached_property
    def log_probabilities(self) -> Tensor:
        return self.logits.log_softmax(-1)


@dataclass
class Learner:
    """Plain Mask2Former training of one bank, in any architecture. Methods add to it."""

    config: Config
    """Of the pack's first trial."""
    step: Step
    network: Network
    frozen: bool
    """Whether the network stays as it is, so that a pack can share its work."""
    before: Tensors
    """That trial's weights before the step."""
    batches: Batches
    compute: Compute

    def __post_init__(self) -> None:
        self.bank = self.step.index if self.frozen else 0
        self._plugin_losses = added(self.config, Loss) if self.step.index else {}
        self._guarded: tuple[Tensors, str] | None = None

    @cached_property
    def stages(self) -> list[int]:
        """The decoder stages with a segmentation loss."""
        return list(range(self.config.model.decoder_layers + 1))

    @cached_property
    def network_names(self) -> frozenset[str]:
        return frozenset(self.network.state_dict())

    def guard(self, frozen: Tensors) -> None:
        """Make it an error if these tensors have changed by the end of the step."""
        self._guarded = frozen, tensors_digest(frozen)

    def prepare(self, batch: Batch) -> Batch:
        """The whole batch with any further targets and notes, before it is cut into parts."""
        return batch

    def encode(self, batch: Batch) -> Features:
        with torch.set_grad_enabled(not self.frozen):
            return self.network.encode(batch.frames, batch.size, self.compute)

    def inputs(self, company: Company) -> Tensors:
        """What the losses read that depends on trained tensors but not on the clips, under names of its own.

        It is computed once an iteration, however many parts the batch has.
        """
        return {}

    def injection(self, company: Company) -> Injection | None:
        return None

    def losses(self, company: Company, features: Features, batch: Batch, draws: Draws) -> Tensors:
        """From names to unweighted losses [stages, R]."""
        decoded = self.network.decoder(features, QuerySets(company.heads, self.bank), self.injection(company))
        logits = full(company.heads.class_logits(torch.stack([decoded.normed[stage] for stage in self.stages])))
        embeddings = torch.stack([decoded.embeddings[stage] for stage in self.stages])
        if len(batch.masks):
            weights = torch.stack([company.loss_weights[name] for name in ("class", "bce", "dice")])
            match = assign(matching_costs(logits, embeddings, features.masks, batch, draws.matching, weights), batch)
            bce, dice = mask_losses(matched_masks(embeddings, features.masks, match, batch), match, batch, draws)
        else:
            match = batch.index.new_empty(len(self.stages), 0, len(company.trainees))
            # Zeros that still reach the mask heads, so that the optimiser treats a batch alike however it is split.
            bce = dice = 0 * (embeddings.mean((1, 3, 4)) + features.masks[:, 0, 0, 0].mean()).to(self.compute.dtype)
        done = Pass(company, batch, features, decoded, logits, match)
        losses = {"class": self.class_loss(done), "bce": bce, "dice": dice}
        return losses | self._embedding_losses(done) | self.extra_losses(done) | self._added_losses(done)

    def class_loss(self, done: Pass) -> Tensor:
        return class_loss(done.log_probabilities, done.labels, done.batch, done.company.loss_weights["no_object"])

    def extra_losses(self, done: Pass) -> Tensors:
        return {}

    def conclude(self, trainees: list[Trainee]) -> None:
        """After the last iteration, for the trials that have not diverged."""
        if self._guarded and tensors_digest(self._guarded[0]) != self._guarded[1]:
            raise InputError(
                f"In step {self.step.index}, a plugin changed weights that the method {self.config.method} declares "
                "frozen. Let it change copies, or make its method like one that trains the whole network."
            )

    def _embedding_losses(self, done: Pass) -> Tensors:
        if not done.features.stages:
            return {}
        sets, decoded = QuerySets(done.company.heads, self.bank), done.decoded
        objects, appearance = (
            contrastive_losses(own, done.match[-1], done.batch)
            for own in embed(sets, done.features, decoded.normed[-1], decoded.embeddings[-1])
        )
        return {
            name: torch.stack(pair) for name, *pair in zip(("contrast", "cosine"), objects, appearance, strict=True)
        }

    def _added_losses(self, done: Pass) -> Tensors:
        """Those of plugins, trial by trial."""
        trainees, zero = done.company.trainees, done.logits.new_zeros(())
        values: dict[str, list[Tensor]] = {name: [] for name in self._plugin_losses if name in trainees[0].custom}
        if not values:
            return {}
        each = (torch.stack(done.decoded.states), done.logits[-1], done.labels[-1], done.decoded.embeddings[-1])
        rows = [tensor.unbind(axis) for tensor, axis in zip(each, (2, 1, 1, 1), strict=True)]
        for trainee, states, logits, labels, embeddings in zip(trainees, *rows, strict=True):
            queries, rest = trainee.weights[start_name(self.bank)], (done.features, done.batch)
            view = View(self.step, trainee.weights, queries, full(states), logits, labels, embeddings, *rest)
            for name, own in values.items():
                wanted = trainee.loss_weights[name]
                own.append(zero + self._plugin_losses[name].compute(view, trainee.custom[name]) if wanted else zero)
        return {name: torch.stack(own).reshape(1, len(own)) * done.batch.share for name, own in values.items()}
