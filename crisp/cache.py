"""A size-limited store for work that comes round again."""

from collections.abc import Callable, Hashable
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
    before its next use, whereas this still serves its share of a cycle that does not fit.
    """

    def __init__(self, gigabytes: float) -> None:
        self._room = int(gigabytes * 1e9)
        self._kept: dict[Hashable, Any] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def get(self, key: Hashable, make: Callable[[], V], stow: Callable[[V], V] = lambda value: value) -> V:
        if key in self._kept:
            return self._kept[key]
        value = make()
        if value.nbytes <= self._room:
            self._room -= value.nbytes
            self._kept[key] = stow(value)
        return value

    def features(self, key: Hashable, encode: Callable[[], Features], device: torch.device) -> Features:
        """Features on the device, which wait in host memory between uses."""
        return self.get(key, encode, lambda fresh: fresh.map(torch.Tensor.cpu)).map(lambda tensor: tensor.to(device))
