"""A batch of training clips with their targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from crisp.tensors import Tensors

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
    run: int = 1
    """How many clips in a row are the single frames of one video, which no part may separate."""
    anchors: list[list[int]] = field(default_factory=list)
    """For each such frame, the positions of its objects that are visible in the next one too."""
    notes: Tensors = field(default_factory=dict)
    """What a learner has worked out about each clip beforehand, such as a teacher's outputs: [B, ...]."""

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
        """Parts from at most `clips` videos each, with their masks on the device."""
        parts, first = [], 0
        for start in range(0, len(self.frames), clips * self.run):
            own = slice(start, start + clips * self.run)
            last = first + sum(map(len, self.labels[own]))
            masks, notes = self.masks[first:last].to(device), {name: note[own] for name, note in self.notes.items()}
            parts.append(
                Batch(self.frames[own], self.labels[own], masks, self, start, self.run, self.anchors[own], notes)
            )
            first = last
        return parts

    @property
    def tubes(self) -> tuple[Tensor, ...]:
        """For each clip, the masks of its objects."""
        return self.masks.split(list(map(len, self.labels)))

    def frame_by_frame(self) -> "Batch":
        """Each frame as a clip of its own. An object that is absent there stays, as no-object with an empty mask."""
        labels, anchors, masks = [], [], []
        for own, tubes in zip(self.labels, self.tubes, strict=True):
            visible = tubes.flatten(2).any(2).T.tolist()
            for now, then in zip(visible, [*visible[1:], [False] * len(own)], strict=True):
                labels.append([label if seen else NO_OBJECT for label, seen in zip(own, now, strict=True)])
                anchors.append([slot for slot, label in enumerate(labels[-1]) if label != NO_OBJECT and then[slot]])
            masks.append(tubes.transpose(0, 1).flatten(0, 1)[:, None])
        frames = [frame for clip in self.frames for frame in clip.split(1)]
        return replace(
            self, frames=frames, labels=labels, masks=torch.cat(masks), run=len(self.frames[0]), anchors=anchors
        )

    @property
    def share(self) -> float:
        """Of the whole batch's clips, by which a mean over this part's clips is weighed."""
        return len(self.labels) / len(self.all_labels)

    @property
    def nbytes(self) -> int:
        return self.masks.nbytes + sum(clip.nbytes for clip in self.frames)


class Batches(Protocol):
    def __call__(self, index: int) -> Batch: ...

    def one_pass(self, step: int) -> Iterator[Batch]:
        """A clip of each training video of this step or an earlier one."""
