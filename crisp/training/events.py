"""What a running pack tells whoever drives it. Does not need torch."""

from dataclasses import dataclass, field

from crisp.evaluation.metrics import Record


@dataclass(frozen=True)
class Progress:
    activity: str
    share: float
    """Of this activity, from 0 to 1."""
    overall: float = 0.0
    """Of the pack's steps from 1 on."""


@dataclass(frozen=True)
class StepDone:
    step: int
    records: dict[int, Record]
    """By trial id."""
    diverged: dict[int, str]
    """By trial id, with step and iteration. These trials have left the pack."""
    seconds: dict[str, float] = field(default_factory=dict)
    """That the whole pack spent on `training` and on `validation`."""


Event = Progress | StepDone


class Diverged(Exception):
    """Pretraining or step 0 has diverged, and with it every trial that would build on it."""
