"""One W&B run a trial: written offline from the record when the trial ends, and uploaded behind the sweep's back.

So trouble with W&B never stops training, few runs are ever open, and whatever is missing can be made up for later.
"""

import logging
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from threading import Lock

from crisp.files import write_text
from sweeper.folder import Folder
from sweeper.results.uploads import Uploader, check_logged_in, is_uploaded, logged_in
from sweeper.search.record import Record
from sweeper.search.trials import Trial, ranked
from sweeper.spec.models import Wandb

logger = logging.getLogger(__name__)

OPEN_RUNS = 4
PATIENCE = 60.0


class Tracker:
    def __init__(self, settings: Wandb, folder: Folder, record: Record) -> None:
        self._settings, self._folder, self._record, self._sweep = settings, folder, record, folder.read()["id"]
        mode = os.environ.get("WANDB_MODE", "auto") if settings.mode == "auto" else settings.mode
        self._enabled, self._wants_upload = mode != "disabled", mode == "online"
        self._uploader = Uploader() if mode in ("auto", "online") and logged_in() else None
        self._threads, self._lock = ThreadPoolExecutor(OPEN_RUNS), Lock()
        self._pending: set[Future[None]] = set()
        # W&B would otherwise stage each table under the user's home, and never remove it if it stays offline.
        os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true", WANDB_DATA_DIR=str(folder.path / "wandb"))

    def catch_up(self) -> None:
        """Publish the trials that had ended before."""
        for trial in self._record.trials:
            if trial.ended:
                self.publish(trial)

    def publish(self, trial: Trial) -> None:
        if self._enabled:
            study = self._record.studies[trial.study]
            leads = (
                trial.state == "complete" and not study.confirms and ranked(study.trials, study.objectives)[0] is trial
            )
            self._pending = {own for own in self._pending if not own.done()}
            self._pending.add(self._threads.submit(self._publish, trial, leads and len(study.trials) > 1))

    def close(self, hurry: Callable[[], bool]) -> None:
        while not hurry() and wait(self._pending, 0.2).not_done:
            pass
        self._threads.shutdown(cancel_futures=True)
        if self._uploader:
            self._uploader.finish(PATIENCE, hurry)
        missing = len(self._uploader.missing) if self._uploader else 0
        if missing or (self._wants_upload and not self._uploader):
            cause = f"W&B has not taken {missing} runs" if missing else "You are not logged in to W&B"
            print(f"{cause}. `crisp-sweep sync` uploads them later.", file=sys.stderr)

    def _publish(self, trial: Trial, leads: bool) -> None:
        try:
            run = self._written(trial, leads)
            if self._uploader and not is_uploaded(run):
                with self._lock:
                    self._uploader.add(run)
                    if sum(not own.done() for own in tuple(self._pending)) <= OPEN_RUNS:
                        self._uploader.advance()
        except Exception as error:
            logger.warning("The W&B run of trial %d waits for `crisp-sweep sync`: %s", trial.id, error)

    def _written(self, trial: Trial, leads: bool) -> Path:
        from sweeper.results.runs import write_run

        receipt, runs = self._folder.trial(trial.id) / "wandb-run.txt", self._folder.path / "wandb"
        if receipt.exists():
            written = Path(receipt.read_text(encoding="utf-8"))
            run = runs / written.name
            # A run names its artifacts by absolute path, so after a move it is written again before it goes up.
            if is_uploaded(run) or (run.exists() and (run == written or not self._uploader)):
                return run
        for partial in runs.glob(f"offline-run-*-{self._sweep}-{trial.id}"):
            shutil.rmtree(partial)
        run = write_run(self._settings, self._folder, self._sweep, self._record.studies[trial.study], trial, leads)
        write_text(receipt, str(run))
        return run


def sync(settings: Wandb, folder: Folder) -> int:
    """Upload every ended trial that W&B lacks. Returns the exit status."""
    folder.read()
    check_logged_in()
    with folder.claimed():
        record = Record(folder.record)
        tracker = Tracker(settings.model_copy(update={"mode": "online"}), folder, record)
        tracker.catch_up()
        tracker.close(hurry=lambda: False)
    uploaded = sum(map(is_uploaded, (folder.path / "wandb").glob("offline-run-*")))
    print(f"{uploaded} of {len(record.trials)} trials are on W&B.")
    return int(uploaded < sum(trial.ended for trial in record.trials))
