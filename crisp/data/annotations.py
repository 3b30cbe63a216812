"""Reading and writing YouTube-VIS annotation files."""

from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from crisp.data.masks import MaskError, read_track
from crisp.data.videos import Track, Video, Videos
from crisp.errors import InputError
from crisp.files import read_json

MAX_SIDE = 16384
T = TypeVar("T")


class _Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: int
    name: str = Field(min_length=1)


class _Video(BaseModel):
    id: int
    height: int = Field(gt=0, le=MAX_SIDE)
    width: int = Field(gt=0, le=MAX_SIDE)
    file_names: list[str] = Field(min_length=1)


class _Annotation(BaseModel):
    id: Any = None
    video_id: int
    category_id: int
    segmentations: list[Any]
    areas: list[float | None] | None = None
    iscrowd: bool | None = False


class _File(BaseModel):
    videos: list[_Video]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


def parse(path: Path, shape: type[T], layout: str) -> T:
    """A JSON file of the given shape, or one message that says where it differs."""
    try:
        return TypeAdapter(shape).validate_python(read_json(path))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"])) or "the top level"
        reason = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise InputError(f"{path} is not {layout}: at {place}, {reason.lower()}. Convert it to that layout.") from None


def read_annotations(path: Path) -> Videos:
    file = parse(path, _File, "a YouTube-VIS annotation file")
    for what, values in (
        ("video id", [video.id for video in file.videos]),
        ("class id", [category.id for category in file.categories]),
        ("class name", [category.name for category in file.categories]),
    ):
        if repeated := [value for value, times in Counter(values).items() if times > 1]:
            raise InputError(f"{path} uses the {what} {repeated[0]!r} twice. Make each one unique.")
    names = dict(sorted((category.id, category.name) for category in file.categories))
    videos = {v.id: Video(v.id, v.height, v.width, v.file_names, []) for v in sorted(file.videos, key=lambda v: v.id)}
    for number, entry in enumerate(file.annotations or []):
        place = f"{path}, video {entry.video_id}, track {number if entry.id is None else entry.id}"
        if entry.video_id not in videos:
            raise InputError(f"{place}: `videos` has no such video. Add the video or remove the track.")
        if entry.category_id not in names:
            raise InputError(f"{place}: `categories` has no id {entry.category_id}. Add the class or remove the track.")
        video = videos[entry.video_id]
        masks, measured = checked_track(entry.segmentations, video, place)
        areas = [float(area or 0) for area in entry.areas or measured.tolist()]
        video.tracks.append(Track(names[entry.category_id], masks, areas, bool(entry.iscrowd)))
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
