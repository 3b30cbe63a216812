"""Trials as the record knows them, and which of them lead."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import ge
from typing import Any, Literal

from crisp.evaluation.metrics import LOWER_IS_BETTER, Record

State = Literal["waiting", "running", "complete", "pruned", "diverged", "failed"]


@dataclass
class Trial:
    id: int
    study: str
    params: dict[str, Any]
    baseline: bool
    pack: int
    key: str
    """At the level `score`: no two trials of a study have the same."""
    lineage: str
    """The key at the level `trial`: trials with the same one train alike."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Its base's key and its classes' ids."""
    state: State = "waiting"
    error: str | None = None
    steps: list[Record] = field(default_factory=list)
    seconds: list[dict[str, float]] = field(default_factory=list)
    """For each step, its share of the pack's time."""
    placements: list[dict[str, Any]] = field(default_factory=list)
    """For each time that it was started: the program's version and source hash, the machine, device and precision."""

    @property
    def ended(self) -> bool:
        """A failed trial has not: the next run tries it again."""
        return self.state in ("complete", "pruned", "diverged")

    def merits(self, objectives: Sequence[str], step: int = -1) -> list[float]:
        """The objectives after a step, signed so that more is better."""
        return [self.steps[step][name] * sign(name) for name in objectives]


def sign(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1


def ranked(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials, best first; the earlier one among equals."""
    complete = sorted((trial for trial in trials if trial.state == "complete"), key=lambda trial: trial.id)
    return sorted(complete, key=lambda trial: trial.merits(objectives), reverse=True)


def pareto_front(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other beats in one objective without losing in another, best first."""
    front: list[tuple[Trial, list[float]]] = []
    for trial in ranked(trials, objectives):
        own = trial.merits(objectives)
        if not any(other != own and all(map(ge, other, own)) for _, other in front):
            front.append((trial, own))
    return [trial for trial, _ in front]
