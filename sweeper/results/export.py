"""The `export` command: which trial, and where its model came from."""

from dataclasses import dataclass
from pathlib import Path

from crisp.data.annotations import read_categories
from crisp.data.scenarios import plan_steps
from crisp.data.task import load_parts
from crisp.errors import InputError, suggest
from crisp.files import file_digest, read_json
from crisp.levels import effective
from crisp.methods import method_of
from crisp.model.banks import banks_in
from crisp.model.weights import read_checkpoint
from crisp.settings import Config
from crisp.trained import Trained
from crisp.training.imported import imported_weights
from sweeper.folder import Folder
from sweeper.results.export_folder import check_free, write_export
from sweeper.results.models import config_of, model_of
from sweeper.results.status import Status
from sweeper.search.record import Entry
from sweeper.search.trials import Trial, pareto_front, ranked


@dataclass(frozen=True)
class Choice:
    trial: int | None = None
    study: str | None = None
    max_forgetting: float | None = None


def export(path: Path, to: Path, choice: Choice) -> str:
    """Export from a sweep's folder, or from that of `train`. Returns a sentence on what was chosen."""
    check_free(to)
    if (single := Folder(path, "sequence")).exists:
        if (manifest := single.read())["state"] != "finished":
            raise InputError(f"The training in {path} has not finished. Run its command again first.")
        steps = read_json(single.path / "metrics.json")["steps"]
        model = model_of(single.path, single.path, manifest["facts"], len(steps))
        write_export(
            to, model, config_of(single.path), steps, manifest["identity"], {"trained_by": [manifest["source"]]}
        )
        return f"Exported {path} to {to}."
    status = Status(Folder(path))
    trial = _choose(status, choice)
    entry, folder = status.record.studies[trial.study], status.folder.trial(trial.id)
    verdict = status.verdicts.studies.get(trial.study)
    confirmed = verdict.sentence if verdict and verdict.winner.trial is trial else None
    origin = {"sweep": status.manifest["id"], "study": trial.study, "trial": trial.id, "params": trial.params}
    origin |= {"confirmed": confirmed, "trained_by": sorted({own["source"] for own in trial.placements})}
    model = model_of(status.folder.path, folder, trial.facts, len(trial.steps))
    write_export(to, model, config_of(folder), trial.steps, entry.identity, origin)
    return (
        f"Exported trial {trial.id} to {to}. {confirmed or 'It has not been confirmed, so its score is partly luck.'}"
    )


def export_checkpoint(path: Path, config: Config, to: Path) -> str:
    """Export a model that was trained elsewhere. The config gives its sizes, its method and its classes."""
    check_free(to)
    config = effective(config)
    if config.data.categories:
        categories = {own.id: own.name for own in read_categories(config.data.categories)}
    else:
        categories = load_parts(config.data)["train"].categories
    names = [name for _, name in sorted(categories.items())]
    steps = plan_steps(names, config.scenario, config.class_order)
    if method_of(config).freezes:  # It may be from any step of the scenario.
        steps = steps[: max(1, len(banks_in(read_checkpoint(path))))]
    ids = {name: number for number, name in categories.items() if any(name in step.classes for step in steps)}
    write_export(
        to,
        Trained(imported_weights(path, config, steps), steps, ids),
        config,
        [],
        {},
        {"checkpoint": file_digest(path)},
    )
    return f"Exported {path} to {to}, with {len(ids)} classes."


def _choose(status: Status, choice: Choice) -> Trial:
    if choice.trial is not None:
        trial = status.by_id.get(choice.trial)
        if not trial or trial.state != "complete":
            raise InputError(
                f"Trial {choice.trial} {f'is {trial.state}' if trial else 'does not exist'}, and only a complete one "
                "can be exported. `crisp-sweep status` lists the leaders."
            )
        return trial
    study = _study(status, choice.study)
    trials, winner = ranked(study.trials, study.objectives), status.winner(study)
    if not winner or winner.state != "complete":
        raise InputError(f"The study {study.name} has no complete trial to export. Let the sweep run further first.")
    if (bound := choice.max_forgetting) is not None:
        order = trials if len(study.objectives) > 1 else [winner, *trials]
        others = [name for name in study.objectives if name != "forgetting"]
        within = [trial for trial in order if (trial.steps[-1]["forgetting"] or 0) <= bound]
        if not within:
            least = min(trial.steps[-1]["forgetting"] for trial in trials)
            raise InputError(f"No trial forgets at most {bound:g}; the least is {least:.4g}. Raise --max-forgetting.")
        return ranked(within, others)[0] if len(study.objectives) > 1 else within[0]
    if len(front := pareto_front(trials, study.objectives)) > 1 and len(study.objectives) > 1:
        raise InputError(
            f"The study {study.name} has a Pareto front, of the trials {', '.join(str(own.id) for own in front)}. "
            "Choose with --trial or --max-forgetting."
        )
    return winner


def _study(status: Status, name: str | None) -> Entry:
    studies = {study.name: study for study in status.studies}
    if name is None and len(studies) == 1:
        return status.studies[0]
    if name not in studies:
        problem = "The sweep has several studies" if name is None else f"The sweep has no study {name}"
        raise InputError(f"{problem}. Give --study as one of: {'; '.join(studies)}.{suggest(name or '', studies)}")
    return studies[name]
