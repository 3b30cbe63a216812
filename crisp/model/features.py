"""What the encoder makes of clips: all that the decoder and the losses need of the pixels."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from crisp.model.pixel_decoder import resize


@dataclass(frozen=True)
class Features:
    levels: list[Tensor]
    """Three maps [B, T, H, W, D], from coarse to fine."""
    masks: Tensor
    """The mask features [B, T, h, w, M]."""
    stages: list[Tensor] = field(default_factory=list)
    """The backbone's own maps [B, T, H, W, C] from which appearance is pooled, without gradients."""
    still: bool = False
    """Whether each clip is one frame, which the decoder reads as an image."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Features":
        return Features(list(map(change, self.levels)), change(self.masks), list(map(change, self.stages)), self.still)

    def masks_at(self, height: int, width: int) -> Tensor:
        """[B, T*H*W, M]. Resizing is linear, so resized features give the resized logits of every query."""
        small = resize(self.masks.detach().flatten(0, 1).permute(0, 3, 1, 2), (height, width))
        return small.permute(0, 2, 3, 1).reshape(len(self.masks), -1, small.shape[1])

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.masks, *self.levels, *self.stages))
