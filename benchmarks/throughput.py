"""Trials per hour at the paper's model size, beside independent float32 trials in the same run."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import REAL_VIDEOS, row, seconds_of, sweep

LENGTH = "incremental.iterations_per_class"
SHORTEST, TYPICAL, LONGEST = 2, 7, 12
NEW_CLASSES, FRAMES_PER_ITERATION = 2, 4
WEIGHTS = {key: {"low": 0.1, "high": 10, "log": True} for key in ("incremental.loss.isc", "incremental.loss.ic")}
ALIGNMENTS = {"incremental.init.align": ["mean_norm", "spectrum", "mean_shift", "none"]}


def short_validation(path: Path, videos: int, frames: int) -> Path:
    document = json.loads((REAL_VIDEOS / "valid.json").read_text())
    document["videos"] = [video | {"file_names": video["file_names"][:frames]} for video in document["videos"][:videos]]
    kept = {video["id"] for video in document["videos"]}
    document["annotations"] = [
        track | {name: track[name][:frames] for name in ("segmentations", "areas")}
        for track in document["annotations"]
        if track["video_id"] in kept
    ]
    path.write_text(json.dumps(document))
    return path


def main(scratch: Path) -> None:
    valid = short_validation(scratch / "valid.json", 3, TYPICAL * NEW_CLASSES * FRAMES_PER_ITERATION // 9)
    paper = {
        "extends": "r50",
        "scenario": "4-2",
        "data": {"train": REAL_VIDEOS / "train.json", "valid": valid, "frames": REAL_VIDEOS / "JPEGImages"},
        "model.weights": None,
        "clips": {"batch": 2, "short_sides": [360]},
        "base.iterations": 1,
        LENGTH: TYPICAL,
    }
    sweep(scratch / "bases", paper, {LENGTH: 0, "compare": {"precision": ["float32", "auto"]}})
    paper["sweep"] = {"reuse": [scratch / "bases"], "pruner": "none"}
    plain = {"precision": "float32"}

    lengths = {"search": {LENGTH: [SHORTEST, LONGEST]}, "sweep": {"share": 1, "trials": 3, "sampler": "grid"}}
    timed, trials = sweep(scratch / "baseline", paper, plain, lengths)
    # Start-up is paid once however many trials there are, and a trial's time is linear in its iterations.
    start_up = timed.seconds - seconds_of(trials)
    line = np.polyfit([trial["params"][LENGTH] for trial in trials], [seconds_of([trial]) for trial in trials], 1)
    row("Sweep", "Trials", "Seconds", "Training", "Validation", "Start-up", "Peak GB", "Trials/h", "Gain", "In packs")

    def report(name: str, timed: Any, trials: list[dict[str, Any]]) -> None:
        assert all(trial["state"] == "complete" for trial in trials)
        independent = sum(np.polyval(line, trial["params"].get(LENGTH, TYPICAL)) for trial in trials)
        inside = seconds_of(trials)
        times = (
            timed.seconds,
            seconds_of(trials, "training"),
            seconds_of(trials, "validation"),
            timed.seconds - inside,
        )
        gains = (f"{(independent + start_up) / timed.seconds:.1f}x", f"{independent / inside:.2f}x")
        row(name, len(trials), *times, timed.peak / 1e9, 3600 * len(trials) / timed.seconds, *gains)

    report("baseline: share 1, float32", timed, trials)
    sixteen = {"search": WEIGHTS | ALIGNMENTS, "sweep": {"share": 16, "trials": 16}}
    report("sharing alone: a pack of 16, float32", *sweep(scratch / "sharing", paper, plain, sixteen))
    scoring = {"search": {"inference.delta_new": {"low": 0.1, "high": 1}, "inference.top_k": [5, 10, 20]}}
    alone, one = sweep(scratch / "scoring", paper, scoring, {"sweep.trials": 1})
    report(f"precision alone: one trial, {one[0]['placements'][0]['precision']}", alone, one)
    pool = {"incremental.pool": round(TYPICAL * NEW_CLASSES / 3)}
    report("caching alone: one trial, float32, pool", *sweep(scratch / "cached", paper, plain, pool))
    search = {"search": WEIGHTS | ALIGNMENTS | {LENGTH: {"low": SHORTEST, "high": LONGEST}}, "sweep.trials": 128}
    report("defaults", *sweep(scratch / "defaults", paper, search))
    # The longest trials, which set the length of a pack's step, pass through this pool three times.
    report(
        "defaults and a pool", *sweep(scratch / "pool", paper, search, {"incremental.pool": LONGEST * NEW_CLASSES // 3})
    )

    more, trials = sweep(scratch / "scoring", paper, scoring, {"sweep.trials": 201})
    each = more.seconds / (len(trials) - 1)
    print(f"\nOne more score-only trial: {each:.3f} s with start-up, {each / seconds_of(one):.2%} of a default trial.")
