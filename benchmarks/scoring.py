"""`score` on 100 videos of 30 frames at 720p with 100 predictions each, beside summed per-frame overlaps."""

import json
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from pycocotools import mask as coco

from benchmarks.commands import command, row
from benchmarks.films import blob, document

VIDEOS, FRAMES, PREDICTIONS, TRACKS = 100, 30, 100, 3


def summed_per_frame(truth: Path, results: Path) -> None:
    """Only the areas and the IoUs within each video and class, without any matching or curves."""
    tracks = defaultdict(list)
    for track in json.loads(truth.read_bytes())["annotations"]:
        tracks[track["video_id"], track["category_id"]].append(track["segmentations"])
    for result in json.loads(results.read_bytes()):
        result["areas"] = [coco.area(mask) for mask in result["segmentations"]]
        for true in tracks[result["video_id"], result["category_id"]]:
            pairs = list(map(list, zip(result["segmentations"], true, strict=True)))
            shared = sum(float(coco.area(coco.merge(pair, True))) for pair in pairs)
            result["iou"] = shared / sum(float(coco.area(coco.merge(pair, False))) for pair in pairs)


def main(scratch: Path) -> None:
    rng = np.random.default_rng(0)
    tracks, results = [], []
    for video in range(VIDEOS):
        places = [(rng.uniform(200, 600, 2), rng.uniform(60, 200)) for _ in range(TRACKS)]
        for index in range(TRACKS + PREDICTIONS):
            centre, radius = places[index % TRACKS]
            centre = centre + (index >= TRACKS) * rng.normal(0, 30, 2)
            masks = [blob(rng, centre + 5 * frame, radius) for frame in range(FRAMES)]
            entry = {"video_id": video, "segmentations": masks, "score": rng.random()}
            (tracks if index < TRACKS else results).append(entry)
    row("Classes", "Per-frame sums, s", "score, s", "Gain")
    for classes in (1, 3):
        for entries in (tracks, results):
            for entry in entries:
                entry["category_id"] = int(rng.integers(classes)) + 1
        truth, predicted = scratch / "truth.json", scratch / "results.json"
        truth.write_text(json.dumps(document(VIDEOS, FRAMES, classes, tracks)))
        predicted.write_text(json.dumps(results))
        began = time.perf_counter()
        summed_per_frame(truth, predicted)
        theirs, ours = time.perf_counter() - began, command("score", truth, predicted, "--json").seconds
        row(classes, theirs, ours, f"{theirs / ours:.1f}x")
