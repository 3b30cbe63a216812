"""Ctrl-C, SIGTERM and the time budget, as one question that a run can ask when it is safe to stop."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOPPED = "Stopped. Run the same command to resume."
GRACE = 14.0


class Stop:
    def __init__(self, timeout: float | None) -> None:
        self._deadline = time.monotonic() + timeout if timeout else float("inf")
        self.signal: int | None = None
        # A system that shuts down signals Ray's processes too, and Ray would then wait a minute for them.
        self._last_resort = threading.Timer(GRACE, _leave)

    def __call__(self) -> bool:
        return self.signal is not None or time.monotonic() >= self._deadline

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = self.take_signals()
        try:
            yield
        finally:
            self._last_resort.cancel()
            for number, handler in before.items():
                signal.signal(number, handler)

    def take_signals(self) -> dict[int, Any]:
        """Returns the handlers that had them."""
        main = threading.current_thread() is threading.main_thread()
        return {number: signal.signal(number, self._hear) for number in (signal.SIGINT, signal.SIGTERM) if main}

    def _hear(self, number: int, _frame: object) -> None:
        self.signal = number
        if number == signal.SIGTERM and self._last_resort.ident is None:
            self._last_resort.start()

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 0


def _leave() -> None:
    """Every file is whole or absent at all times, so this costs only what came after the last checkpoints."""
    print(STOPPED, file=sys.stderr, flush=True)
    os._exit(128 + signal.SIGTERM)
