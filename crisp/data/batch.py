"""A batch of training clips with their targets."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

NO_OBJECT = -1
"""As a label: the last class logit, however many classes there are."""


@dataclass(frozen=True)
class Batch:
    """A whole batch, or a run of its clips. N counts the objects, which are in order of clip."""

    frames: list[Tensor]
    """For each clip, uint8 RGB [T, H, W, 3] at that clip's own size."""
    labels: list[list[int]]
    """For each clip, the labels of its objects."""
    masks: Tensor
    """Boolean [N, T, Hp, Wp], at the padded size of the whole batch."""
    whole: "Batch | None" = None
    """The batch that this is a part of."""
    start: int = 0
    """The position there of its first clip."""

    @property
    def size(self) -> tuple[int, int]:
        return self.masks.shape[2], self.masks.shape[3]

    @property
    def all_labels(self) -> list[list[int]]:
        """Those of the whole batch, by which a part's losses are normalised."""
        return (self.whole or self).labels

    @property
    def clips(self) -> slice:
        return slice(self.start, self.start + len(self.frames))

    @property
    def objects(self) -> slice:
        first = sum(map(len, self.all_labels[: self.start]))
        return slice(first, first + len(self.masks))

    @cached_property
    def index(self) -> Tensor:
        """[3, N]: each object's clip, its position among that clip's objects, and its label."""
        rows = [(clip, slot, label) for clip, labels in enumerate(self.labels) for slot, label in enumerate(labels)]
        return torch.tensor(rows, dtype=torch.long, device=self.masks.device).reshape(-1, 3).T

    def parts(self, clips: int, device: torch.device) -> list["Batch"]:
        """Runs of at most `clips` clips, with their masks on the device."""
        parts, first = [], 0
        for start in range(0, len(self.frames), clips):
            run = slice(start, start + clips)
            last = first + sum(map(len, self.labels[run]))
            masks = self.masks[first:last].to(device)
            parts.append(
                replace(self, frames=self.frames[run], labels=self.labels[run], masks=masks, whole=self, start=start)
            )
            first = last
        return parts

    @property
    def nbytes(self) -> int:
        return self.masks.nbytes + sum(clip.nbytes for clip in self.frames)
