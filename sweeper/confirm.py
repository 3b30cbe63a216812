"""The `confirm` command: rerun the leaders and the baseline on fresh seeds, and score them on the test split."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from crisp.errors import InputError
from crisp.levels import key
from crisp.sections import changed
from crisp.seeds import seed_of
from sweeper.folder import Folder
from sweeper.preparation import opened
from sweeper.results.status import Status
from sweeper.results.tables import print_table, say
from sweeper.results.verdicts import Verdicts
from sweeper.run import execute
from sweeper.search.record import Record
from sweeper.search.space import Space
from sweeper.search.studies import Study, study_of
from sweeper.search.trials import Trial, pareto_front, ranked
from sweeper.spec.models import Spec
from sweeper.stopping import Stop

FRESH = {"steps": ["incremental.seed"], "bases": ["seed"], "orders": ["class_order", "incremental.seed"]}


@dataclass(frozen=True)
class Confirmation:
    top: int
    seeds: int
    vary: str
    level: float

    def __post_init__(self) -> None:
        if not (self.top >= 1 and 2 <= self.seeds <= 1000 and 0.5 <= self.level < 1 and self.vary in FRESH):
            raise InputError("confirm needs a --top of 1 or more, 2 to 1000 --seeds and a --level from 0.5 to below 1.")


def confirm(spec: Spec, folder: Folder, wanted: Confirmation, address: str | None = None, as_json: bool = False) -> int:
    """Returns the exit status."""
    stop, before = Stop(spec.sweep.timeout), folder.read()
    searches = [study_of(spec, entry.compare) for entry in Status(folder).studies]
    with opened(spec, searches, folder, rewrite_spec=False) as record:
        chosen = {study.name: own for study in searches if (own := _candidates(record, study, wanted.top))}
        if not chosen:
            raise InputError(f"{folder.path} has no complete trial to confirm. Let the sweep run further first.")
        reruns = {
            study.name: [_rerun(study, chosen[study.name], wanted.vary, seed, record) for seed in range(wanted.seeds)]
            for study in searches
            if study.name in chosen
        }
        outcome = execute(spec, [study for own in reruns.values() for study in own], folder, record, address, stop)
        if outcome.finished and not outcome.error:
            failed = [
                t for own in reruns.values() for study in own for t in record.studies[study.name].trials if not t.ended
            ]
            outcome = replace(
                outcome, error=f"the rerun {failed[0].id} failed with {failed[0].error}" if failed else None
            )
        for name, studies in reruns.items() if outcome.finished and not outcome.error else ():
            _record_plan(record, name, chosen[name], studies, wanted)
        folder.mark(before["state"], error=before.get("error"))
    if not outcome.finished or outcome.error:
        return outcome.exit_status()
    verdicts = Status(folder).verdicts
    if as_json:
        print(json.dumps(verdicts.as_json()))
    else:
        _show(verdicts)
    for name in chosen.keys() - verdicts.studies.keys():
        outcome = replace(outcome, error=f"every candidate of the study {name} diverges on some fresh seed.")
    return outcome.exit_status()


def _candidates(record: Record, study: Study, top: int) -> list[Trial]:
    """The baseline, and then the leaders; none without a complete trial."""
    entry = record.studies[study.name]
    order = pareto_front(entry.trials, entry.objectives) + ranked(entry.trials, entry.objectives)
    leaders = list({trial.id: trial for trial in order if not trial.baseline}.values())
    return [entry.trials[0], *leaders[:top]] if order else []


def _varied(study: Study, vary: str) -> str:
    """Where there is no step after the base, only a fresh base makes a rerun differ."""
    return "bases" if vary == "steps" and len(study.task.steps) == 1 else vary


def _rerun(study: Study, candidates: Sequence[Trial], vary: str, seed: int, record: Record) -> Study:
    vary = _varied(study, vary)
    if vary == "orders" and not isinstance(study.config.scenario, str):
        raise InputError("--vary orders needs a scenario such as 20-4, not lists of classes. Vary steps or bases.")
    fresh = dict.fromkeys(FRESH[vary], seed_of("confirm", vary, seed) % 2**31)
    name, points = f"confirm {study.name}, {vary} {seed}", tuple(trial.params | fresh for trial in candidates)
    earlier = {trial.key for trial in record.studies[name].trials} if name in record.studies else set()
    trials = len(earlier | {key(study.at(point), "score") for point in points})
    config = changed(study.config, fresh)
    return replace(
        study, name=name, config=config, space=Space({}), levels={}, trials=trials, confirms=study.name, points=points
    )


def _record_plan(
    record: Record, name: str, candidates: Sequence[Trial], studies: list[Study], wanted: Confirmation
) -> None:
    ids = [{trial.key: trial.id for trial in record.studies[study.name].trials} for study in studies]
    reruns = [
        [trial.id, [own[key(study.at(study.points[place]), "score")] for study, own in zip(studies, ids, strict=True)]]
        for place, trial in enumerate(candidates)
    ]
    task = studies[0].task
    videos = task.parts["test" if task.has_test else "valid"].digest
    plan = {"vary": _varied(studies[0], wanted.vary), "level": wanted.level, "videos": videos, "reruns": reruns}
    record.save_study(replace(record.studies[name], confirmation=plan))


def _show(verdicts: Verdicts) -> None:
    for verdict in verdicts.studies.values():
        splits = list(dict.fromkeys(["valid", verdict.split]))
        rows = []
        for candidate in verdict.candidates:
            values = [candidate.values(verdict.metric, split) for split in splits] if candidate.sound else []
            cells = [f"{fmean(own):.2f} ± {stdev(own):.2f}" for own in values] or ["diverges"] * len(splits)
            notes = ["winner"] * (candidate is verdict.winner) + ["baseline"] * candidate.trial.baseline
            rows.append([" ".join(notes), candidate.trial.id, *cells])
        say(f"Study {verdict.study}")
        print_table(["", "trial", *(f"{verdict.metric} on {split}" for split in splits)], rows)
        say()
    for sentence in verdicts.sentences:
        say(sentence)
