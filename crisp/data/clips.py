"""Training clips. Batch i of a step is a function of the seed and i alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from crisp.data.batch import NO_OBJECT, Batch
from crisp.data.scenarios import Step
from crisp.data.sizes import padded_size, scaled_size
from crisp.data.task import videos_of
from crisp.data.videos import Video, Videos
from crisp.seeds import rng_of
from crisp.settings import Config


def load_frames(video: Video, frames: Sequence[int], size: tuple[int, int]) -> torch.Tensor:
    """uint8 RGB [T, H, W, 3]."""
    images = [video.image(frame).resize(size[::-1], Image.Resampling.BILINEAR) for frame in frames]
    return torch.from_numpy(np.array(images))


class ClipSampler:
    def __init__(self, videos: Videos, step: Step, config: Config) -> None:
        self.step, self.settings = step, config.clips
        self.divisor, self.seed = config.model.size_divisor, step.seed(config)
        self._chosen = videos_of(videos, step)

    def __call__(self, index: int) -> Batch:
        positions = range(index * self.settings.batch, (index + 1) * self.settings.batch)
        count = len(self._chosen)
        orders = {
            epoch: rng_of(self.seed, "epoch", epoch).permutation(count) for epoch in {p // count for p in positions}
        }
        clips = [
            self._clip(self._chosen[orders[p // count][p % count]], rng_of(self.seed, "clip", p)) for p in positions
        ]
        size = padded_size([frames.shape[1:3] for frames, _, _ in clips], self.divisor)
        tubes = [tube for _, _, tubes in clips for tube in tubes]
        masks = np.zeros((len(tubes), self.settings.frames, *size), bool)
        for padded, tube in zip(masks, tubes, strict=True):
            padded[:, : tube.shape[1], : tube.shape[2]] = tube
        return Batch([frames for frames, _, _ in clips], [labels for _, labels, _ in clips], torch.from_numpy(masks))

    def _clip(self, video: Video, rng: np.random.Generator) -> tuple[torch.Tensor, list[int], list[NDArray[Any]]]:
        settings = self.settings
        frames = self._pick_frames(len(video.file_names), rng)
        size = scaled_size((video.height, video.width), int(rng.choice(settings.short_sides)), settings.max_long_side)
        flip = rng.random() < 0.5 and settings.flip
        labels, tubes = [], []
        for track in video.tracks:
            if track.crowd or not any(track.masks[frame] for frame in frames):
                continue
            if track.category in self.step.classes:
                departed = settings.departed_objects == "no_object" and not track.masks[frames[-1]]
                labels.append(NO_OBJECT if departed else self.step.first + self.step.classes.index(track.category))
                planes = [Image.fromarray(video.mask(track, frame)) for frame in frames]
                tube = np.array([plane.resize(size[::-1], Image.Resampling.NEAREST) for plane in planes])
                tubes.append(tube[..., ::-1] if flip else tube)
            elif settings.other_objects == "no_object":
                labels.append(NO_OBJECT)
                tubes.append(np.zeros((len(frames), *size), np.uint8))
        images = load_frames(video, frames, size)
        return images.flip(2) if flip else images, labels, tubes

    def _pick_frames(self, length: int, rng: np.random.Generator) -> list[int]:
        reference, reach, more = int(rng.integers(length)), self.settings.reach, self.settings.frames - 1
        near = [f for f in range(max(0, reference - reach), min(length, reference + reach + 1)) if f != reference]
        return sorted([reference, *rng.choice(near or [reference], more, replace=len(near) < more).tolist()])
