"""What a plugin file can add: losses, query initialisers and methods, each written for one trial.

A file adds whatever it makes with `loss`, `initialiser` and `method`, under the name that it gives it. That name is
also its section under `custom` in a spec.
"""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from crisp.data.batch import Batch
from crisp.data.scenarios import Step
from crisp.errors import InputError, suggest
from crisp.model.features import Features
from crisp.sections import Settings, checked, setting
from crisp.seeds import digest
from crisp.settings import Config, IncrementalLoss
from crisp.tensors import Tensors

__all__ = ["LossSettings", "Settings", "View", "initialiser", "loss", "method", "setting"]
INITIALISERS = ("pca", "mean", "random")


@dataclass(frozen=True)
class View:
    """One trial's forward pass on some clips of a batch, in a step from 1 on."""

    step: Step
    weights: Tensors
    """The whole model by name. What the step trains carries gradients; the rest must stay as it is."""
    queries: Tensor
    """[Q, D]: the learned queries that are being decoded."""
    states: Tensor
    """[decoder layers + 1, B, Q, D]"""
    logits: Tensor
    """[B, Q, K+1] of the last stage, with no-object last."""
    labels: Tensor
    """[B, Q]: what the matching gave each query there; -1 for no-object."""
    mask_embeddings: Tensor
    """[B, Q, M], whose products with `features.masks` are the mask logits."""
    features: Features
    batch: Batch


class LossSettings(Settings):
    weight: float = setting(1.0, "Weight of the loss.", ge=0)


@dataclass(frozen=True)
class Loss:
    settings: type[LossSettings]
    compute: Callable[[View, Any], Tensor]


@dataclass(frozen=True)
class Initialiser:
    settings: type[Settings]
    start: Callable[[list[Tensor], int, Any, torch.Generator], Tensor]


@dataclass(frozen=True)
class Variant:
    like: str
    settings: type[Settings] = Settings
    fixed: Mapping[str, Any] = field(default_factory=dict)
    losses: Sequence[Loss] = ()
    grow: Callable[[Tensors, Step, Any, torch.Generator], Tensors] | None = None
    keeps: str | None = None


def loss(settings: type[LossSettings] = LossSettings) -> Callable[[Callable[[View, Any], Tensor]], Loss]:
    """Decorates `function(view, settings)`, which returns one unweighted number: a mean over the view's clips."""
    return lambda function: Loss(settings, function)


def initialiser(settings: type[Settings] = Settings) -> Callable[[Callable[..., Tensor]], Initialiser]:
    """Decorates `function(banks, count, settings, generator)`, which returns [count, D] from the earlier banks."""
    return lambda function: Initialiser(settings, function)


def method(
    like: str,
    *,
    settings: type[Settings] = Settings,
    fixed: Mapping[str, Any] | None = None,
    losses: Sequence[Loss] = (),
    grow: Callable[[Tensors, Step, Any, torch.Generator], Tensors] | None = None,
    keeps: str | None = None,
) -> Variant:
    """A method that shares the base of the built-in one that it is `like`, and differs from it after that.

    `fixed` overrides settings by dotted key, and no other method gets its `losses`. `grow(weights, step, settings,
    generator)` returns further tensors for a step to train, named `sem_seg_head.predictor.custom...`, or other first
    values. The earlier tensors whose names match the pattern `keeps` stay frozen.
    """
    return Variant(like, settings, fixed or {}, losses, grow, keeps)


Addition = Loss | Initialiser | Variant
A = TypeVar("A", Loss, Initialiser, Variant)
_TAKEN = {*INITIALISERS, *IncrementalLoss().model_dump(), "total"}


def additions(paths: Sequence[Path]) -> dict[str, Addition]:
    """Runs the files, once for each content."""
    found: dict[str, Addition] = {}
    for path in paths:
        if not path.is_file():
            raise InputError(f"plugins names {path}, which is not a file. Check the path.")
        for name, addition in _run(path, path.read_bytes()).items():
            if name in found or name in _TAKEN:
                raise InputError(f"{path} adds {name}, and that name is taken. Rename it.")
            found[name] = addition
    return found


def added(config: Config, kind: type[A]) -> dict[str, A]:
    return {name: own for name, own in additions(config.plugins).items() if isinstance(own, kind)}


@lru_cache(maxsize=64)
def _run(path: Path, source: bytes) -> dict[str, Addition]:
    module = ModuleType(f"crisp_plugin_{digest(str(path))[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        lines = [
            f", line {own.lineno}" for own in traceback.extract_tb(error.__traceback__) if own.filename == str(path)
        ]
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"The plugin {path}{''.join(lines[-1:])} raises {reason}. Correct it.") from None
    return {name: own for name, own in vars(module).items() if isinstance(own, Addition)}


def custom_settings(config: Config) -> dict[str, Settings]:
    """The checked settings of the additions that this config uses."""
    found = additions(config.plugins)
    if unknown := [name for name in config.custom if name not in found]:
        raise InputError(
            f"custom.{unknown[0]} is nothing that a plugin adds.{suggest(unknown[0], found) or ' Remove it.'}"
        )
    settings = {
        name: checked(own.settings, config.custom.get(name, {}), f"custom.{name}.") for name, own in found.items()
    }

    def used(name: str, addition: Addition) -> bool:
        if not isinstance(addition, Loss):
            return name == (config.method if isinstance(addition, Variant) else config.incremental.init.method)
        owners = [title for title, own in found.items() if isinstance(own, Variant) and addition in own.losses]
        return config.method in owners or not owners

    return {name: own for name, own in settings.items() if used(name, found[name])}
