"""Ctrl-C, SIGTERM and the time budget, as one question that a run can ask when it is safe to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stop:
    def __init__(self, timeout: float | None) -> None:
        self._deadline = time.monotonic() + timeout if timeout else float("inf")
        self.signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None or time.monotonic() >= self._deadline

    @contextmanager
    def listening(self) -> Iterator[None]:
        def hear(number: int, _frame: object) -> None:
            self.signal = number

        signals = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before: list[Callable[..., object] | int | None] = [signal.signal(number, hear) for number in signals]
        try:
            yield
        finally:
            for number, handler in zip(signals, before, strict=True):
                signal.signal(number, handler)

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 0
