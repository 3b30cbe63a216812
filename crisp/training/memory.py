"""How much of a batch, and of a pack, is computed at a time. Splitting changes results only by rounding."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from crisp.data.batch import Batch

logger = logging.getLogger(__name__)

# Fixed rather than read from free memory, so that a CPU gives the same numbers on a busy day.
CPU_BYTES = 6 * 10**9
GPU_SHARE = 0.45
"""Of a GPU's memory, for what the forward pass keeps. With weights and temporaries the peak is nearly twice that."""


@dataclass
class Portions:
    """The first iteration goes clip by clip, and measures what a clip keeps for the backward pass."""

    trials: int
    clips: int
    bytes_per_pixel: float | None = None

    def clips_of(self, batch: Batch, device: torch.device) -> int:
        if self.bytes_per_pixel is None:
            return 1
        budget = (
            GPU_SHARE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else CPU_BYTES
        )
        fitting = max(1, min(self.clips, int(budget / (self.bytes_per_pixel * math.prod(batch.size)))))
        clips = len(batch.frames) // batch.run
        return math.ceil(clips / math.ceil(clips / fitting))

    @contextmanager
    def measuring(self, part: Batch) -> Iterator[None]:
        """Around the forward pass of a part of one clip, if nothing has been measured yet."""
        if self.bytes_per_pixel is not None:
            yield
            return
        kept: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            storage = tensor.untyped_storage()
            kept[storage.data_ptr()] = min(storage.nbytes(), kept.get(storage.data_ptr(), 0) + tensor.nbytes)
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            yield
        self.bytes_per_pixel = max(1, sum(kept.values())) / math.prod(part.size)

    def shrink(self, clips: int, trials: int) -> bool:
        """Halve what has just run out of memory: first the clips, then the trials. False if neither can be."""
        if clips > 1:
            self.clips = math.ceil(clips / 2)
        elif (trials := min(trials, self.trials)) > 1:
            self.clips, self.trials = 1, math.ceil(trials / 2)
        else:
            return False
        logger.warning(
            "Out of memory: going on with at most %d clips and %d trials at a time.", self.clips, self.trials
        )
        return True
