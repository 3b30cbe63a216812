"""The layouts of annotation files. Those with one entry per image are turned into YouTube-VIS's."""

from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from crisp.data.names import ClassName
from crisp.errors import InputError

MAX_SIDE = 16384
MAX_MASKS = 200_000_000
Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]


class Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: int
    name: ClassName


class VideoEntry(BaseModel):
    id: int
    height: Side
    width: Side
    file_names: list[str] = Field(min_length=1)


class TrackEntry(BaseModel):
    id: Any = None
    video_id: int
    category_id: int
    segmentations: list[Any] | None = None
    areas: list[float | None] | None = None
    iscrowd: bool | None = False


class ByTrack(BaseModel):
    """YouTube-VIS and OVIS."""

    videos: list[VideoEntry]
    categories: list[Category] | None = None
    annotations: list[TrackEntry] | None = None


class _Image(BaseModel):
    id: int
    file_name: str
    height: Side
    width: Side
    video_id: int | None = None
    frame_id: int | None = None


class _Attributes(BaseModel):
    track_id: int | None = None
    is_crowd: bool = False


class _Object(BaseModel):
    id: Any = None
    image_id: int
    category_id: int
    segmentation: Any = None
    iscrowd: bool | None = False
    instance_id: int | None = None
    attributes: _Attributes | None = None

    @property
    def track(self) -> int | None:
        return self.attributes.track_id if self.instance_id is None and self.attributes else self.instance_id

    @property
    def crowd(self) -> bool:
        """CVAT, which writes `attributes`, sets `iscrowd` on every painted mask."""
        return self.attributes.is_crowd if self.attributes else bool(self.iscrowd)


class ByImage(BaseModel):
    """CocoVID, CVAT's COCO export, and COCO's still images."""

    images: list[_Image]
    categories: list[Category] | None = None
    annotations: list[_Object] | None = None

    def by_track(self, path: Path) -> ByTrack:
        videos = self._videos()
        place = {image.id: (video, frame) for video, own in videos.items() for frame, image in enumerate(own)}
        if len(place) < len(self.images):
            raise InputError(f"{path} uses an image id twice. Make each one unique.")
        tracks: dict[tuple[Any, ...], TrackEntry] = {}
        masks = 0
        for number, entry in enumerate(self.annotations or []):
            name = number if entry.id is None else entry.id
            if entry.image_id not in place:
                raise InputError(
                    f"{path}, annotation {name}: `images` has no id {entry.image_id}. Add it, or remove this."
                )
            video, frame = place[entry.image_id]
            key = (video, entry.category_id, entry.track, number if entry.track is None else None)
            if key not in tracks:
                if (masks := masks + len(videos[video])) > MAX_MASKS:
                    raise InputError(f"{path} has over {MAX_MASKS:,} tracks times frames. Cut its videos shorter.")
                tracks[key] = TrackEntry(
                    id=name if entry.track is None else entry.track,
                    video_id=video,
                    category_id=entry.category_id,
                    segmentations=[None] * len(videos[video]),
                    iscrowd=entry.crowd,
                )
            own = tracks[key].segmentations
            assert own
            if own[frame]:
                raise InputError(f"{path}, video {video}, track {entry.track}, frame {frame}: two masks. Merge them.")
            own[frame] = entry.segmentation or None
        entries = [
            VideoEntry(
                id=video, height=own[0].height, width=own[0].width, file_names=[image.file_name for image in own]
            )
            for video, own in videos.items()
        ]
        return ByTrack(videos=entries, categories=self.categories, annotations=list(tracks.values()))

    def _videos(self) -> dict[int, list[_Image]]:
        """Images go by their `video_id`; or, where there are tracks, by their folder; or else each alone."""
        tracked = any(entry.attributes and entry.track is not None for entry in self.annotations or [])
        named = all(image.video_id is not None for image in self.images)
        videos: dict[int, list[_Image]] = defaultdict(list)
        folders: dict[Any, int] = {}
        for image in sorted(self.images, key=lambda own: (own.frame_id or 0, own.id)):
            if named and image.video_id is not None:
                videos[image.video_id].append(image)
            elif tracked:
                source = PurePosixPath(image.file_name.replace("\\", "/")).parent, image.height, image.width
                videos[folders.setdefault(source, len(folders) + 1)].append(image)
            else:
                videos[image.id].append(image)
        return videos
