"""Reading annotation files, and writing YouTube-VIS ones."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from crisp.data.layouts import ByImage, ByTrack, Category
from crisp.data.masks import MaskError, read_track
from crisp.data.videos import Track, Video, Videos
from crisp.errors import InputError
from crisp.files import read_json, uncollected

T = TypeVar("T")
Categories = Path | list[str] | None
"""What stands in for a file's missing `categories`: a JSON file, or the names of the ids from 1 on."""


def parse(path: Path, shape: type[T], layout: str, content: Any) -> T:
    """A JSON file's content in the given shape, or one message that says where it differs."""
    try:
        return TypeAdapter(shape).validate_python(content)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"])) or "the top level"
        reason = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise InputError(f"{path} is not {layout}: at {place}, {reason.lower()}. Convert it to that layout.") from None


def read_categories(source: Path | list[str]) -> list[Category]:
    """From a list of ids and names, or from any annotation file that has them."""
    if isinstance(source, list):
        return [Category(id=number, name=name) for number, name in enumerate(source, 1)]
    content = read_json(source)
    listed = content.get("categories") if isinstance(content, dict) else content
    return parse(source, list[Category], "a list of classes, each with `id` and `name`", listed)


def _read_layout(path: Path) -> ByTrack:
    content = read_json(path)
    match content:
        case {"videos": [{"file_names": _}, *_]}:
            pass
        case {"images": _}:
            return parse(path, ByImage, "a COCO, CocoVID or CVAT annotation file", content).by_track(path)
    return parse(path, ByTrack, "a YouTube-VIS annotation file", content)


@uncollected()
def read_annotations(
    path: Path, fallback: Categories = None, remedy: str = "Give them as data.categories", labels: bool = True
) -> Videos:
    file = _read_layout(path)
    categories, entries = file.categories or read_categories(fallback or []), (labels and file.annotations) or []
    if entries and not any(any(entry.segmentations or ()) for entry in entries):
        raise InputError(
            f"{path} has boxes only: none of its {len(entries)} objects has a mask. Give a file with masks."
        )
    if entries and not categories:
        raise InputError(f"{path} has no `categories`. {remedy}: a JSON file of ids and names.")
    for what, values in (
        ("video id", [video.id for video in file.videos]),
        ("class id", [category.id for category in categories]),
        ("class name", [category.name for category in categories]),
    ):
        if repeated := [value for value, times in Counter(values).items() if times > 1]:
            raise InputError(f"{path} uses the {what} {repeated[0]!r} twice. Make each one unique.")
    names = dict(sorted((category.id, category.name) for category in categories))
    videos = {
        own.id: Video(own.id, own.height, own.width, [name.replace("\\", "/") for name in own.file_names], [])
        for own in sorted(file.videos, key=lambda own: own.id)
    }
    for number, entry in enumerate(entries):
        place = f"{path}, video {entry.video_id}, track {number if entry.id is None else entry.id}"
        if entry.video_id not in videos:
            raise InputError(f"{place}: `videos` has no such video. Add the video or remove the track.")
        if entry.category_id not in names:
            raise InputError(f"{place}: `categories` has no id {entry.category_id}. Add the class or remove the track.")
        video = videos[entry.video_id]
        masks, measured = checked_track(entry.segmentations or [], video, place)
        areas = [float(area) if area and math.isfinite(area) else 0.0 for area in entry.areas or measured.tolist()]
        video.tracks.append(Track(names[entry.category_id], masks, areas, bool(entry.iscrowd)))
        entry.segmentations = None  # Uncompressed runs take many times the memory of compressed ones.
    return Videos(names, list(videos.values()))


def checked_track(segmentations: list[Any], video: Video, place: str) -> Any:
    """`read_track` for a track of `video`, with mistakes reported at `place`."""
    if len(segmentations) != len(video.file_names):
        raise InputError(
            f"{place}: it has {len(segmentations)} masks, and the video {len(video.file_names)} frames. "
            "Give one entry per frame, with null where the object is absent."
        )
    try:
        return read_track(segmentations, video.height, video.width)
    except MaskError as error:
        raise InputError(f"{place}, {error}. Correct or remove that mask.") from None


def as_document(videos: Videos) -> dict[str, Any]:
    """What `read_annotations` would read back as these videos."""
    ids = {name: number for number, name in videos.categories.items()}
    tracks = [(video, track) for video in videos.videos for track in video.tracks]
    return {
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "videos": [
            {"id": v.id, "height": v.height, "width": v.width, "length": len(v.file_names), "file_names": v.file_names}
            for v in videos.videos
        ],
        "annotations": [
            {
                "id": number,
                "video_id": video.id,
                "category_id": ids[track.category],
                "iscrowd": int(track.crowd),
                "height": video.height,
                "width": video.width,
                "segmentations": track.masks,
                "areas": [area or None for area in track.areas],
            }
            for number, (video, track) in enumerate(tracks, 1)
        ],
    }
