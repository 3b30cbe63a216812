"""Scoring a YouTube-VIS results file against its annotations."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco
from pydantic import BaseModel, FiniteFloat

from crisp.data.annotations import checked_track, parse, read_annotations
from crisp.data.masks import area_of, mean_area
from crisp.data.videos import Video
from crisp.errors import InputError
from crisp.evaluation.average_precision import Detections, Floats, Truth, evaluate
from crisp.files import read_json, uncollected
from crisp.forks import forked_map

MASKS_WORTH_FORKS = 10_000


class _Result(BaseModel):
    video_id: int
    category_id: int
    score: FiniteFloat
    segmentations: list[Any]


@uncollected()
def score_results(annotations: Path, results: Path, categories: Path | None = None) -> dict[str, Any]:
    """The twelve metrics and `per_class`, in points."""
    videos = read_annotations(annotations, categories, "Give them as --categories")
    if not any(video.tracks for video in videos.videos):
        raise InputError(f"{annotations} has no labels, so nothing can be scored against it. Give a labelled file.")
    truth = Truth.of(videos, list(videos.categories.values()))
    position = {video.id: index for index, video in enumerate(videos.videos)}
    label = {number: index for index, number in enumerate(videos.categories)}
    entries = parse(results, list[_Result], "a list of YouTube-VIS results", read_json(results))
    groups = defaultdict(list)
    for row, entry in enumerate(entries):
        if entry.video_id not in position:
            raise InputError(
                f"{results}, result {row}: {annotations} has no video {entry.video_id}. "
                "Give the annotation file that these results were predicted for."
            )
        groups[entry.video_id, entry.category_id].append(row)
    areas, overlaps = np.zeros(len(entries)), np.zeros((len(entries), videos.most_tracks))

    def measure(group: tuple[int, int]) -> tuple[Floats, Floats]:
        video, category = videos.videos[position[group[0]]], videos.categories.get(group[1])
        tracks = [checked_track(entries[row].segmentations, video, f"{results}, result {row}") for row in groups[group]]
        return mean_area(np.stack([own for _, own in tracks])), _track_ious(tracks, video, category)

    large = sum(len(entry.segmentations) for entry in entries) >= MASKS_WORTH_FORKS
    measured = forked_map(measure, list(groups)) if large else map(measure, groups)
    for rows, (own, ious) in zip(groups.values(), measured, strict=True):
        areas[rows], overlaps[rows, : ious.shape[1]] = own, ious
    detections = Detections(
        np.array([position[entry.video_id] for entry in entries], np.int64),
        np.array([label.get(entry.category_id, len(label)) for entry in entries], np.int64),
        np.array([entry.score for entry in entries]),
        areas,
        overlaps,
    )
    curves = evaluate(truth, detections)
    return {**curves.summary(), "per_class": dict(zip(truth.classes, curves.per_class(), strict=True))}


def _track_ious(predicted: list[Any], video: Video, category: str | None) -> Floats:
    """[P, N] between predicted (masks, areas) and the video's tracks; 0 for tracks of another class."""
    areas = np.stack([own for _, own in predicted])
    shared, true_areas = np.zeros((len(predicted), len(video.tracks))), np.zeros(len(video.tracks))
    for frame in range(len(video.file_names)):
        true = {n: mask for n, t in enumerate(video.tracks) if t.category == category and (mask := t.masks[frame])}
        sizes = np.array(list(map(area_of, true.values())), np.int64)
        true_areas[list(true)] += sizes
        rows = np.flatnonzero(areas[:, frame])
        if true and rows.size:
            iou = coco.iou([predicted[row][0][frame] for row in rows], list(true.values()), [False] * len(true))
            # One call compares all pairs of a frame, and the intersection follows exactly from IoU and the two areas.
            shared[rows[:, None], np.array(list(true))] += np.rint(iou * (areas[rows, frame, None] + sizes) / (1 + iou))
    return np.asarray(shared / np.maximum(areas.sum(1)[:, None] + true_areas - shared, 1))
