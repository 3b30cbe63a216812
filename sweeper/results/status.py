"""A sweep's progress and leaders, read from its folder. Needs neither torch nor Ray."""

from collections import Counter
from typing import Any

from sweeper.folder import Folder
from sweeper.results.tables import points, print_table, say
from sweeper.search.record import Entry, Record
from sweeper.search.trials import Trial, pareto_front, ranked

LEADERS = 5


class Status:
    def __init__(self, folder: Folder) -> None:
        self.manifest = folder.read()
        record = Record(folder.record)
        self.studies, self.trials = list(record.studies.values()), record.trials
        for trial in self.trials:
            if trial.state == "running" and self.manifest["state"] != "running":
                trial.state = "waiting"

    def as_json(self) -> dict[str, Any]:
        return {
            "format": self.manifest["format"],
            "state": self.manifest["state"],
            "error": self.manifest.get("error"),
            "sources": self._sources,
            "studies": list(map(_study_json, self.studies)),
            "trials": list(map(_trial_json, self.trials)),
        }

    def show(self) -> None:
        state, error = self.manifest["state"], self.manifest.get("error")
        say(f"The sweep has failed: {error}" if error else f"The sweep is {state}.")
        if len(self._sources) > 1:
            say(f"It mixes trials from different versions of the program: {', '.join(self._sources)}.")
        for study in self.studies:
            states = Counter(trial.state for trial in study.trials)
            say()
            say(
                f"Study {study.name}: {', '.join(f'{count} {state}' for state, count in states.items()) or 'no trials yet'}"
            )
            _show_leaders(study)
            for trial in [trial for trial in study.trials if trial.error][:LEADERS]:
                say(f"Trial {trial.id} {trial.state}: {trial.error}")

    @property
    def _sources(self) -> list[str]:
        return list(dict.fromkeys(source for trial in self.trials for source in trial.sources))


def _study_json(study: Entry) -> dict[str, Any]:
    front = [trial.id for trial in pareto_front(study.trials, study.objectives)]
    best = front[0] if front and len(study.objectives) == 1 else None
    return {"name": study.name, "compare": study.compare, "objectives": study.objectives, "best": best, "pareto": front}


def _trial_json(trial: Trial) -> dict[str, Any]:
    shown = ("id", "study", "state", "baseline", "error", "params", "pack", "steps", "seconds", "sources")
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
