"""One trial as an offline Weights & Biases run."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb

from crisp.errors import InputError
from crisp.evaluation.metrics import METRICS
from crisp.files import read_header
from crisp.layout import bank_file
from crisp.levels import effective
from sweeper.folder import Folder
from sweeper.results.models import config_of
from sweeper.results.previews import previews
from sweeper.search.record import Entry
from sweeper.search.trials import Trial
from sweeper.spec.models import Wandb

_QUIET = wandb.Settings(
    console="off",
    silent=True,
    symlink=False,
    disable_git=True,
    save_code=False,
    x_disable_stats=True,
    x_disable_meta=True,
    x_disable_machine_info=True,
    x_save_requirements=False,
)


def config_key(key: str) -> str:
    """W&B's panels read a dot as nesting."""
    return key.replace(".", "/")


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(config_key(prefix + name), value)]


def write_run(settings: Wandb, folder: Folder, sweep: str, study: Entry, trial: Trial, leads: bool) -> Path:
    """Returns the run's folder."""
    own = config_of(folder.trial(trial.id))
    config = dict(_flat(effective(own).model_dump(mode="json") | {"method": own.method}))
    with wandb.init(
        project=settings.project,
        entity=settings.entity,
        dir=folder.path,
        id=f"{sweep}-{trial.id}",
        name=f"trial-{trial.id}",
        group=(study.confirms or study.name)[:128],
        job_type="confirm" if study.confirms else "search",
        tags=[trial.state, *["baseline"] * trial.baseline],
        config=config | {"sweep": sweep, "study": study.confirms or study.name, "trial": trial.id},
        mode="offline",
        reinit="create_new",
        settings=_QUIET,
    ) as run:
        _log_steps(run, trial)
        _log_banks(run, [bank_file(folder.trial(trial.id), record["step"]) for record in trial.steps[1:]])
        with suppress(InputError):  # The videos may no longer be at hand.
            if leads:
                run.log({"tracks": [wandb.Image(image) for image in previews(folder, trial, videos=1, frames=2)[0]]})
        # An early step scores higher than a last one, so a trial that ended early must not be ranked by it.
        ended_early = dict.fromkeys(METRICS if trial.state != "complete" else ())
        run.summary.update({"state": trial.state, "error": trial.error, **ended_early})
        return Path(run.dir).parent


def _log_steps(run: Any, trial: Trial) -> None:
    for name in (*METRICS, "per_class/*", "test/*"):
        run.define_metric(name, step_metric="step")
    for record in trial.steps:
        values = {name: record[name] for name in ("step", *METRICS)}
        values |= {f"per_class/{name}": ap for name, ap in record["per_class"].items()}
        values |= {f"test/{name}": record["test"][name] for name in METRICS if "test" in record}
        run.log({name: value for name, value in values.items() if value is not None})
    if rows := [[record["step"], name, ap] for record in trial.steps for name, ap in record["per_class"].items()]:
        run.log({"ap_per_class": wandb.Table(["step", "class", "ap"], rows)})


def _log_banks(run: Any, banks: list[Path]) -> None:
    run.define_metric("loss/*", step_metric="iteration")
    artifact, before = wandb.Artifact(f"banks-{run.id}", "banks"), 0
    for path in banks:
        artifact.add_file(str(path), policy="immutable", skip_cache=True)
        curve = read_header(path)["losses"]
        for point in curve:
            losses = {f"loss/{name}": value for name, value in point.items() if name != "iteration"}
            run.log({"iteration": before + point["iteration"], **losses})
        before += curve[-1]["iteration"] if curve else 0
    if banks:
        run.log_artifact(artifact)
