"""Videos to predict on, as people have them: a video file, a folder of frames or a YouTube-VIS file."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from crisp.data.annotations import read_annotations
from crisp.data.folders import with_frames
from crisp.data.frames import pictures_in, read_frame
from crisp.data.videos import Video, Videos
from crisp.errors import InputError

FRAMES_PER_SECOND = Fraction(6)
"""Of YouTube-VIS's labelled frames, for footage that states no rate."""


def read_footage(source: Path, frames: Path | None, scratch: Path) -> tuple[Videos, Fraction]:
    """The videos and their frame rate. A video file is decoded into `scratch`, so that its length costs no memory."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a video, a folder of frames or a YouTube-VIS file.")
    if source.suffix.lower() == ".json":
        if frames is None:
            raise InputError(f"{source} lists frames by name. Give the folder that those start from as --frames.")
        return with_frames(read_annotations(source, labels=False), frames, source, "Set --frames"), FRAMES_PER_SECOND
    rate = FRAMES_PER_SECOND if source.is_dir() else _decode(source, scratch)
    return Videos({}, [_video_of(source if source.is_dir() else scratch, source)]), rate


def _video_of(folder: Path, source: Path) -> Video:
    if not (names := [path.name for path in pictures_in(folder)]):
        raise InputError(f"{source} holds no frames. Give a folder with the pictures of one video, or a video file.")
    first = read_frame(folder / names[0])
    return Video(1, first.height, first.width, names, [], folder)


def _decode(source: Path, folder: Path) -> Fraction:
    try:
        # As an open file, and with no protocol allowed, a playlist cannot make FFmpeg read anything else.
        with source.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            for number, frame in enumerate(container.decode(video=0)):
                frame.to_image().rotate(frame.rotation, expand=True).save(folder / f"{number}.png", compress_level=1)
            rate = container.streams.video[0].average_rate or FRAMES_PER_SECOND
            return Fraction(rate.numerator, rate.denominator)
    except (av.FFmpegError, IndexError) as error:
        raise InputError(f"Cannot read {source} as a video ({error}). Convert it to MP4, or give its frames.") from None


def write_video(path: Path, images: Iterable[Image.Image], size: tuple[int, int], rate: Fraction) -> None:
    """An MP4 file. `size` is (height, width), which H.264 needs rounded up to even numbers."""
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=rate.limit_denominator(1001))
        stream.codec_context.height, stream.codec_context.width = (side + side % 2 for side in size)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
