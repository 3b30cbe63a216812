"""Seconds per iteration of each method and architecture in step 1, at the paper's model size, on one real clip."""

import time
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.commands import REAL_VIDEOS, row
from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.levels import effective, task_of
from crisp.methods import method_of
from crisp.methods.combo import IMPORTANCE
from crisp.model.network import Network
from crisp.model.weights import starting_weights
from crisp.sections import changed
from crisp.settings import Config
from crisp.training.loop import Loop
from crisp.training.setup import grown, step_loop

SYSTEMS: dict[str, dict[str, Any]] = {
    name: {"method": name} for name in ("crisp", "eclipse", "ft", "mib", "comformer", "combo")
}
SYSTEMS |= {
    f"{name}, {own}": {"method": own, "architecture": name} for name in ("visage", "minvis") for own in ("crisp", "ft")
}
PACK, TIMED = 16, 2


def loop_of(settings: dict[str, Any], trials: int) -> Loop:
    data = {"train": REAL_VIDEOS / "train.json", "frames": REAL_VIDEOS / "JPEGImages"}
    paper = {"data": data, "scenario": "4-2", "model.weights": None, "clips": {"batch": 1, "short_sides": [360]}}
    config = effective(changed(Config(), paper | settings))
    task, compute, weights = task_of(config), Compute.choose(config.precision), starting_weights(config.model, 0)
    weights |= grown(weights, config, task.steps[0], compute)
    if config.method == "combo":  # Measuring it is work for each step, not for each iteration.
        weights[IMPORTANCE] = next(iter(weights.values())).new_ones(config.model.queries)
    frozen = Network.frozen(config, weights, compute) if method_of(config).freezes else None
    pack = [(config, compute.place(weights))] * trials
    return step_loop(pack, ClipSampler(task, task.steps[1], config), task.steps[1], compute, frozen)


def pace(loop: Loop) -> float:
    marks = [time.perf_counter() for _ in islice(loop.run(), TIMED + 1)]
    return (marks[-1] - marks[0]) / TIMED


def main(_scratch: Path) -> None:
    row("System", "One trial, s", f"Each further trial in a pack of {PACK}, s")
    for name, settings in SYSTEMS.items():
        loop = loop_of(settings, 1)
        alone = pace(loop)
        row(name, alone, (pace(loop_of(settings, PACK)) - alone) / (PACK - 1) if loop.learner.frozen else "-")
