"""CoMBO (arXiv 2504.04156), adapted: adapters for new classes, half learning and half distillation, and distillation
of the queries that mattered before. The formulas are those of its extension R-CoMBO, with one stream of queries."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from crisp.compute import Compute, full
from crisp.data.batch import NO_OBJECT
from crisp.data.scenarios import Step
from crisp.methods.ft import FT
from crisp.model.adapters import new_adapters
from crisp.model.banks import HEAD, QuerySets, Stacked
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.draws import draw
from crisp.training.learner import Pass
from crisp.training.losses import cross_entropy, labelled_queries
from crisp.training.matcher import matching_costs
from crisp.training.teacher import Student, divergence
from crisp.training.trainee import Trainee

IMPORTANCE = HEAD + "importance"


def grow(weights: Tensors, config: Config, step: Step, rng: torch.Generator, compute: Compute) -> Tensors:
    heads, sizes = FT.grow(weights, config, step, rng, compute), (config.model.width, config.incremental.adapter_rank)
    return heads | new_adapters(step.index, len(step.classes), *sizes, rng)


class ComboLearner(Student):
    finds_old_objects = True

    @cached_property
    def stages(self) -> list[int]:
        return list(range(1, self.config.model.decoder_layers + 1))

    @cached_property
    def importance(self) -> Tensor:
        """[Q]. A base is shared with other methods, so its importance is only measured here."""
        known = self.before.get(IMPORTANCE)
        return self._usefulness(*self.teacher, self.step.index - 1) if known is None else known

    def class_loss(self, done: Pass) -> Tensor:
        entropy = cross_entropy(done.log_probabilities, done.labels) * (done.labels != NO_OBJECT)
        return entropy.sum((1, 3)) / max(1, labelled_queries(done.batch, entropy.shape[-1]))

    def extra_losses(self, done: Pass) -> Tensors:
        batch, own, queries = done.batch, done.log_probabilities, done.labels.shape[-1]
        old = torch.cat([own[..., : self.step.first], own[..., -1:]], -1)
        unmatched = divergence(batch.notes["teacher"].transpose(0, 1)[1:], old) * (done.labels == NO_OBJECT)
        drift = (full(torch.stack(done.decoded.states)) - batch.notes["states"].transpose(0, 1))[1:].square().mean(-1)
        pseudo = (done.labels != NO_OBJECT) & (done.labels < self.step.first)
        pseudo_count = sum(0 <= label < self.step.first for labels in batch.all_labels for label in labels)
        losses = {
            "distillation": unmatched.sum((1, 3))
            / max(1, len(batch.all_labels) * queries - labelled_queries(batch, queries)),
            "importance": (self.importance * drift[-1:]).mean((1, 3)) * batch.share,
            "old_queries": (drift * pseudo)[:-1].sum((1, 3)) / max(1, pseudo_count),
        }
        if "outside" in batch.notes:
            change = full(done.features.masks - batch.notes["mask features"]).square().mean(-1)
            losses["mask_features"] = (change * batch.notes["outside"]).mean()[None, None] * batch.share
        return losses

    def conclude(self, trainees: list[Trainee]) -> None:
        super().conclude(trainees)
        for trainee in trainees:
            network = Network.frozen(self.config, trainee.weights, self.compute)
            latest = self._usefulness(network, QuerySets(Stacked([trainee.weights]), 0), self.step.index)
            mixed = self.importance.lerp(latest, len(self.step.classes) / self.step.labels.stop)
            trainee.constants[IMPORTANCE] = mixed / mixed.mean()

    @torch.no_grad()
    def _usefulness(self, network: Network, sets: QuerySets, step: int) -> Tensor:
        """[Q], with mean 1: how cheaply each query matches the objects of a step, over one pass through its videos."""
        compute, loss = self.compute, self.config.incremental.loss
        totals = torch.zeros(sets.start.shape[1], dtype=compute.dtype, device=compute.device)
        weights = totals.new_tensor([[loss.class_], [loss.bce], [loss.dice]])
        for index, whole in enumerate(batch for batch in self.batches.one_pass(step) if len(batch.masks)):
            (batch,) = whole.parts(len(whole.frames), compute.device)
            features = network.encode(batch.frames, batch.size, compute)
            points = draw(self.config.points, batch, [0], self.step.seed(self.config), index, compute).matching
            with compute.autocast():
                decoded = network.decoder(features, sets)
                logits, embeddings = sets.heads.class_logits(decoded.normed[-1])[None], decoded.embeddings[-1][None]
                costs = matching_costs(logits, embeddings, features.masks, batch, points, weights)[0, :, 0]
            relative = (costs / costs.mean(-1, keepdim=True)).nan_to_num(1, 1, 1)
            totals += sum(own.amin(0) for own in relative.split(list(map(len, batch.labels))) if len(own))
        useful = 1 - (totals - totals.min()) / (totals.max() - totals.min() + 1e-6)
        return useful / useful.mean()


_OWN = (
    "loss.distillation",
    "loss.importance",
    "loss.mask_features",
    "loss.old_queries",
    "pseudo_labels",
    "adapter_rank",
)
COMBO = replace(
    FT,
    steps="combo",
    grow=grow,
    learner=ComboLearner,
    keeps=r"\.predictor\.(query_feat|query_embed|adapters|importance)",
    reads=(*FT.reads, *(f"incremental.{name}" for name in _OWN)),
    fixed={**FT.fixed, "incremental.loss.no_object": 0.1},  # Its class loss has no such term.
    defaults={
        "incremental.loss.distillation": 5.0,
        "incremental.pseudo_labels.overlap": 0.8,
        "incremental.pseudo_labels.strict": True,
    },
)
