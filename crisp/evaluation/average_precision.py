"""Video AP and AR by the rules of the YouTube-VIS evaluator, from scores, labels, areas and overlaps alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crisp.data.masks import mean_area
from crisp.data.videos import Videos

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0, 1, 101)
AREA_RANGES = np.array([[0, 1e10], [0, 128**2], [128**2, 256**2], [256**2, 1e10]])
LIMITS = (1, 10, 100)
_SIZES = ("small", "medium", "large")


@dataclass(frozen=True)
class Truth:
    """The N true tracks of all videos, by rising video id and then in file order."""

    classes: list[str]
    labels: Integers
    """[N] indices into `classes`, or -1 for another class."""
    crowds: NDArray[np.bool_]
    ignored: NDArray[np.bool_]
    """[area ranges, N]"""
    starts: Integers
    """[V+1]: where each video's tracks begin."""

    @classmethod
    def of(cls, videos: Videos, classes: Sequence[str]) -> "Truth":
        label = {name: index for index, name in enumerate(classes)}
        tracks = [track for video in videos.videos for track in video.tracks]
        crowds = np.array([track.crowd for track in tracks], bool)
        ignored = crowds | _outside(np.array([mean_area(np.array(track.areas)) for track in tracks]))
        labels = np.array([label.get(track.category, -1) for track in tracks], np.int64)
        return cls(list(classes), labels, crowds, ignored, np.cumsum([0] + [len(v.tracks) for v in videos.videos]))


@dataclass(frozen=True)
class Detections:
    """P predicted tracks. Equal scores rank in this order within a video."""

    videos: Integers
    """[P] positions among the videos of the truth."""
    labels: Integers
    scores: Floats
    areas: Floats
    overlaps: Floats
    """[P, most tracks]: the IoU with each true track of the same video, and 0 beyond them."""


@dataclass(frozen=True)
class Curves:
    """Fractions, which are NaN for a class without a counted track in the range."""

    precision: Floats
    """[K, area ranges, thresholds], averaged over the recall points."""
    recall: Floats
    """[K, area ranges, limits, thresholds]"""

    def summary(self, classes: slice = slice(None)) -> dict[str, float | None]:
        """The twelve metrics over the chosen classes, in points."""
        precision, recall = self.precision[classes], self.recall[classes]
        parts = {"map": precision[:, 0], "ap50": precision[:, 0, 0], "ap75": precision[:, 0, 5]}
        parts |= {f"ap_{size}": precision[:, index] for index, size in enumerate(_SIZES, 1)}
        parts |= {f"ar{limit}": recall[:, 0, index] for index, limit in enumerate(LIMITS)}
        parts |= {f"ar_{size}": recall[:, index, -1] for index, size in enumerate(_SIZES, 1)}
        return {name: _points(values) for name, values in parts.items()}

    def per_class(self) -> list[float | None]:
        return [_points(values) for values in self.precision[:, 0]]


def evaluate(truth: Truth, detections: Detections) -> Curves:
    order = np.lexsort((-detections.scores, detections.videos, detections.labels))
    groups = detections.labels[order] * len(truth.starts) + detections.videos[order]
    ranks = np.arange(len(order)) - np.searchsorted(groups, groups)
    order, ranks = order[ranks < LIMITS[-1]], ranks[ranks < LIMITS[-1]]
    hits, skipped = _match(truth, detections, order)
    shape = (len(truth.classes), len(AREA_RANGES))
    curves = Curves(np.full((*shape, len(THRESHOLDS)), np.nan), np.full((*shape, len(LIMITS), len(THRESHOLDS)), np.nan))
    labels, scores = detections.labels[order], detections.scores[order]
    for label in range(len(truth.classes)):
        own = np.flatnonzero(labels == label)
        own = own[np.argsort(-scores[own], kind="stable")]
        for area, counted in enumerate((~truth.ignored[:, truth.labels == label]).sum(1)):
            if counted:
                right, neither = hits[own, area], skipped[own, area]
                curves.precision[label, area] = _average_precision(right, ~right & ~neither, counted)
                curves.recall[label, area] = [right[ranks[own] < limit].sum(0) / counted for limit in LIMITS]
    return curves


def _match(truth: Truth, detections: Detections, order: Integers) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For the detections in `order`, each [P, area ranges, thresholds]: which are hits, and which do not count."""
    shape = (len(AREA_RANGES), len(THRESHOLDS))
    hits = np.zeros((len(order), *shape), bool)
    skipped = np.repeat(_outside(detections.areas[order]).T[:, :, None], len(THRESHOLDS), 2)
    taken = np.zeros((len(truth.labels), *shape), bool)
    overlaps = detections.overlaps[order]
    tracks = np.minimum(
        truth.starts[detections.videos[order], None] + np.arange(overlaps.shape[1]), len(truth.labels) - 1
    )
    near = (overlaps >= THRESHOLDS[0]) & (truth.labels[tracks] == detections.labels[order, None])
    for row in np.flatnonzero(near.any(1)):
        # Reversed, because the last track wins among equals.
        candidates, ious = tracks[row, near[row]][::-1], overlaps[row, near[row]][::-1, None, None]
        free = (ious >= THRESHOLDS) & (~taken[candidates] | truth.crowds[candidates, None, None])
        counted = free & ~truth.ignored.T[candidates, :, None]
        hits[row], matched = counted.any(0), free.any(0)
        best = np.where(np.where(hits[row], counted, free), ious, -1).argmax(0)
        taken[candidates[best[matched]], *np.nonzero(matched)] = True
        skipped[row] = np.where(matched, ~hits[row], skipped[row])
    return hits, skipped


def _average_precision(right: NDArray[np.bool_], wrong: NDArray[np.bool_], counted: int) -> Floats:
    """[thresholds], from detections [P, thresholds] by falling score."""
    found, missed = right.cumsum(0), wrong.cumsum(0)
    precision = np.zeros((len(found) + 1, len(THRESHOLDS)))
    precision[:-1] = np.maximum.accumulate((found / np.maximum(found + missed, 1))[::-1])[::-1]
    firsts = np.stack([np.searchsorted(recall, RECALL_POINTS) for recall in (found / counted).T], 1)
    return np.asarray(np.take_along_axis(precision, firsts, 0).mean(0))


def _outside(areas: Floats) -> NDArray[np.bool_]:
    return (areas < AREA_RANGES[:, :1]) | (areas > AREA_RANGES[:, 1:])


def _points(fractions: Floats) -> float | None:
    defined = fractions[~np.isnan(fractions)]
    return 100 * float(defined.mean()) if defined.size else None
