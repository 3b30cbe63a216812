"""The single record of a sweep: its Optuna studies, in one journal file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages.journal import JournalStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from crisp.evaluation.metrics import LOWER_IS_BETTER
from sweeper.search.journal import Journal
from sweeper.search.trials import State, Trial

optuna.logging.set_verbosity(optuna.logging.ERROR)

_FACTS = ("id", "params", "baseline", "pack", "key", "lineage", "facts")
# A failed trial waits, with its error, because Optuna never reopens a finished one and the next run must.
_STORED: dict[State, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.WAITING,
    "waiting": TrialState.WAITING,
}
_SHOWN = {stored: state for state, stored in _STORED.items()}


@dataclass
class Entry:
    """A study as recorded."""

    name: str
    compare: dict[str, Any]
    objectives: list[str]
    identity: dict[str, Any]
    confirms: str | None = None
    """The name of the search whose trials it reruns; None for a search."""
    confirmation: dict[str, Any] | None = None
    """Of a search: what its latest `confirm` varied, its level, and each candidate's reruns by seed."""
    trials: list[Trial] = field(default_factory=list)


class Record:
    def __init__(self, path: Path) -> None:
        self._storage = JournalStorage(Journal(path))
        self.studies: dict[str, Entry] = {}
        self._study_ids: dict[str, int] = {}
        self._trial_ids: dict[int, int] = {}
        for study in self._storage.get_all_studies():
            self._study_ids[study.study_name] = study._study_id
            if "sweep" in study.user_attrs:
                entry = self.studies[study.study_name] = Entry(study.study_name, **study.user_attrs["sweep"])
                for stored in self._storage.get_all_trials(study._study_id, deepcopy=False):
                    entry.trials.append(_trial(entry.name, stored))
                    self._trial_ids[entry.trials[-1].id] = stored._trial_id

    @property
    def trials(self) -> list[Trial]:
        return sorted((trial for entry in self.studies.values() for trial in entry.trials), key=lambda trial: trial.id)

    @property
    def searches(self) -> list[Entry]:
        return [entry for entry in self.studies.values() if not entry.confirms]

    @property
    def next_id(self) -> int:
        return len(self._trial_ids)

    def save_study(self, entry: Entry) -> None:
        if entry.name not in self._study_ids:
            self._study_ids[entry.name] = self._storage.create_new_study(
                list(map(direction, entry.objectives)), entry.name
            )
        facts = {name: value for name, value in vars(entry).items() if name not in ("name", "trials")}
        self._storage.set_study_system_attr(self._study_ids[entry.name], "study:metric_names", entry.objectives)
        self._storage.set_study_user_attr(self._study_ids[entry.name], "sweep", facts)
        self.studies[entry.name] = entry

    def add_trial(self, trial: Trial, params: dict[str, Any], distributions: Mapping[str, BaseDistribution]) -> None:
        template = create_trial(
            state=TrialState.WAITING,
            params=params,
            distributions={key: distributions[key] for key in params},
            user_attrs={name: getattr(trial, name) for name in _FACTS},
        )
        self._trial_ids[trial.id] = self._storage.create_new_trial(self._study_ids[trial.study], template)
        self.studies[trial.study].trials.append(trial)

    def start(self, trial: Trial, placement: dict[str, Any]) -> None:
        trial.placements = [*trial.placements, placement]
        self._storage.set_trial_user_attr(self._trial_ids[trial.id], "placements", trial.placements)
        self.set_state(trial, "running")

    def add_step(self, trial: Trial, record: dict[str, Any], seconds: dict[str, float]) -> None:
        step, stored = record["step"], self._trial_ids[trial.id]
        if trial.steps[step : step + 1] == [record]:
            return
        objectives = self.studies[trial.study].objectives
        if len(objectives) == 1 and record[objectives[0]] is not None:
            self._storage.set_trial_intermediate_value(stored, step, record[objectives[0]])
        self._storage.set_trial_user_attr(stored, f"step {step}", {"metrics": record, "seconds": seconds})
        trial.steps[step : step + 1], trial.seconds[step : step + 1] = [record], [seconds]

    def set_state(self, trial: Trial, state: State, error: str | None = None) -> None:
        stored = self._trial_ids[trial.id]
        if error != trial.error:
            self._storage.set_trial_user_attr(stored, "error", error)
        values = (
            [trial.steps[-1][name] for name in self.studies[trial.study].objectives] if state == "complete" else None
        )
        self._storage.set_trial_state_values(stored, _STORED[state], values)
        trial.state, trial.error = state, error


def direction(objective: str) -> StudyDirection:
    return StudyDirection.MINIMIZE if objective in LOWER_IS_BETTER else StudyDirection.MAXIMIZE


def _trial(study: str, stored: optuna.trial.FrozenTrial) -> Trial:
    attrs = stored.user_attrs
    steps = [step for name, step in attrs.items() if name.startswith("step ")]
    return Trial(
        study=study,
        **{name: attrs[name] for name in _FACTS},
        state="failed" if stored.state == TrialState.WAITING and attrs.get("error") else _SHOWN[stored.state],
        error=attrs.get("error"),
        steps=[step["metrics"] for step in steps],
        seconds=[step["seconds"] for step in steps],
        placements=attrs.get("placements", []),
    )
