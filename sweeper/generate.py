"""The `generate` command."""

import json
from dataclasses import dataclass
from pathlib import Path

from crisp.data.annotations import as_document, read_annotations
from crisp.data.bezier import Cutouts, films, photo_cutouts, shape_cutouts
from crisp.data.folders import with_frames
from crisp.data.frames import pictures_in
from crisp.data.videos import Video, Videos
from crisp.errors import InputError
from crisp.files import write_text


@dataclass(frozen=True)
class Films:
    kind: str
    videos: int
    length: int
    sides: list[int]
    cutouts: Path | None
    frames: Path | None
    classes: list[str]
    shapes: int
    backgrounds: Path | None
    seed: int


def generate(wanted: Films, out: Path) -> Path:
    """Returns the annotation file, whose frame names start from `out`."""
    sizes = 1 <= wanted.videos <= 100_000 and 3 <= wanted.length <= 1000 and 1 <= wanted.shapes <= 12
    if not (sizes and all(16 <= side <= 4096 for side in wanted.sides)):
        raise InputError(
            "generate needs 1 to 100,000 --videos, a --length of 3 to 1000, --sides of 16 to 4096 and 1 to 12 --shapes."
        )
    if (file := out / f"{wanted.kind}.json").exists() or (out / wanted.kind).exists():
        raise InputError(f"{out} already holds {wanted.kind}. Remove that, or give another --out.")
    backgrounds = pictures_in(wanted.backgrounds) if wanted.backgrounds else []
    if wanted.backgrounds and not backgrounds:
        raise InputError(f"{wanted.backgrounds} holds no pictures. Give a folder that does as --backgrounds.")
    (classes, cutouts), videos = _cutouts(wanted), list[Video]()
    made = films(wanted.videos, wanted.length, wanted.sides, wanted.kind == "swap", cutouts, backgrounds, wanted.seed)
    for number, (images, tracks) in enumerate(made, 1):
        names = [f"{wanted.kind}/{number:05d}/{frame:05d}.jpg" for frame in range(len(images))]
        (out / names[0]).parent.mkdir(parents=True)
        for name, image in zip(names, images, strict=True):
            image.save(out / name, quality=95, subsampling=0)
        videos.append(Video(number, images[0].height, images[0].width, names, tracks))
    write_text(file, json.dumps(as_document(Videos(dict(enumerate(classes, 1)), videos))))
    return file


def _cutouts(wanted: Films) -> tuple[list[str], Cutouts]:
    if not (wanted.cutouts or wanted.frames or wanted.classes):
        return shape_cutouts(wanted.shapes)
    if not (wanted.cutouts and wanted.frames):
        raise InputError("Cut-outs need both their COCO file as --cutouts, and its images as --frames.")
    stills = with_frames(read_annotations(wanted.cutouts), wanted.frames, wanted.cutouts, "Set --frames")
    return photo_cutouts(stills, [(own.partition("=")[0], own.rpartition("=")[2]) for own in wanted.classes])
