"""A size-limited store for work that comes round again."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, Protocol, TypeVar

import torch

from crisp.model.features import Features


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


V = TypeVar("V", bound=Sized)


class Cache:
    """Keeps what came first, until it is full.

    Pools and validation videos are read in cycles. Evicting the least recently used would then drop each entry just
    before its next use, whereas this still serves its share of a cycle that does not fit. Only the entries of other
    cycles make way.
    """

    def __init__(self, gigabytes: float) -> None:
        self._room = int(gigabytes * 1e9)
        self._current: dict[Hashable, Any] = {}
        self._cycles: dict[Hashable, dict[Hashable, Any]] = {}
        self._lock = Lock()

    def begin(self, cycle: Hashable) -> "Cache":
        """From now on, keys belong to this cycle. What is left of an earlier visit to it is there again."""
        self._current = self._cycles.setdefault(cycle, {})
        return self

    def __contains__(self, key: Hashable) -> bool:
        return key in self._current

    def get(self, key: Hashable, make: Callable[[], V], stow: Callable[[V], V] = lambda value: value) -> V:
        if key in self._current:
            return self._current[key]
        value = make()
        with self._lock:
            for other in self._cycles.values():
                while other and other is not self._current and value.nbytes > self._room:
                    self._room += other.popitem()[1].nbytes
            if value.nbytes <= self._room and key not in self._current:
                self._room -= value.nbytes
                self._current[key] = stow(value)
        return value

    def features(self, key: Hashable, encode: Callable[[], Features], device: torch.device) -> Features:
        """Features on the device, which wait in host memory between uses."""
        return self.get(key, encode, lambda fresh: fresh.map(torch.Tensor.cpu)).map(lambda tensor: tensor.to(device))
