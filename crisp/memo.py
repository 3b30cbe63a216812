"""Remembering what was read from files, for as long as those files stay the same."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

R = TypeVar("R", covariant=True)


class Remembering(Protocol[R]):
    def __call__(self, argument: Hashable, *, files: Iterable[Path | None]) -> R: ...


def while_unchanged(function: Callable[[Any], R]) -> Remembering[R]:
    """Cache a function of one argument. Callers name the files that it reads."""

    @lru_cache(maxsize=16)
    def cached(argument: Hashable, _stamps: Hashable) -> R:
        return function(argument)

    def call(argument: Hashable, *, files: Iterable[Path | None]) -> R:
        found = [path.stat() for path in files if path and path.exists()]
        return cached(argument, tuple((stat.st_mtime_ns, stat.st_size) for stat in found))

    return call
