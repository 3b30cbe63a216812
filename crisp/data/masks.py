"""Masks in COCO's forms, checked before pycocotools sees them: it trusts run lengths, and hangs on wrong ones."""

import warnings
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

Rle = dict[str, Any]
"""`size` is [height, width] and `counts` the compressed runs, as text."""
_MOST_DIGITS = 6
"""Of a number in a compressed code, which allows runs of 500 million pixels. pycocotools misreads longer ones."""


class MaskError(ValueError):
    def __init__(self, frame: int, cause: str) -> None:
        super().__init__(f"frame {frame}: {cause}")


def encode(mask: NDArray[Any]) -> Rle:
    return _as_text(coco.encode(np.asfortranarray(mask, dtype=np.uint8)))


def decode(rle: Rle) -> NDArray[np.uint8]:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools predates NumPy 2.
        return coco.decode(rle)


def area_of(rle: Rle | None) -> int:
    return int(coco.area(rle)) if rle else 0


def read_track(segmentations: Sequence[Any], height: int, width: int) -> tuple[list[Rle | None], NDArray[np.int64]]:
    """A track's masks, given as polygons, either RLE form or null, and their areas. An empty mask becomes None."""
    masks = [_compress(entry, frame, height, width) if entry else None for frame, entry in enumerate(segmentations)]
    areas = np.zeros(len(masks), np.int64)
    if present := {frame: mask["counts"] for frame, mask in enumerate(masks) if mask}:
        totals, areas[list(present)] = _measure(list(present.values()))
        for frame, total in zip(present, totals.tolist(), strict=True):
            if total != height * width:
                raise MaskError(frame, f"the mask's runs do not add up to {height} x {width} pixels")
    return [mask if area else None for mask, area in zip(masks, areas.tolist(), strict=True)], areas


def mean_area(areas: NDArray[Any]) -> NDArray[np.float64]:
    """A track's area for the size ranges: the mean over the last axis, leaving out the frames where it is 0."""
    return np.asarray(areas.sum(-1) / np.maximum((areas > 0).sum(-1), 1))


def _as_text(rle: Any) -> Rle:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def _compress(entry: Any, frame: int, height: int, width: int) -> Rle | None:
    try:
        if isinstance(entry, list):
            polygons = [np.asarray(polygon, float) for polygon in entry if len(polygon) >= 6]
            if any(p.ndim != 1 or not (np.abs(p) <= 10 * max(height, width)).all() for p in polygons):
                raise MaskError(frame, "a polygon is not a flat list of x and y near the frame")
            return (
                _as_text(coco.merge(coco.frPyObjects(list(map(list, polygons)), height, width))) if polygons else None
            )
        if entry["size"] != [height, width] and list(map(float, entry["size"])) != [height, width]:
            raise MaskError(frame, f"the mask's size is {entry['size']}, but the video's is {[height, width]}")
        counts = entry["counts"]
        entry = {"size": [height, width], "counts": counts}
        if counts and not isinstance(counts, str):
            return _as_text(coco.frPyObjects(entry, height, width))
        if not counts or not counts.isascii():
            raise MaskError(frame, "the mask's `counts` is not a run-length code")
        return entry
    except MaskError:
        raise
    except (TypeError, KeyError, ValueError, OverflowError):
        raise MaskError(frame, "the mask is neither a list of polygons nor an RLE with `size` and `counts`") from None


def _measure(codes: list[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The sum of all runs and of the foreground runs in each compressed code; the first is -1 for a broken code.

    From the fourth run on, a code's number is the difference from the run two before, so the runs of one colour are a
    cumulative sum. Two zeros before each code give both sums a place at which to read what earlier codes have added.
    """
    numbers, bounds, broken = _numbers("00" + "00".join(codes), [2 + len(code) for code in codes])
    first = numbers[bounds[:-1] + 2]
    numbers[bounds[:-1] + 2] = 0
    sums = []
    for lane in (0, 1):
        edges, runs = (bounds + (1 - lane)) >> 1, numbers[lane::2].cumsum()
        starts = edges[:-1]
        before = runs[starts]
        broken |= np.minimum.reduceat(runs, starts) < before
        broken |= np.maximum.reduceat(runs, starts) > before + 32**_MOST_DIGITS
        sums.append(np.add.reduceat(runs, starts) - before * (edges[1:] - starts))
    return np.where(broken | (first < 0), -1, first + sums[0] + sums[1]), np.where(bounds[:-1] & 1, *sums)


def _numbers(text: str, lengths: list[int]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """The numbers in codes that stand in a row, the bounds between each code's numbers, and which codes are broken.

    A number is written in 5-bit digits, lowest first, where bit 5 says that more follow and the last digit is signed.
    """
    digits = np.frombuffer(text.encode(), np.uint8) - np.uint8(48)
    bounds = np.array([0, *accumulate(lengths)])
    ends, more = bounds[1:] - 1, digits >= 32
    broken = more[ends] | (np.maximum.reduceat(digits, bounds[:-1]) >= 64)
    more[ends] = False
    numbers = ((digits[~more] * np.uint8(8)).view(np.int8) >> 3).astype(np.int64)
    # Few numbers have several digits, so those are found from the places of their leading ones.
    leading = more.nonzero()[0]
    nearest = (~more[leading + 1]).nonzero()[0]
    at = leading[nearest]
    longer = at - nearest
    for _ in range(_MOST_DIGITS - 1):
        if not longer.size:
            break
        numbers[longer] = numbers[longer] * 32 + (digits[at] & 31)
        going = more[at - 1]
        longer, at = longer[going], at[going] - 1
    else:
        broken[ends.searchsorted(at)] = True
    return numbers, bounds - leading.searchsorted(bounds), broken
