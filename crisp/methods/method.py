"""What a method must say about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.learner import Learner


@dataclass(frozen=True)
class Method:
    heads: str
    """Names its step-0 recipe. Methods with equal heads and equal `base` settings share a base."""
    steps: str
    """Names what its later steps do, apart from their settings."""
    freezes: bool
    """Whether later steps leave the network as it is and add a bank, so that trials can share a pack."""
    grow: Callable[[Tensors, Config, Step, torch.Generator, Compute], Tensors]
    """From the weights so far to the first values of the heads that a step adds or changes."""
    learner: Callable[[Network, Config, Step, Compute], Learner]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Settings that it overrides, by dotted key."""
    unread: tuple[str, ...] = ()
    """Settings or sections that have no effect on it."""


def all_stages(config: Config) -> list[int]:
    return list(range(config.model.decoder_layers + 1))
