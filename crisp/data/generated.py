"""Generated videos of moving, turning polygons: the demo's data, and what small models pretrain on."""

import colorsys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from crisp.data.masks import encode
from crisp.data.videos import Track, Video, Videos
from crisp.seeds import rng_of
from crisp.settings import Generate

# Ordered so that the classes of any first step lie all around the colour wheel.
_HUES = {
    "red": 0,
    "cyan": 180,
    "lime": 90,
    "violet": 270,
    "amber": 45,
    "blue": 225,
    "green": 135,
    "pink": 315,
    "yellow": 67,
    "azure": 202,
    "orange": 22,
    "magenta": 292,
}
_SHAPES = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6}
_SECTORS = 9
_RADII = (0.17, 0.26)

Look = Callable[[np.random.Generator], tuple[str, float, int]]
"""Draws an object's class, its hue in degrees and its number of corners."""


def shape_classes(count: int) -> list[tuple[str, int, int]]:
    """Each class is one colour and one shape: its name, hue and corners."""
    pairs = zip(_HUES.items(), list(_SHAPES.items()) * 3, strict=True)
    return [(f"{colour}_{shape}", hue, corners) for (colour, hue), (shape, corners) in pairs][:count]


def generated_videos(settings: Generate) -> Videos:
    classes = shape_classes(settings.classes)

    def look(rng: np.random.Generator) -> tuple[str, float, int]:
        name, hue, corners = classes[rng.integers(len(classes))]
        return name, hue + rng.uniform(-4, 4), corners

    return _generate([name for name, _, _ in classes], look, settings)


def pretraining_videos(videos: int, size: int, seed: int) -> Videos:
    """Polygons of every hue and shape, whose classes are ninths of the colour wheel."""

    def look(rng: np.random.Generator) -> tuple[str, float, int]:
        hue = rng.uniform(0, 360)
        return f"hues_{int(hue * _SECTORS / 360)}", hue, int(rng.integers(3, 9))

    names = [f"hues_{sector}" for sector in range(_SECTORS)]
    return _generate(names, look, Generate(videos=videos, frames=2, size=size, seed=seed))


def _generate(names: list[str], look: Look, settings: Generate) -> Videos:
    videos = []
    for number in range(1, settings.videos + 1):
        images, tracks = _film(look, settings.frames, settings.size, rng_of("video", names, settings.seed, number))
        files = [f"{number:05d}/{frame:05d}.png" for frame in range(settings.frames)]
        videos.append(Video(number, settings.size, settings.size, files, tracks, dict(zip(files, images, strict=True))))
    return Videos(dict(enumerate(names, 1)), videos)


def blotches(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    coarse = rng.integers(20, 110, (4, 4, 1)) + rng.integers(0, 25, (4, 4, 3))
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)


def shape_cutout(hue: float, corners: int, side: int, rng: np.random.Generator) -> Image.Image:
    """A polygon on a clear ground, of the size that it has in frames with this short side."""
    colour, radius = _colour(hue + rng.uniform(-4, 4), rng), side * rng.uniform(*_RADII)
    picture = Image.new("RGBA", (int(2 * radius) + 1,) * 2)
    ImageDraw.Draw(picture).polygon(_outline(np.full(2, radius), radius, rng.uniform(0, 7), corners), fill=colour)
    return picture


def tracks_of(classes: list[str], owners: list[Image.Image]) -> list[Track]:
    """From pictures in which each pixel holds the number of its object, counted from 1."""
    seen, tracks = np.array(owners), []
    for number, name in enumerate(classes, 1):
        if (masks := seen == number).any():
            rles = [encode(mask) if mask.any() else None for mask in masks]
            tracks.append(Track(name, rles, masks.sum((1, 2)).astype(float).tolist()))
    return tracks


def _colour(hue: float, rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(
        int(255 * own) for own in colorsys.hsv_to_rgb(hue / 360 % 1, rng.uniform(0.75, 1), rng.uniform(0.8, 1))
    )


def _outline(centre: NDArray[np.float64], radius: float, turn: float, corners: int) -> list[float]:
    angles = turn + np.arange(corners) * (2 * np.pi / corners)
    return (centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).ravel().tolist()


def _film(look: Look, frames: int, size: int, rng: np.random.Generator) -> tuple[list[Image.Image], list[Track]]:
    background = blotches((size, size), rng)
    images = [background.copy() for _ in range(frames)]
    owners = [Image.new("L", (size, size)) for _ in range(frames)]
    looks = [look(rng) for _ in range(rng.integers(1, 4))]
    quarters = rng.permutation(4)
    for index, (_, hue, corners) in enumerate(looks):
        colour, radius = _colour(hue, rng), size * rng.uniform(*_RADII)
        home = size * (0.28 + 0.44 * np.array(divmod(quarters[index], 2)) + rng.uniform(-0.08, 0.08, 2))
        phase, pace = rng.uniform(0, 7, 2), rng.uniform(0.2, 0.5, 2)
        turn, spin = rng.uniform(0, 7), rng.uniform(-0.2, 0.2)
        for frame, (image, owner) in enumerate(zip(images, owners, strict=True)):
            outline = _outline(home + 0.08 * size * np.sin(phase + pace * frame), radius, turn + spin * frame, corners)
            ImageDraw.Draw(image).polygon(outline, fill=colour)
            ImageDraw.Draw(owner).polygon(outline, fill=index + 1)
    return images, tracks_of([name for name, _, _ in looks], owners)
