"""Predicted tracks drawn over a frame."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from crisp.data.masks import decode
from crisp.data.videos import Video
from crisp.evaluation.prediction import Prediction

LEAST_SCORE = 0.3
LEAST_SIDE = 256
"""Smaller frames are enlarged, so that the labels can be read."""


def drawn_size(video: Video) -> tuple[int, int]:
    factor = max(1, LEAST_SIDE // min(video.height, video.width))
    return video.height * factor, video.width * factor


def draw_tracks(video: Video, frame: int, predictions: Sequence[Prediction]) -> Image.Image:
    """Each track keeps its colour. The best is always shown, and the others from a score of `LEAST_SCORE`."""
    size = drawn_size(video)[::-1]
    image, labels = video.image(frame).resize(size), []
    shown = [own for place, own in enumerate(predictions) if place == 0 or own.score >= LEAST_SCORE]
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
