"""The device and the number formats that a pack computes in."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from crisp.tensors import Tensors


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype = torch.float32
    """Of weights, losses and the optimiser."""
    low: torch.dtype | None = None
    """Of matrix products under mixed precision."""

    @classmethod
    def choose(cls, precision: str, device: str | None = None) -> "Compute":
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if place.type == "cpu":
            _keep_freed_memory()
        if precision == "auto":
            precision = _fastest(place)
        wanted = getattr(torch, precision)
        return cls(place, torch.float32, wanted) if wanted.itemsize == 2 else cls(place, wanted)

    @property
    def precision(self) -> str:
        return str(self.low or self.dtype).removeprefix("torch.")

    @property
    def loaders(self) -> int:
        """Threads that decode frames ahead of time. On a CPU they would only take cores from the arithmetic."""
        return 0 if self.device.type == "cpu" else max(2, min(8, torch.get_num_threads()))

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.low, enabled=self.low is not None)

    def place(self, weights: Tensors) -> Tensors:
        return {name: t.to(self.device, self.dtype if t.is_floating_point() else None) for name, t in weights.items()}


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the system, and the next iteration then faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc, mmap_max, trim_threshold = ctypes.CDLL(None), -4, -1
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def _fastest(device: torch.device) -> str:
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def full(tensor: torch.Tensor) -> torch.Tensor:
    """A half-precision tensor as float32; any other as it is."""
    return tensor.float() if tensor.dtype.itemsize == 2 else tensor


def product_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The format in which a matrix product would read this tensor right now."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype


def exactly(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend mixed precision, for sums and comparisons that need every digit."""
    return torch.autocast(device.type, enabled=False)


def is_out_of_memory(error: BaseException) -> bool:
    """torch has an error type of its own for CUDA, but reports a failed allocation on the CPU only in words."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
