"""Training clips. Batch i of a step is a function of the seed and i alone."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from crisp.architectures import ARCHITECTURES
from crisp.data.augmentation import Augmentation
from crisp.data.batch import NO_OBJECT, Batch
from crisp.data.scenarios import Step
from crisp.data.sizes import padded_size
from crisp.data.task import Task, videos_of
from crisp.data.videos import Video
from crisp.seeds import rng_of
from crisp.settings import Config

Clip = tuple[torch.Tensor, list[int], list[NDArray[Any]]]
"""Frames, and each object's label and masks."""


def load_frames(video: Video, frames: Sequence[int], size: tuple[int, int]) -> torch.Tensor:
    """uint8 RGB [T, H, W, 3]."""
    images = [video.image(frame).resize(size[::-1], Image.Resampling.BILINEAR) for frame in frames]
    return torch.from_numpy(np.array(images))


@lru_cache(maxsize=8)
def _order(seed: int, epoch: int, videos: int) -> NDArray[np.int64]:
    return rng_of(seed, "epoch", epoch).permutation(videos)


class ClipSampler:
    def __init__(self, task: Task, step: Step, config: Config) -> None:
        self._task, self._step, self._config, self._seed = task, step, config, step.seed(config)
        self._videos = videos_of(task.train, step)
        self._stills = videos_of(task.parts["stills"], step) if "stills" in task.parts else []

    def __call__(self, index: int) -> Batch:
        size = self._config.clips.batch
        clips = []
        for position in range(index * size, (index + 1) * size):
            still = bool(self._stills) and rng_of(self._seed, "still", position).random() < self._config.clips.stills
            videos = self._stills if still else self._videos
            epoch, place = divmod(position, len(videos))
            video = videos[_order(self._seed, epoch, len(videos))[place]]
            clips.append(self._clip(video, position, still))
        return self._batch(clips)

    def one_pass(self, step: int) -> Iterator[Batch]:
        """A clip of each training video of this step or an earlier one."""
        own, size = ClipSampler(self._task, self._task.steps[step], self._config), self._config.clips.batch
        for index in range(math.ceil(len(own._videos) / size)):
            videos = enumerate(own._videos[index * size : (index + 1) * size], index * size)
            yield own._batch([own._clip(video, position, still=False) for position, video in videos])

    def _batch(self, clips: list[Clip]) -> Batch:
        size = padded_size([frames.shape[1:3] for frames, _, _ in clips], self._config.model.size_divisor)
        tubes = [tube for _, _, tubes in clips for tube in tubes]
        masks = np.zeros((len(tubes), self._config.clips.frames, *size), bool)
        for padded, tube in zip(masks, tubes, strict=True):
            padded[:, : tube.shape[1], : tube.shape[2]] = tube
        batch = Batch([frames for frames, _, _ in clips], [labels for _, labels, _ in clips], torch.from_numpy(masks))
        return batch.frame_by_frame() if ARCHITECTURES[self._config.architecture].per_frame else batch

    def _clip(self, video: Video, position: int, still: bool) -> Clip:
        settings, step, rng = self._config.clips, self._step, rng_of(self._seed, "clip", position)
        frames = self._pick_frames(len(video.file_names), rng)
        change = Augmentation.draw((video.height, video.width), settings, still, rng)
        labels, tubes = [], []
        for track in video.tracks:
            if track.crowd or not any(track.masks[frame] for frame in frames):
                continue
            if track.category in step.classes:
                tube = change([Image.fromarray(video.mask(track, frame)) for frame in frames], Image.Resampling.NEAREST)
                if tube.any():
                    departed = settings.departed_objects == "no_object" and not tube[-1].any()
                    labels.append(NO_OBJECT if departed else step.first + step.classes.index(track.category))
                    tubes.append(tube)
            elif settings.other_objects == "no_object":
                labels.append(NO_OBJECT)
                tubes.append(np.zeros((len(frames), *change.size), np.uint8))
        images = {frame: video.image(frame) for frame in set(frames)}
        return torch.from_numpy(change([images[frame] for frame in frames], Image.Resampling.BILINEAR)), labels, tubes

    def _pick_frames(self, length: int, rng: np.random.Generator) -> list[int]:
        settings = self._config.clips
        reference, reach, more = int(rng.integers(length)), settings.reach, settings.frames - 1
        near = [f for f in range(max(0, reference - reach), min(length, reference + reach + 1)) if f != reference]
        others = rng.choice(near or [reference], more, replace=settings.repeats or len(near) < more)
        return sorted([reference, *others.tolist()])
