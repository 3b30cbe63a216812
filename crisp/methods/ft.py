"""Fine-tuning: one set of queries and one linear classifier, all trained on the new classes alone."""

import torch

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.methods.eclipse import PARTS_OFF
from crisp.methods.method import Method
from crisp.model.banks import LINEAR_CLASSES, random_linear
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.learner import Learner


def grow(weights: Tensors, config: Config, step: Step, rng: torch.Generator, compute: Compute) -> Tensors:
    """A classifier with fresh rows for the new classes, between the old classes and no-object."""
    if step.index == 0:
        return random_linear(LINEAR_CLASSES, config.model.width, len(step.classes) + 1, rng)
    fresh = random_linear(LINEAR_CLASSES, config.model.width, len(step.classes), rng)
    return {
        name: torch.cat([weights[name][:-1], rows.to(weights[name]), weights[name][-1:]])
        for name, rows in fresh.items()
    }


FT = Method(
    base="ft",
    steps="ft",
    freezes=False,
    grow=grow,
    learner=Learner,
    reads=("incremental.backbone_lr_factor",),
    fixed=PARTS_OFF,
)
