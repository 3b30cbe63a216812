"""The crop, size, mirroring and rotation of one clip, for its frames and its masks alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crisp.data.sizes import scaled_size
from crisp.settings import Clips, Crop


@dataclass(frozen=True)
class Augmentation:
    boxes: NDArray[np.float64]
    """[T, 4]: left, top, right and bottom of each frame's crop, from 0 to 1."""
    size: tuple[int, int]
    flip: bool
    angles: NDArray[np.float64]
    centre: NDArray[np.float64]

    @classmethod
    def draw(cls, sides: tuple[int, int], settings: Clips, still: bool, rng: np.random.Generator) -> "Augmentation":
        """Only a clip that is made of a `still` image turns."""
        short_side, flip = int(rng.choice(settings.short_sides)), rng.random() < 0.5 and settings.flip
        boxes = np.tile([0.0, 0.0, 1.0, 1.0], (settings.frames, 1))
        if settings.crop and rng.random() < 0.5:
            boxes, sides = _moving_crop(sides, settings.crop, settings.frames, rng)
        angles = still * settings.rotation * (2 * _course(settings.frames, rng) - 1)
        return cls(
            boxes, scaled_size(sides, short_side, settings.max_long_side), flip, angles, rng.uniform(0.4, 0.6, 2)
        )

    def __call__(self, images: Sequence[Image.Image], resampling: Image.Resampling) -> NDArray[Any]:
        """[T, H, W, ...]"""
        changed = []
        for image, box, angle in zip(images, self.boxes, self.angles, strict=True):
            image = image.resize(self.size[::-1], resampling, tuple(box * np.tile(image.size, 2)))
            if self.flip:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            changed.append(image.rotate(angle, resampling, center=tuple(self.centre * image.size)) if angle else image)
        return np.array(changed)


def _course(frames: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Fractions that rise or fall from frame to frame."""
    return np.sort(rng.random(frames))[:: rng.choice([1, -1])]


def _moving_crop(
    sides: tuple[int, int], settings: Crop, frames: int, rng: np.random.Generator
) -> tuple[NDArray[np.float64], tuple[int, int]]:
    whole = np.array(sides[::-1]) * (rng.choice(settings.short_sides) / min(sides))
    least, most = sorted((settings.least, settings.most))
    window = np.minimum(rng.integers(least, most, 2, endpoint=True), whole)
    first = rng.uniform(0, whole - window)
    corners = first + _course(frames, rng)[:, None] * rng.uniform(0, whole - window - first)
    return (np.hstack([corners, corners + window]) / np.tile(whole, 2)).clip(0, 1), (int(window[1]), int(window[0]))
