"""Predicted tracks drawn over a frame."""

import colorsys
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from crisp.data.masks import area_of, decode
from crisp.data.videos import Video
from crisp.evaluation.prediction import Prediction

LEAST_SCORE = 0.3
LEAST_SIDE = 256
"""Smaller frames are enlarged, so that the labels can be read."""


def drawn_size(video: Video) -> tuple[int, int]:
    factor = max(1, LEAST_SIDE // min(video.height, video.width))
    return video.height * factor, video.width * factor


def drawn_frames(video: Video, predictions: Sequence[Prediction]) -> Iterator[Image.Image]:
    """The best track is always shown; the others from a score of `LEAST_SCORE`, unless a better one covers them."""
    shown: list[Prediction] = []
    for own in predictions:
        if not shown or (own.score >= LEAST_SCORE and all(_covered(own, other) < 0.5 for other in shown)):
            shown.append(own)
    return (_draw(video, frame, shown) for frame in range(len(video.file_names)))


def _covered(track: Prediction, other: Prediction) -> float:
    shared = sum(area_of(coco.merge(list(pair), True)) for pair in zip(track.masks, other.masks, strict=True))
    return shared / max(1, sum(map(area_of, track.masks)))


def _draw(video: Video, frame: int, shown: Sequence[Prediction]) -> Image.Image:
    """Each track keeps its colour."""
    size = drawn_size(video)[::-1]
    image, labels = video.image(frame).resize(size), []
    for place, prediction in reversed(list(enumerate(shown))):
        colour = tuple(int(255 * channel) for channel in colorsys.hsv_to_rgb((0.15 + 0.618 * place) % 1, 0.7, 1))
        mask = Image.fromarray(np.ascontiguousarray(decode(prediction.masks[frame])) * 140).resize(
            size, Image.Resampling.NEAREST
        )
        if box := mask.getbbox():
            image.paste(colour, mask=mask)
            labels.append((box[:2], f"{prediction.category} {prediction.score:.2f}", colour))
    for corner, text, colour in labels:
        ImageDraw.Draw(image).text(
            corner, text, colour, font_size=max(12, size[1] // 36), stroke_width=2, stroke_fill="black"
        )
    return image
