"""Ten times the videos: `plan` on files the size of YouTube-VIS, and a whole `train`."""

import json
from pathlib import Path

from benchmarks.commands import TRIVIAL, command, row, spec_file
from benchmarks.films import annotations, data_set


def main(scratch: Path) -> None:
    row("Command", "Videos", "Seconds", "Peak GB")
    for videos in (300, 3000):
        spec = {"extends": "r50", "model.weights": None, "data": data_set(scratch / str(videos), videos, 30, 40)}
        timed = command("plan", spec_file(scratch / "plan.yaml", spec))
        row("plan", videos, timed.seconds, timed.peak / 1e9)
    (scratch / "none.json").write_text("[]")
    for videos in (3000, 30_000):
        (scratch / "large.json").write_text(json.dumps(annotations(videos, 30, 40)))
        timed = command("score", scratch / "large.json", scratch / "none.json")
        row("score, which reads the file", videos, timed.seconds, timed.peak / 1e9)
    for videos in (600, 6000):
        spec = spec_file(scratch / "train.yaml", TRIVIAL, {"data.generate.videos": videos, "data.split.valid": 0.4})
        timed = command("train", spec, "--out", scratch / f"train-{videos}")
        row("train", videos, timed.seconds, timed.peak / 1e9)
