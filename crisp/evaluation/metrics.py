"""The metrics of a continual step, in points from 0 to 100. An undefined one is None."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, Literal, get_args

Metric = Literal[
    "map", "ap50", "ap75", "ap_small", "ap_medium", "ap_large",
    "ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large",
    "map_base", "map_old", "map_new", "map_all", "map_mean", "forgetting", "ap_drop",
]  # fmt: skip
METRICS: tuple[Metric, ...] = get_args(Metric)
LOWER_IS_BETTER = ("forgetting", "ap_drop")

Record = dict[str, Any]
"""`step`, the `classes` that it introduced, every metric, and `per_class` for the classes seen so far."""


def step_record(
    earlier: Sequence[Record], classes: Sequence[str], summary: dict[str, float | None], ap: dict[str, float | None]
) -> Record:
    """The record after those of the earlier steps. `ap` covers the classes of all steps, later ones too."""
    step = len(earlier)
    introduced = {name: record["step"] for record in earlier for name in record["classes"]}
    per_class = {name: ap[name] for name in (*introduced, *classes)}
    now = {name: value for name, value in per_class.items() if value is not None}
    old = {name: since for name, since in introduced.items() if name in now}
    # Eq. 9, with the indicator of Eq. 10 the way round that its text describes.
    lost = [
        max(0.0, first - now[name]) / (first * (step - since))
        for name, since in old.items()
        if (first := earlier[since]["per_class"][name])
    ]
    best = {name: max(record["per_class"][name] for record in earlier[since:]) for name, since in old.items()}
    return {
        "step": step,
        "classes": list(classes),
        **summary,
        "map_base": _mean(per_class[name] for name in (earlier[0]["classes"] if earlier else classes)),
        "map_old": _mean(now[name] for name in old),
        "map_new": _mean(per_class[name] for name in classes),
        "map_all": _mean(now.get(name, 0.0) for name, value in ap.items() if value is not None),
        "map_mean": _mean([*(record["map"] for record in earlier), summary["map"]]),
        "forgetting": 100 * sum(lost) / len(now) if step and now else None,
        "ap_drop": _mean(best[name] - now[name] for name in old),
        "per_class": per_class,
    }


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None
