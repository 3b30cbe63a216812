"""What the loop trains: frozen work that is done once for a pack, and named losses with one value per trial."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.model.banks import QuerySets, Stacked
from crisp.model.decoder import Decoded, Injection
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.tensors import Tensors
from crisp.training.draws import Draws
from crisp.training.losses import class_loss, mask_losses, matched_masks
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
            name: torch.tensor(
                [weights.get(name, 0.0) for weights in own], dtype=self.compute.dtype, device=self.compute.device
            )
            for name in own[0]
        }


@dataclass
class Learner:
    """Plain Mask2Former training of one bank. Methods add to it."""

    network: Network
    frozen: bool
    """Whether the network stays as it is, so that a pack can share its work."""
    bank: int
    stages: list[int]
    """The decoder stages with a segmentation loss."""
    compute: Compute

    @cached_property
    def network_names(self) -> frozenset[str]:
        return frozenset(self.network.state_dict())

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
        return self.segmentation(company, decoded, features, batch, draws) | self.extra_losses(company, decoded, batch)

    def extra_losses(self, company: Company, decoded: Decoded, batch: Batch) -> Tensors:
        return {}

    def segmentation(
        self, company: Company, decoded: Decoded, features: Features, batch: Batch, draws: Draws
    ) -> Tensors:
        logits = company.heads.class_logits(torch.stack([decoded.normed[stage] for stage in self.stages]))
        embeddings = torch.stack([decoded.embeddings[stage] for stage in self.stages])
        weights = company.loss_weights
        if len(batch.masks):
            cost_weights = torch.stack([weights["class"], weights["bce"], weights["dice"]])
            match = assign(
                matching_costs(logits, embeddings, features.masks, batch, draws.matching, cost_weights), batch
            )
            bce, dice = mask_losses(matched_masks(embeddings, features.masks, match, batch), match, batch, draws)
        else:
            match = batch.index.new_empty(len(self.stages), 0, len(company.trainees))
            # Zeros that still reach the mask heads, so that the optimiser treats a batch alike however it is split.
            bce = dice = 0 * (embeddings.mean((1, 3, 4)) + features.masks[:, 0, 0, 0].mean()).to(self.compute.dtype)
        return {"class": class_loss(logits, match, batch, weights["no_object"]), "bce": bce, "dice": dice}
