"""One line of progress on stderr, with the time left."""

import time
from collections.abc import Callable, Collection, Hashable
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from crisp.training.events import Progress

SECONDS_BETWEEN_LINES = 15


class Display:
    """Redraws the line on a terminal. In a log it writes a new one now and then."""

    def __init__(self, counts: Callable[[], tuple[int, int]], packs: Callable[[], dict[Any, int]]) -> None:
        """`counts` gives the ended and all trials, and `packs` the number of live trials in each running pack."""
        self._counts, self._packs = counts, packs
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._latest: dict[Hashable, Progress] = {}
        self._marks: dict[str, tuple[float, float]] = {}
        self._shown = 0.0

    def __enter__(self) -> "Display":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, pack: Hashable, progress: Progress) -> None:
        self._latest[pack] = progress

    def refresh(self) -> None:
        if time.monotonic() - self._shown < (0.5 if self._console.is_terminal else SECONDS_BETWEEN_LINES):
            return
        self._shown = time.monotonic()
        if self._console.is_terminal:
            self._live.update(Text(self._line()), refresh=True)
        else:
            self._console.out(self._line(), highlight=False)

    def _line(self) -> str:
        (ended, total), packs = self._counts(), self._packs()
        self._latest = {pack: progress for pack, progress in self._latest.items() if pack in packs}
        doing: Collection[Progress] = self._latest.values()
        done = ended + sum(packs[pack] * progress.overall for pack, progress in self._latest.items())
        activities = [own.activity + (f" {own.share:.0%}" if own.share else "") for own in doing]
        parts = [f"{ended} of {total} trials done", *activities[:3]]
        # Pretraining and the base happen once, so their pace says nothing about the trials'.
        if any(own.overall for own in doing) or "trials" in self._marks:
            parts.append(self._left("trials", done / total, ""))
        elif first := next(iter(doing), None):
            parts.append(self._left(first.activity, first.share, " of it"))
        return " | ".join(filter(None, parts))

    def _left(self, what: str, share: float, suffix: str) -> str:
        since, then = self._marks.setdefault(what, (time.monotonic(), share))
        if share <= then:
            return ""
        return (
            f"about {timedelta(seconds=round((time.monotonic() - since) * (1 - share) / (share - then)))}{suffix} left"
        )
