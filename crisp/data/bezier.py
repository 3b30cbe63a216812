"""VISAGE's track and swap videos: cut-outs on Bezier curves, which may exchange their curves in mid-video."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from crisp.data.frames import read_frame
from crisp.data.generated import blotches, shape_classes, shape_cutout, tracks_of
from crisp.data.masks import area_of
from crisp.data.videos import Track, Videos
from crisp.errors import InputError, suggest
from crisp.seeds import rng_of

Cutouts = Callable[[int, np.random.Generator], tuple[str, Image.Image]]
"""From a video's short side to a class and an RGBA picture that is no larger."""
LEAST_AREA = 32**2


def shape_cutouts(classes: int) -> tuple[list[str], Cutouts]:
    """The classes of `data.generate`, and their polygons."""
    looks = shape_classes(classes)

    def draw(side: int, rng: np.random.Generator) -> tuple[str, Image.Image]:
        name, hue, corners = looks[rng.integers(len(looks))]
        return name, shape_cutout(hue, corners, side, rng)

    return [name for name, _, _ in looks], draw


def photo_cutouts(stills: Videos, classes: Sequence[tuple[str, str]]) -> tuple[list[str], Cutouts]:
    """Unscaled objects of still images. Each pair of a class there and its name here is drawn equally often."""
    objects: dict[str, list[tuple[int, Track]]] = {name: [] for name in stills.categories.values()}
    for row, image in enumerate(stills.videos):
        for track in image.tracks:
            if not track.crowd and area_of(track.masks[0]) >= LEAST_AREA:
                objects[track.category].append((row, track))
    held = [name for name, own in objects.items() if own]
    if lacking := [name for name, _ in classes if name not in held]:
        raise InputError(
            f"The cut-outs hold no {lacking[0]} of {LEAST_AREA} pixels.{suggest(lacking[0], held) or ' Leave it out.'}"
        )
    pairs = list(classes) or [(name, name) for name in held]
    if not pairs:
        raise InputError(f"The cut-outs hold no object of {LEAST_AREA} pixels. Give a COCO file with masks.")

    def draw(side: int, rng: np.random.Generator) -> tuple[str, Image.Image]:
        theirs, ours = pairs[rng.integers(len(pairs))]
        row, track = objects[theirs][rng.integers(len(objects[theirs]))]
        mask = Image.fromarray(stills.videos[row].mask(track, 0) * np.uint8(255))
        picture = stills.videos[row].image(0).resize(mask.size)
        picture.putalpha(mask)
        picture = picture.crop(mask.getbbox())
        picture.thumbnail((side, side))
        return ours, picture

    return list(dict.fromkeys(ours for _, ours in pairs)), draw


def films(
    count: int, frames: int, sides: Sequence[int], swap: bool, cutouts: Cutouts, backgrounds: Sequence[Path], seed: int
) -> Iterator[tuple[list[Image.Image], list[Track]]]:
    """With the same seed, a swap video is its track video until the swap."""
    for number in range(count):
        rng = rng_of("bezier", seed, number)
        size = rng.choice(sides, 2)
        if backgrounds:
            background = ImageOps.fit(read_frame(backgrounds[int(rng.integers(len(backgrounds)))]), tuple(size))
        else:
            background = blotches(tuple(size), rng)
        objects = [cutouts(int(size.min()), rng) for _ in range(rng.integers(2, 4))]
        margin = int(0.2 * size.min())
        canvas, largest = size + 2 * margin, np.max([picture.size for _, picture in objects], 0)
        points = rng.uniform(0, [canvas - largest, canvas, canvas - largest], (len(objects), 3, 2))
        t = np.arange(1, frames + 1)[:, None] / frames
        corners = (np.hstack([(1 - t) ** 2, 2 * t * (1 - t), t**2]) @ points).astype(int) - margin
        if swap:
            start, order = rng.integers(1, frames - 1), np.arange(len(objects))
            while (order == np.arange(len(objects))).all():
                order = rng.permutation(len(objects))
            corners[:, start:] = corners[order, start:]
        images = [background.copy() for _ in range(frames)]
        owners = [Image.new("L", background.size) for _ in range(frames)]
        for index, (_, picture) in reversed(list(enumerate(objects))):  # Earlier objects hide later ones.
            mask = picture.getchannel("A").point(lambda alpha: 255 * (alpha > 127))
            for image, owner, corner in zip(images, owners, corners[index].tolist(), strict=True):
                image.paste(picture, tuple(corner), mask)
                owner.paste(index + 1, tuple(corner), mask)
        yield images, tracks_of([name for name, _ in objects], owners)
