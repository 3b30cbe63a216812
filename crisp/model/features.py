"""What the encoder makes of clips: all that the decoder and the losses need of the pixels."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Features:
    levels: list[Tensor]
    """Three maps [B, T, H, W, D], from coarse to fine."""
    masks: Tensor
    """The mask features [B, T, h, w, M]."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Features":
        return Features([change(level) for level in self.levels], change(self.masks))

    @property
    def nbytes(self) -> int:
        return self.masks.nbytes + sum(level.nbytes for level in self.levels)
