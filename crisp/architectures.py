"""How a network looks at a video: clip by clip, or frame by frame with a tracker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from crisp.sections import changed
from crisp.settings import Config, Tracker

_EMBEDDINGS = tuple(f"{step}.loss.{name}" for step in ("base", "incremental") for name in ("contrast", "cosine"))


@dataclass(frozen=True)
class Architecture:
    per_frame: bool
    embeds: bool
    """Whether each query has trained object and appearance embeddings for the tracker."""
    unread: tuple[str, ...] = ()
    tracker: Mapping[str, Any] = field(default_factory=dict)
    """The tracker's settings that it fixes."""


ARCHITECTURES = {
    "mask2former": Architecture(False, False, ("tracker", "appearance_stages", *_EMBEDDINGS)),
    "visage": Architecture(True, True),
    "minvis": Architecture(
        True, False, ("tracker", "appearance_stages", *_EMBEDDINGS), {"alpha": 0, "memory": 1, "mask_scores": False}
    ),
}


def tracker_of(config: Config) -> Tracker | None:
    """None where whole clips are decoded."""
    architecture = ARCHITECTURES[config.architecture]
    if not architecture.per_frame:
        return None
    return changed(Tracker(), architecture.tracker) if architecture.tracker else config.tracker
