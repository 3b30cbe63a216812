"""Videos with their tracks, as the rest of the program sees them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crisp.data.frames import read_frame
from crisp.data.masks import Rle, decode
from crisp.seeds import digest


@dataclass(frozen=True)
class Track:
    category: str
    masks: list[Rle | None]
    """One per frame; None where the object is absent."""
    areas: list[float]
    """As the file states them, since the size ranges of AP read those."""
    crowd: bool = False


@dataclass(frozen=True)
class Video:
    id: int
    height: int
    width: int
    file_names: list[str]
    tracks: list[Track]
    frames: Path | Mapping[str, Image.Image] = field(default_factory=dict, compare=False, repr=False)
    """The folder that its file names start from, or the generated frames themselves."""

    def image(self, frame: int) -> Image.Image:
        if not isinstance(self.frames, Path):
            return self.frames[self.file_names[frame]]
        return read_frame(self.frames / self.file_names[frame])

    @cached_property
    def classes(self) -> frozenset[str]:
        """The classes that this video can teach."""
        return frozenset(track.category for track in self.tracks if not track.crowd and any(track.masks))

    def mask(self, track: Track, frame: int) -> NDArray[np.uint8]:
        rle = track.masks[frame]
        return decode(rle) if rle else np.zeros((self.height, self.width), np.uint8)


@dataclass(frozen=True)
class Videos:
    categories: dict[int, str]
    """From the file's ids to names, by rising id."""
    videos: list[Video]
    """By rising id."""

    def only(self, videos: Iterable[Video]) -> "Videos":
        return replace(self, videos=sorted(videos, key=lambda video: video.id))

    @property
    def most_tracks(self) -> int:
        return max((len(video.tracks) for video in self.videos), default=0)

    @cached_property
    def digest(self) -> str:
        """Of the contents, whatever the file's formatting, its class ids or the frames' folder.

        Frames count by their length in bytes, which tells other pictures apart without reading gigabytes.
        """
        return digest([digest(_contents(video)) for video in self.videos])


def _contents(video: Video) -> list[Any]:
    folder = video.frames
    sizes = [(folder / name).stat().st_size for name in video.file_names] if isinstance(folder, Path) else []
    tracks = [[t.category, t.crowd, t.areas, [mask and mask["counts"] for mask in t.masks]] for t in video.tracks]
    return [video.file_names, video.height, video.width, sizes, tracks]
