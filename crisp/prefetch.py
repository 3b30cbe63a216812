"""Decoding frames while the device computes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def ahead(load: Callable[[K], T], keys: Iterable[K], depth: int) -> Iterator[T]:
    """`map(load, keys)`, with up to `depth` later keys loading in threads while the caller computes."""
    if not depth:
        yield from map(load, keys)
        return
    with ThreadPoolExecutor(depth) as threads:
        pending: deque[Future[T]] = deque()
        for key in keys:
            pending.append(threads.submit(load, key))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
