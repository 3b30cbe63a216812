"""Asking Optuna for points that have not been tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle
from typing import Any

import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from crisp.errors import InputError
from crisp.levels import keys
from crisp.sections import Level
from crisp.seeds import seed_of
from crisp.settings import Config
from sweeper.search.record import direction
from sweeper.search.rounds import SMALLEST_ROUND
from sweeper.search.space import Point
from sweeper.search.studies import MAX_GRID, Study
from sweeper.search.trials import Trial, pareto_front, ranked

RESCORED_SHARE = 0.25
RESCORED_LEADERS = 3
_ASKS, _RANDOM_ASKS = 3, 30


@dataclass(frozen=True)
class Proposal:
    point: Point
    config: Config
    keys: dict[Level, str]


def rescoring_trials(study: Study) -> int:
    """How many of a study's last trials keep a leader's training and vary only score-only settings."""
    levels = set(study.levels.values()) - {None}
    return (
        int(RESCORED_SHARE * study.trials)
        if "score" in levels and len(levels) > 1 and study.sweep.sampler != "grid"
        else 0
    )


class Proposer:
    """Proposes one round.

    It asks a scratch copy of the study, so that a point that repeats an earlier one never becomes a trial. Its seed
    follows the number of trials, since a sampler with a fixed seed would repeat its draws after a restart.
    """

    def __init__(self, study: Study, earlier: Sequence[Trial]) -> None:
        sweep = study.sweep
        self._study, self._sweep, self._earlier = study, sweep, earlier
        self._seen = {trial.key for trial in earlier}
        self._seed = seed_of(study.config.seed, "sampler", len(earlier)) % 2**32
        finite = study.space.size <= MAX_GRID
        self._grid = study.space.grid(study.config.seed) if finite else iter(())
        self._scratch = optuna.create_study(directions=list(map(direction, sweep.objectives)), sampler=self._sampler())
        if sweep.sampler in ("tpe", "gp") and not study.confirms:
            self._scratch.add_trials(filter(None, map(self._as_optuna, earlier)))
        self._random = RandomSampler(self._seed // 2)

    def propose(self, count: int, rescore: bool) -> list[Proposal]:
        """Up to `count` new points, of which the study's first is its baseline. Fewer only if the space is used up."""
        leaders = self._leaders() if rescore else []
        proposals = []
        for kept, _ in zip(cycle(leaders or [{}]), range(count), strict=False):
            fresh = filter(None, map(self._accept, chain(self._candidates(kept) if kept else (), self._candidates({}))))
            if not (proposal := next(fresh, None)):
                break
            proposals.append(proposal)
        return proposals

    def _candidates(self, kept: Point) -> Iterator[Point]:
        """Points that agree with `kept`: the sampler's, and where it repeats itself random ones, then all there are."""
        space = self._study.space
        if self._study.confirms:
            yield from self._study.points
            return
        if not self._seen:
            yield self._study.baseline
        for attempt in range(0 if self._sweep.sampler == "grid" else _ASKS + _RANDOM_ASKS):
            study = self._scratch if attempt < _ASKS else optuna.create_study(sampler=self._random)
            if kept:
                study.enqueue_trial(space.params(kept))
            asked = study.ask(space.distributions)
            yield space.point(asked.params) | kept
            study.tell(asked, state=TrialState.FAIL)
        if not kept:
            # Not the generator itself, which `yield from` would close along with this one.
            yield from chain(self._grid)

    def _accept(self, point: Point) -> Proposal | None:
        try:
            config = self._study.at(point)
        except InputError:  # Values that are each allowed, but not together.
            return None
        own = keys(config)
        if own["score"] in self._seen:
            return None
        self._seen.add(own["score"])
        return Proposal(point, config, own)

    def _leaders(self) -> list[Point]:
        """The training settings of the best few trials that train differently."""
        objectives = self._sweep.objectives
        best = {t.lineage: t for t in pareto_front(self._earlier, objectives) + ranked(self._earlier, objectives)}
        training = [key for key in self._study.space.distributions if self._study.levels[key] != "score"]
        return [{key: trial.params[key] for key in training} for trial in list(best.values())[:RESCORED_LEADERS]]

    def _sampler(self) -> BaseSampler:
        # The baseline and the first round are drawn blind, so the second round is the first that can learn.
        informed: dict[str, Any] = {"seed": self._seed, "n_startup_trials": SMALLEST_ROUND - 2}
        if self._sweep.sampler == "tpe":
            return TPESampler(**informed)
        return GPSampler(**informed) if self._sweep.sampler == "gp" else RandomSampler(self._seed)

    def _as_optuna(self, trial: Trial) -> FrozenTrial | None:
        space, objectives = self._study.space, self._sweep.objectives
        params = space.params(trial.params)
        if len(params) < len(space.distributions) or trial.state == "failed":
            return None
        facts: dict[str, Any] = {"params": params, "distributions": space.distributions}
        if trial.state == "complete":
            return create_trial(values=[trial.steps[-1][name] for name in objectives], **facts)
        if not trial.ended:
            return create_trial(state=TrialState.RUNNING, **facts)
        # TPE ranks a pruned trial by how far it came and its value there, and one without values last.
        value = trial.steps[-1][objectives[0]] if trial.state == "pruned" and len(objectives) == 1 else None
        reached = {} if value is None else {len(trial.steps) - 1: value}
        return create_trial(state=TrialState.PRUNED, intermediate_values=reached, **facts)
