"""What speed costs in mAP, and what the search buys, on the demo over five seeds."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.commands import row, seconds_of, sweep
from sweeper.search.pruning import to_prune
from sweeper.search.trials import Trial

SEEDS = [0, 1, 2, 3, 4]
TRIALS = 32
POOL = 13
"""A third of the 40 iterations of a step of the demo's baseline."""


def spread(values: list[float]) -> str:
    return f"{fmean(values):.2f} ± {stdev(values):.2f}"


def grouped(trials: list[dict[str, Any]], name: str) -> list[list[dict[str, Any]]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial[name]].append(trial)
    return list(groups.values())


def best(trials: list[dict[str, Any]]) -> dict[str, Any]:
    return max((trial for trial in trials if trial["state"] == "complete"), key=lambda trial: trial["steps"][-1]["map"])


def replayed(pruner: str, packs: list[list[dict[str, Any]]]) -> set[int]:
    """The trials of an unpruned study that the pruner would have dropped at step 1."""
    reached: list[Trial] = []
    dropped = set()
    for pack in packs:
        own = [Trial(t["id"], "", {}, t["baseline"], 0, "", "", steps=t["steps"][:2]) for t in pack]
        reached += own
        dropped |= {trial.id for trial in to_prune(pruner, own, reached, 1, ["map"])}
    return dropped


def main(scratch: Path) -> None:
    demo: dict[str, Any] = {"extends": "demo", "wandb.mode": "disabled", "compare": {"seed": SEEDS}}
    row("Baseline trial", "Final mAP by seed", "Mean ± sd")
    for number, settings in enumerate([{"precision": "float32"}, {}, {"incremental.pool": POOL}]):
        _, trials = sweep(scratch / f"single-{number}", demo, {"search": {}}, settings)
        values = [trial["steps"][-1]["map"] for trial in trials]
        row(settings or "defaults", ", ".join(f"{value:.1f}" for value in values), spread(values))
        demo["sweep.reuse"] = [scratch / f"single-{number}"]

    searches = {
        "random": {"sampler": "random", "pruner": "none"},
        "tpe": {"sampler": "tpe", "pruner": "none"},
        "tpe, median": {"sampler": "tpe", "pruner": "median"},
    }
    print()
    row("Search, in packs of 8", *(f"After {8 * packs}: seconds, best mAP" for packs in range(1, TRIALS // 8 + 1)))
    unpruned = []
    for number, (name, settings) in enumerate(searches.items()):
        _, trials = sweep(scratch / f"search-{number}", demo, {"sweep": settings | {"trials": TRIALS, "share": 8}})
        studies = grouped(trials, "study")
        unpruned += studies if settings["pruner"] == "none" else []
        cells = []
        for count in range(1, TRIALS // 8 + 1):
            so_far = [[trial for pack in grouped(study, "pack")[:count] for trial in pack] for study in studies]
            seconds = fmean(seconds_of(own, first_step=1) for own in so_far)
            cells.append(f"{seconds:.0f} s, {spread([best(own)['steps'][-1]['map'] for own in so_far])}")
        row(name, *cells)
    print()
    row("Pruner, replayed", "Packs of", "Trials dropped", "Winners dropped", "mAP lost, mean")
    for pruner in ("median", "halving"):
        for field, size in (("pack", 8), ("id", 1)):
            drops = [replayed(pruner, grouped(study, field)) for study in unpruned]
            pairs = list(zip(unpruned, drops, strict=True))
            winners = sum(best(study)["id"] in dropped for study, dropped in pairs)
            kept = [best([trial for trial in study if trial["id"] not in dropped]) for study, dropped in pairs]
            lost = fmean(
                best(s)["steps"][-1]["map"] - k["steps"][-1]["map"] for s, k in zip(unpruned, kept, strict=True)
            )
            row(pruner, size, f"{fmean(map(len, drops)) / TRIALS:.0%}", f"{winners} of {len(unpruned)}", lost)
