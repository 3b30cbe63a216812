"""A sweep's progress and leaders, read from its folder. Needs neither torch nor Ray."""

from collections import Counter
from functools import cached_property
from typing import Any

from crisp.evaluation.metrics import METRICS
from sweeper.folder import Folder
from sweeper.results.tables import points, print_table, say
from sweeper.results.verdicts import Verdicts, judge
from sweeper.search.record import Entry, Record
from sweeper.search.trials import Trial, pareto_front, ranked

LEADERS = 5


class Status:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.manifest = folder, folder.read()
        self.record = record = Record(folder.record)
        self.studies = record.searches
        self.by_id = {trial.id: trial for trial in record.trials}
        self.trials = [trial for trial in record.trials if not record.studies[trial.study].confirms]
        for trial in record.trials:
            if trial.state == "running" and self.manifest["state"] != "running":
                trial.state = "waiting"

    @cached_property
    def verdicts(self) -> Verdicts:
        return judge(self.studies, self.by_id)

    def winner(self, study: Entry) -> Trial | None:
        """The confirmed trial if there is one, and else the best by the first objective."""
        if verdict := self.verdicts.studies.get(study.name):
            return verdict.winner.trial
        return next(iter(ranked(study.trials, study.objectives)), None)

    def as_json(self) -> dict[str, Any]:
        searched = {trial.id for trial in self.trials}
        return {
            "format": self.manifest["format"],
            "state": self.manifest["state"],
            "error": self.manifest.get("error"),
            "sources": self._sources,
            "studies": list(map(_study_json, self.studies)),
            "trials": list(map(_trial_json, self.trials)),
            "reruns": [_trial_json(trial) for number, trial in self.by_id.items() if number not in searched],
            "confirmation": self.verdicts.as_json(),
        }

    def rows(self) -> list[dict[str, Any]]:
        """One for each step of each trial, and one without a step for a trial that has none yet."""
        rows = []
        for trial in self.trials:
            head = {"trial": trial.id, "study": trial.study, "state": trial.state, "baseline": trial.baseline}
            for step in trial.steps or [{}]:
                per_class = {f"ap/{name}": ap for name, ap in step.get("per_class", {}).items()}
                rows.append(head | trial.params | {name: step.get(name) for name in ("step", *METRICS)} | per_class)
        return rows

    def show(self) -> None:
        state, error = self.manifest["state"], self.manifest.get("error")
        say(f"The sweep has failed: {error}" if error else f"The sweep is {state}.")
        if len(self._sources) > 1:
            say(f"It mixes trials from different versions of the program: {', '.join(self._sources)}.")
        for study in self.studies:
            states = ", ".join(f"{n} {name}" for name, n in Counter(trial.state for trial in study.trials).items())
            say()
            say(f"Study {study.name}: {states or 'no trials yet'}")
            _show_leaders(study)
            for trial in [trial for trial in study.trials if trial.error][:LEADERS]:
                say(f"Trial {trial.id} {trial.state}: {trial.error}")
        for sentence in self.verdicts.sentences:
            say()
            say(sentence)

    @property
    def _sources(self) -> list[str]:
        return list(dict.fromkeys(own["source"] for trial in self.by_id.values() for own in trial.placements))


def _study_json(study: Entry) -> dict[str, Any]:
    front = [trial.id for trial in pareto_front(study.trials, study.objectives)]
    best = front[0] if front and len(study.objectives) == 1 else None
    return {"name": study.name, "compare": study.compare, "objectives": study.objectives, "best": best, "pareto": front}


def _trial_json(trial: Trial) -> dict[str, Any]:
    shown = ("id", "study", "state", "baseline", "error", "params", "pack", "steps", "seconds", "placements")
    return {name: getattr(trial, name) for name in shown}


def _show_leaders(study: Entry) -> None:
    several = len(study.objectives) > 1
    leaders = (
        pareto_front(study.trials, study.objectives) if several else ranked(study.trials, study.objectives)[:LEADERS]
    )
    if not leaders:
        return
    notes = {trial.id: ["Pareto" if several else f"#{place}"] for place, trial in enumerate(leaders, 1)}
    baseline = study.trials[0]
    notes.setdefault(baseline.id, []).append(
        "baseline" if baseline.state == "complete" else f"baseline ({baseline.state})"
    )
    metrics = list(dict.fromkeys([*study.objectives, "map", "map_new", "forgetting"]))
    rows = [
        [
            " ".join(notes[trial.id]),
            trial.id,
            *(points(trial.steps[-1][name] if trial.state == "complete" else None) for name in metrics),
            *(trial.params[key] for key in baseline.params),
        ]
        for trial in {trial.id: trial for trial in [*leaders, baseline]}.values()
    ]
    print_table(["", "trial", *metrics, *(key.removeprefix("incremental.") for key in baseline.params)], rows)
