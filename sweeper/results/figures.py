"""The report's figures. They are drawn without a screen, and users' text is never read as mathematics."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.inspection import permutation_importance
from sklearn.manifold import TSNE

from sweeper.results.paper import Row
from sweeper.search.trials import Trial, pareto_front

matplotlib.rcParams.update(
    {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
)

GREY, BLUE, ORANGE = "#9aa3ad", "#1668b8", "#d9660b"
FEWEST_FOR_IMPORTANCE = 8
MOST_CURVES = 200


def _figure(height: float = 3.2, width: float = 4.8) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def _marked(winner: Trial, baseline: Trial) -> list[tuple[Trial, str, str]]:
    marks = [(baseline, "baseline", ORANGE), (winner, f"trial {winner.id}", BLUE)]
    return [mark for mark in marks[: 1 + (winner is not baseline)] if mark[0].state == "complete"]


def trade_off(complete: Sequence[Trial], winner: Trial, baseline: Trial) -> Figure:
    def places(trials: Sequence[Trial]) -> list[list[float]]:
        return [[trial.steps[-1][name] for trial in trials] for name in ("forgetting", "map")]

    figure, axes = _figure()
    axes.plot(*places(complete), "o", color=GREY, markersize=4)
    axes.step(*places(pareto_front(complete, ["forgetting", "map"])), "k.-", where="post", lw=0.8, label="Pareto front")
    for trial, label, colour in _marked(winner, baseline):
        axes.plot(*places([trial]), "o", color=colour, label=label)
    axes.set(xlabel="forgetting", ylabel="mAP")
    axes.legend(frameon=False)
    return figure


def by_step(trials: Sequence[Trial], winner: Trial, baseline: Trial, metric: str, label: str) -> Figure:
    figure, axes = _figure()
    for trial in trials[:: 1 + len(trials) // MOST_CURVES]:
        axes.plot([step[metric] for step in trial.steps], color=GREY, alpha=0.5, lw=0.7)
    for trial, name, colour in _marked(winner, baseline):
        axes.plot([step[metric] for step in trial.steps], "o-", color=colour, label=name)
    return _over_steps(figure, axes, label)


def winners_by_step(rows: Sequence[Row], metric: str) -> Figure:
    figure, axes = _figure()
    for row in rows:
        means, spreads = np.array([row.cell(metric, step) for step in range(len(row.runs[0]))], float).T
        axes.errorbar(range(len(means)), means, np.nan_to_num(spreads), marker="o", label=f"{row.name}, {row.scenario}")
    return _over_steps(figure, axes, metric)


def _over_steps(figure: Figure, axes: Axes, label: str) -> Figure:
    axes.set(xlabel="step", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure


def class_heat_map(trial: Trial) -> Figure:
    names = list(trial.steps[-1]["per_class"])
    table = np.array([[step["per_class"].get(name) for step in trial.steps] for name in names], float)
    figure, axes = _figure(max(3.2, 0.17 * len(names) + 0.6))
    figure.colorbar(axes.imshow(table, vmin=0, vmax=100, aspect="auto", interpolation="none"), label="AP")
    axes.set_yticks(range(len(names)), [name[:40] for name in names])
    axes.set(xlabel="step", xticks=range(len(trial.steps)))
    return figure


def _column(trials: Sequence[Trial], key: str) -> tuple[NDArray[Any], list[str] | None]:
    """A setting's values as numbers; for choices, positions among the labels that come with them."""
    values = [trial.params[key] for trial in trials]
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return np.array(values, float), None
    labels, codes = np.unique([v if isinstance(v, str) else json.dumps(v) for v in values], return_inverse=True)
    return codes, labels.tolist()


def importance(complete: Sequence[Trial], metric: str) -> Figure:
    """How much shuffling each setting worsens a forest's prediction of the metric."""
    keys, scores = list(complete[0].params), [trial.steps[-1][metric] for trial in complete]
    ranks = np.stack([np.unique(_column(complete, key)[0], return_inverse=True)[1] for key in keys], 1)
    forest = ExtraTreesRegressor(40, min_samples_leaf=2, random_state=0).fit(ranks, scores)
    shares = permutation_importance(forest, ranks, scores, n_repeats=3, random_state=0).importances_mean.clip(0)
    order = np.argsort(shares)
    figure, axes = _figure()
    axes.barh(
        [keys[index].removeprefix("incremental.") for index in order], shares[order] / (shares.sum() or 1), color=BLUE
    )
    axes.set(xlabel=f"share of the effect on {metric}")
    return figure


def slice_of(complete: Sequence[Trial], key: str, metric: str) -> Figure:
    values, labels = _column(complete, key)
    figure, axes = _figure()
    axes.scatter(values, [trial.steps[-1][metric] for trial in complete], 16, BLUE, alpha=0.6, linewidths=0)
    if labels:
        axes.set_xticks(range(len(labels)), [label[:24] for label in labels])
        axes.margins(x=0.15)
    elif values.min() > 0 and values.max() > 20 * values.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if values.max() < 1000 * values.min() else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.set(xlabel=key, ylabel=metric)
    return figure


def bank_map(banks: Sequence[NDArray[Any]]) -> Figure:
    queries = np.concatenate(banks)
    places = TSNE(perplexity=min(30, (len(queries) - 1) / 3), init="random", random_state=0).fit_transform(queries)
    figure, axes = _figure()
    for step, own in enumerate(np.split(places, np.cumsum(list(map(len, banks)))[:-1])):
        axes.scatter(own[:, 0], own[:, 1], 18, label=f"step {step}", color=None if step else GREY)
    axes.set(xticks=[], yticks=[])
    figure.legend(loc="outside right center", frameon=False)
    return figure


def bank_cosines(banks: Sequence[NDArray[Any]]) -> Figure:
    queries = np.concatenate(banks)
    unit = queries / np.maximum(np.linalg.norm(queries, axis=1, keepdims=True), 1e-12)
    figure, axes = _figure()
    figure.colorbar(axes.imshow(unit @ unit.T, "RdBu_r", vmin=-1, vmax=1, interpolation="none"), label="cosine")
    edges = np.cumsum([0, *map(len, banks)])
    for edge in edges[1:-1] - 0.5:
        axes.axhline(edge, color="k", lw=0.5)
        axes.axvline(edge, color="k", lw=0.5)
    axes.set(xlabel="queries, by step", yticks=[])
    axes.set_xticks((edges[:-1] + edges[1:] - 1) / 2, map(str, range(len(banks))))
    return figure


def device_time(trials: Sequence[Trial]) -> Figure:
    seconds: dict[str, float] = defaultdict(float)
    for trial in trials:
        for step, own in enumerate(trial.seconds):
            for kind, value in own.items():
                seconds["pretraining and base" if (step, kind) == (0, "training") else kind] += value
    unit, size = ("hours", 3600) if sum(seconds.values()) > 7200 else ("seconds", 1)
    figure, axes = _figure(1.8)
    axes.bar_label(
        axes.barh(list(seconds), [value / size for value in seconds.values()], color=BLUE), fmt="{:.1f}", padding=3
    )
    axes.invert_yaxis()
    axes.set(xlabel=f"device {unit}")
    return figure
