"""Pruning between steps.

mAP falls as classes are added, so a trial is judged by a step's own value among all trials that reached that step,
never by its best value so far.
"""

from collections.abc import Sequence

import numpy as np

from sweeper.search.trials import Trial

FEWEST_TO_JUDGE = 4


def to_prune(
    pruner: str, judged: Sequence[Trial], study: Sequence[Trial], step: int, objectives: Sequence[str]
) -> list[Trial]:
    """Those of `judged` that are behind in every objective. Not for the last step, after which nothing is saved.

    `median` keeps the better half at every step from 1 on. `halving` keeps the best third at steps 1, 2, 4 and so on.
    """
    reached = [trial for trial in study if len(trial.steps) > step]
    if (
        pruner == "none"
        or step == 0
        or (pruner == "halving" and step.bit_count() != 1)
        or len(reached) < FEWEST_TO_JUDGE
    ):
        return []
    if any(trial.steps[step][name] is None for trial in reached for name in objectives):
        return []
    bar = np.quantile(
        [trial.merits(objectives, step) for trial in reached], 1 / 2 if pruner == "median" else 2 / 3, axis=0
    )
    return [trial for trial in judged if not trial.baseline and (trial.merits(objectives, step) < bar).all()]
