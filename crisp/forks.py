"""Work on every core for code that holds the GIL, as pycocotools does."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")
MOST_PROCESSES = 16

_work: Callable[[Any], Any]


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def forked_map(work: Callable[[K], T], keys: Sequence[K]) -> list[T]:
    """`map(work, keys)`, which raises the error of the first key that has one. `work` must not use torch.

    The processes are forks, so the data that `work` reads is never copied to them; only keys and results are.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return list(map(work, keys))
    processes = min(MOST_PROCESSES, cores())
    # Python warns of any fork beside other threads, such as NumPy's idle ones.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pool = multiprocessing.get_context("fork").Pool(processes, _adopt, (work,))
    with pool:
        return list(pool.imap(_call, keys, 1 + len(keys) // (16 * processes)))


def _adopt(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    # Ctrl-C is for the parent, which then ends its pool with a SIGTERM that no inherited handler may catch.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _call(key: Any) -> Any:
    return _work(key)
