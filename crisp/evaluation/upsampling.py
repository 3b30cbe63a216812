"""Mask logits at a video's own size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from crisp.compute import full
from crisp.data.sizes import padded_size, scaled_size
from crisp.settings import Config

# Elements of the largest temporary. On a CPU it should stay near the cache.
_ELEMENTS_AT_ONCE = {"cpu": 2**20, "cuda": 2**28}


@dataclass(frozen=True)
class Geometry:
    """A video's (height, width) as the network reads it, as padded, and as it really is."""

    scaled: tuple[int, int]
    padded: tuple[int, int]
    original: tuple[int, int]

    @classmethod
    def of(cls, height: int, width: int, config: Config) -> "Geometry":
        scaled = scaled_size((height, width), config.clips.test_short_side, config.clips.max_long_side)
        return cls(scaled, padded_size([scaled], config.model.size_divisor), (height, width))


def full_logits(embeddings: Tensor, plane: Tensor, geometry: Geometry) -> Iterator[tuple[Tensor, Tensor]]:
    """The masks of embeddings [n, M] in one frame's mask features [h, w, M], a few at a time.

    They are resized to the padded size, cropped, and resized to the video's. Yields their rows, and logits [., H, W].
    Masks without a positive logit are left out: they stay empty.
    """
    logits = (embeddings.to(plane.dtype) @ plane.flatten(0, 1).T).unflatten(1, plane.shape[:2])
    rows = (logits.flatten(1).amax(1) > 0).nonzero()[:, 0]
    down, across = zip(logits.shape[1:], geometry.padded, geometry.scaled, geometry.original, strict=True)
    at_once = max(1, _ELEMENTS_AT_ONCE[logits.device.type] // (geometry.original[0] * geometry.original[1]))
    for some in rows.split(at_once) if len(rows) else ():
        yield some, _stretch(_stretch(full(logits[some]).mT, across).mT, down)


def _stretch(maps: Tensor, lengths: tuple[int, ...]) -> Tensor:
    """Both resizes and the crop along the middle axis of [n, length, .], as one weighted sum of four rows each."""
    taps, weights = _taps(lengths, len(maps), maps.device, maps.dtype)
    table = maps.contiguous().flatten(0, 1)
    return F.embedding_bag(taps, table, mode="sum", per_sample_weights=weights).unflatten(0, (len(maps), -1))


@lru_cache(maxsize=64)
def _taps(lengths: tuple[int, ...], maps: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    source, padded, scaled, original = lengths
    matrix = F.interpolate(torch.eye(source, dtype=torch.float64)[None], padded, mode="linear")
    weights, taps = F.interpolate(matrix[..., :scaled], original, mode="linear")[0].T.topk(min(4, source))
    every = taps + source * torch.arange(maps)[:, None, None]
    return every.flatten(0, 1).to(device), weights.repeat(maps, 1).to(device, dtype)
