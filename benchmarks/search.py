"""What the sampler, its rounds and the pruner buy for their device time, on the demo over five seeds."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.commands import demos, paired, row, seconds_of, spread, sweep
from sweeper.search.pruning import to_prune
from sweeper.search.trials import Trial

Trials = list[dict[str, Any]]

TRIALS = 32
SEARCHES: dict[str, dict[str, Any]] = {
    "random": {"sampler": "random"},
    "TPE, 2 rounds: the default": {},
    "TPE, 3 rounds": {"rounds": 3},
}


def grouped(trials: Trials, name: str) -> list[Trials]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial[name]].append(trial)
    return [groups[key] for key in sorted(groups)]


def best(trials: Trials) -> float:
    return max(trial["steps"][-1]["map"] for trial in trials if trial["state"] == "complete")


def survivors(pruner: str, packs: list[Trials]) -> Trials:
    """The trials of an unpruned study that the pruner would have kept at step 1."""
    reached: list[Trial] = []
    kept = []
    for pack in packs:
        own = [Trial(t["id"], "", {}, t["baseline"], 0, "", "", steps=t["steps"][:2]) for t in pack]
        reached += own
        dropped = {trial.id for trial in to_prune(pruner, own, reached, 1, ["map"])}
        kept += [trial for trial in pack if trial["id"] not in dropped]
    return kept


def curve(studies: list[Trials]) -> str:
    """The mean seconds and best mAP after each round."""
    points = []
    for count in range(1, len(grouped(studies[0], "pack")) + 1):
        so_far = [[trial for pack in grouped(study, "pack")[:count] for trial in pack] for study in studies]
        seconds = fmean(seconds_of(own, first_step=1) for own in so_far)
        points.append(f"{fmean(map(best, so_far)):.1f} at {seconds:.0f} s")
    return ", ".join(points)


def main(scratch: Path) -> None:
    plain = {"precision": "float32"}
    _, baselines = sweep(scratch / "bases", demos(5), plain, {"search": {}})
    row("Search", "Best mAP after each round", "At the end", "Against random, paired")
    row("none", "", spread([best([trial]) for trial in baselines]), "")
    unpruned, blind = [], []
    for number, (name, settings) in enumerate(SEARCHES.items()):
        own = {"trials": TRIALS, "pruner": "none", "reuse": [scratch / "bases"]} | settings
        studies = grouped(sweep(scratch / str(number), demos(5), plain, {"sweep": own})[1], "study")
        unpruned += studies
        bests = list(map(best, studies))
        blind = blind or bests
        row(name, curve(studies), spread(bests), paired(bests, blind))
    print()
    row("Pruner, replayed", "Judging", "Trials dropped", "Winners dropped", "mAP lost, mean")
    for pruner in ("median", "halving"):
        for field, name in (("pack", "whole packs"), ("id", "one by one")):
            kept = [survivors(pruner, grouped(study, field)) for study in unpruned]
            lost = [best(study) - best(own) for study, own in zip(unpruned, kept, strict=True)]
            dropped, winners = 1 - fmean(map(len, kept)) / TRIALS, sum(map(bool, lost))
            row(pruner, name, f"{dropped:.0%}", f"{winners} of {len(lost)}", f"{fmean(lost):.2f}")
    print()
    row("Pruning alone, of 12 random trials", "Seconds without", "With the median pruner", "Gain")
    for share in (1, 12):
        times = []
        for pruner in ("none", "median"):
            own = {"trials": 12, "sampler": "random", "share": share, "pruner": pruner, "reuse": [scratch / "bases"]}
            _, trials = sweep(scratch / f"{pruner}-{share}", demos(2), plain, {"sweep": own})
            times.append(seconds_of(trials, first_step=1) / 2)
        row(f"packs of {share}", *times, f"{times[0] / times[1]:.2f}x")
