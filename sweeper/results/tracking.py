"""One Weights & Biases run a trial, written from the record when the trial ends."""

import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from netrc import NetrcParseError, netrc
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from crisp.evaluation.metrics import METRICS
from crisp.files import read_header, write_text
from crisp.layout import bank_file
from crisp.levels import LEVEL_OF, effective
from crisp.settings import lookup
from sweeper.folder import Folder
from sweeper.search.studies import Study
from sweeper.search.trials import Trial
from sweeper.spec.models import Wandb

logger = logging.getLogger(__name__)

OPEN_RUNS = 4


class Tracker:
    """Writes in the background. Trouble with W&B never stops training; the next run writes what is missing."""

    def __init__(self, settings: Wandb, folder: Folder, sweep_id: str, studies: list[Study]) -> None:
        self._settings, self._folder, self._sweep_id = settings, folder, sweep_id
        self._studies = {study.name: study for study in studies}
        self._threads = ThreadPoolExecutor(OPEN_RUNS)
        self.mode: str = os.environ.get("WANDB_MODE", "auto") if settings.mode == "auto" else settings.mode
        if self.mode in ("auto", "online"):
            self.mode = "online" if _logged_in() else "offline"
        os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")

    def publish(self, trial: Trial) -> None:
        if self.mode != "disabled" and trial.study in self._studies and not self._receipt(trial).exists():
            self._threads.submit(self._publish, trial)

    def close(self, hurry: bool) -> None:
        self._threads.shutdown(cancel_futures=hurry)

    def _receipt(self, trial: Trial) -> Path:
        return self._folder.trial(trial.id) / "wandb-run.txt"

    def _publish(self, trial: Trial) -> None:
        run_id = f"{self._sweep_id}-{trial.id}"
        for mode in dict.fromkeys([self.mode, "offline"]):
            try:
                # A run that was cut short would otherwise leave the trial with two folders.
                for partial in (self._folder.path / "wandb").glob(f"*run-*-{run_id}"):
                    shutil.rmtree(partial)
                self._write(trial, run_id, mode)
                write_text(self._receipt(trial), f"{run_id} {mode}\n")
                return
            except Exception as error:
                logger.warning("W&B (%s) did not take trial %d: %s", mode, trial.id, error)
                self.mode = "offline"

    def _write(self, trial: Trial, run_id: str, mode: Any) -> None:
        import wandb

        tree = effective(self._studies[trial.study].at(trial.params)).model_dump(mode="json")
        with wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            dir=self._folder.path,
            id=run_id,
            name=f"trial-{trial.id}",
            group=trial.study[:128],
            tags=[trial.state, *["baseline"] * trial.baseline],
            config={key: lookup(tree, key) for key in LEVEL_OF} | {"trial": trial.id, "study": trial.study},
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                silent=True,
                symlink=False,
                disable_git=True,
                save_code=False,
                init_timeout=20,
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        ) as run:
            for name in (*METRICS, "per_class/*"):
                run.define_metric(name, step_metric="step")
            run.define_metric("loss/*", step_metric="iteration")
            for record in trial.steps:
                values = {name: record[name] for name in ("step", *METRICS)}
                values |= {f"per_class/{name}": ap for name, ap in record["per_class"].items()}
                run.log({name: value for name, value in values.items() if value is not None})
            before = 0
            for record in trial.steps[1:]:
                curve = read_header(bank_file(self._folder.trial(trial.id), record["step"]))["losses"]
                for point in curve:
                    losses = {f"loss/{name}": value for name, value in point.items() if name != "iteration"}
                    run.log({"iteration": before + point["iteration"], **losses})
                before += curve[-1]["iteration"] if curve else 0
            # An early step scores higher than a last one, so a trial that ended early must not be ranked by it.
            for name in METRICS if trial.state != "complete" else ():
                run.summary[name] = None
            run.summary.update({"state": trial.state, "error": trial.error})


def _logged_in() -> bool:
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return bool(os.environ.get("WANDB_API_KEY")) or host in netrc(os.environ.get("NETRC")).hosts
    except (OSError, NetrcParseError):
        return False
