"""MiB (arXiv 2002.00718) for queries: no-object may hide old classes, and to the teacher it hides new ones."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.methods.ft import FT
from crisp.model.banks import LINEAR_CLASSES
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.learner import Pass
from crisp.training.losses import class_loss
from crisp.training.teacher import Student


def grow(weights: Tensors, config: Config, step: Step, rng: torch.Generator, compute: Compute) -> Tensors:
    """The new classes and no-object share equally what no-object had."""
    heads = FT.grow(weights, config, step, rng, compute)
    if config.incremental.unbiased_start:
        for tensor in heads.values():
            tensor[step.first : -1] = tensor[-1]
        heads[LINEAR_CLASSES + ".bias"][step.first :] -= math.log(len(step.classes) + 1)
    return heads


def unbiased(log_probabilities: Tensor, old: int) -> Tensor:
    """With the `old` first classes also counting towards no-object."""
    background = torch.cat([log_probabilities[..., :old], log_probabilities[..., -1:]], -1)
    return torch.cat([log_probabilities[..., :-1], background.logsumexp(-1, keepdim=True)], -1)


class MibLearner(Student):
    def class_loss(self, done: Pass) -> Tensor:
        own = unbiased(done.log_probabilities, self.step.first)
        return class_loss(own, done.labels, done.batch, done.company.loss_weights["no_object"])

    def extra_losses(self, done: Pass) -> Tensors:
        return {"distillation": self.folded_divergence(done).mean((1, 3)) * done.batch.share}


MIB = replace(
    FT,
    steps="mib",
    grow=grow,
    learner=MibLearner,
    reads=(*FT.reads, *(f"incremental.{name}" for name in ("loss.distillation", "distilled_stages", "unbiased_start"))),
    defaults={"incremental.loss.distillation": 200.0},
)
