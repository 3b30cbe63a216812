"""Finding the frames of annotated videos in their folder, and checking that they are the right ones."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from crisp.data.frames import is_readable, shown_size
from crisp.data.videos import Videos
from crisp.errors import InputError


def with_frames(videos: Videos, folder: Path, source: Path, remedy: str) -> Videos:
    names = [name for video in videos.videos for name in video.file_names]
    if missing := [name for name in names if not os.path.isfile(os.path.join(folder, name))]:  # noqa: PTH113, PTH118
        raise InputError(
            f"{len(missing)} of the {len(names)} frames of {source} are missing; the first is {missing[0]}, looked for "
            f"in {folder}. {remedy} to the folder that the frame names start from."
        )
    return videos.only(replace(video, frames=folder) for video in videos.videos)


def check_readable(parts: Iterable[Videos]) -> None:
    videos = [(own.frames, own) for part in parts for own in part.videos if isinstance(own.frames, Path)]
    frames = list(dict.fromkeys((folder, name) for folder, video in videos for name in video.file_names))
    if broken := [own for own in frames if not is_readable(os.path.join(*own))]:  # noqa: PTH118
        raise InputError(
            f"{len(broken)} of the {len(frames)} frames cannot be read; the first is {broken[0][1]}, "
            f"in {broken[0][0]}. Copy or extract them again."
        )
    for folder, video in videos:
        height, width = shown_size(folder / video.file_names[0])
        # Frames that were only scaled still fit their masks.
        if abs(height * video.width - width * video.height) > 0.02 * height * video.width + video.height + video.width:
            raise InputError(
                f"The frame {folder / video.file_names[0]} is {width} wide and {height} high, but its video {video.id} "
                f"is labelled as {video.width} by {video.height}. Give the frames that were labelled."
            )
