"""Running the command line as a user would, and watching its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import psutil

from crisp.sections import merge

REAL_VIDEOS = Path(os.environ.get("CRISP_SHARED", "../shared")).resolve() / "data" / "real-videos"
TRIVIAL = {
    "extends": "tiny",
    "scenario": "2-1",
    "data": {"generate": {"classes": 4, "videos": 24, "frames": 2, "size": 32}},
    "text_encoder": None,
    "precision": "float32",
    "model": {"width": 32, "encoder_ffn": 32, "decoder_layers": 1, "decoder_ffn": 32, "queries": 4, "size_divisor": 64},
    "points": {"count": 16},
    "pretrain": {"iterations": 0},
    "clips": {"batch": 1, "short_sides": [32], "test_short_side": 32},
    "base": {"iterations": 1},
    "incremental": {"iterations_per_class": 1},
}


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str
    peak: int
    """Resident bytes of the largest of its processes."""
    own_peak: int
    """Resident bytes of the command's own process."""


def command(*arguments: object) -> Timed:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak, own = time.perf_counter(), 0, 0
        process = psutil.Popen(
            [sys.executable, "-m", "sweeper", *map(str, arguments)],
            stdout=output,
            stderr=errors,
            env=os.environ | {"WANDB_MODE": "offline"},
        )
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
            with suppress(psutil.Error):
                own = max(own, process.memory_info().rss)
                peak = max(peak, own, *(child.memory_info().rss for child in process.children(recursive=True)))
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status:
            raise subprocess.SubprocessError(errors.read())
        return Timed(seconds, output.read(), peak, own)


def spec_file(path: Path, *layers: dict[str, Any]) -> Path:
    tree: dict[str, Any] = {}
    for layer in layers:
        tables = {name: layer[name] for name in ("search", "compare") if name in layer}
        tree = merge(tree, {key: value for key, value in layer.items() if key not in tables}) | tables
    path.write_text(json.dumps(tree, default=str))
    return path


def demos(seeds: int) -> dict[str, Any]:
    """Each seed has its own pretraining, on which the result depends most. A small model needs only one thread."""
    rows = {f"seed-{seed}": {"seed": seed, "pretrain.seed": seed} for seed in range(seeds)}
    return {"extends": "demo", "wandb.mode": "disabled", "resources.cpus": 1, "compare": {"rows": rows}}


def sweep(folder: Path, *layers: dict[str, Any]) -> tuple[Timed, list[dict[str, Any]]]:
    """Run a sweep, and return its time and its trials."""
    timed = command("run", spec_file(folder.with_suffix(".yaml"), *layers), "--out", folder)
    return timed, json.loads(command("status", folder, "--json").output)["trials"]


def seconds_of(trials: list[dict[str, Any]], *kinds: str, first_step: int = 0) -> float:
    """Device time inside packs."""
    steps = [step for trial in trials for step in trial["seconds"][first_step:]]
    return sum(step[kind] for step in steps for kind in kinds or ("training", "validation"))


def spread(values: list[float]) -> str:
    return f"{fmean(values):.1f} ± {stdev(values):.1f}"


def paired(values: list[float], others: list[float]) -> str:
    return spread([value - other for value, other in zip(values, others, strict=True)])


def least_seconds(work: Callable[[], object], times: int = 3) -> float:
    return min(timeit.repeat(work, number=1, repeat=times))


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
