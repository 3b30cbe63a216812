"""What a method must say about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.learner import Learner


@dataclass(frozen=True)
class Method:
    base: str
    """The method that trains its step 0. With equal `base` settings, the two share that base."""
    steps: str
    """Names what its later steps do, apart from their settings."""
    freezes: bool
    """Whether later steps leave the network as it is and add a bank, so that trials can share a pack."""
    grow: Callable[[Tensors, Config, Step, torch.Generator, Compute], Tensors]
    """From the weights so far to the first values of the heads that a step adds or changes."""
    learner: type[Learner]
    keeps: str | None = None
    """A pattern for the names of earlier tensors that stay frozen while the network trains."""
    reads: tuple[str, ...] = ()
    """Its own settings or sections. They have no effect on a method that does not list them."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Settings that it overrides, by dotted key."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its values for settings that are null."""
    rewrite: Callable[[Config, list[Step]], Mapping[str, Any]] | None = None
    """For a method that is another one in disguise: the settings that make it so."""
