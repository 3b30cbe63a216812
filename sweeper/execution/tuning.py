"""Ray Tune places the coordinator's packs on devices. The coordinator, the record's only writer, stays here."""

import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from crisp.files import write_text
from crisp.training.events import Progress, StepDone
from sweeper.devices import Claim
from sweeper.execution.cluster import nodes
from sweeper.execution.worker import Failure, Order, PackWorker, Verdicts
from sweeper.results.progress import Display
from sweeper.search.coordinator import Coordinator, Job


class _Dispatch(Searcher):
    """Suggests packs to Tune, and tells the coordinator what becomes of them."""

    def __init__(
        self, coordinator: Coordinator, root: Path, claim: Claim, display: Display, stop: Callable[[], bool]
    ) -> None:
        super().__init__()
        self._coordinator, self._root, self._claim, self.display, self._stop = coordinator, root, claim, display, stop
        self._jobs: dict[str, Job] = {}
        self._verdicts: Any = None
        self._slots, self._counted = 0, 0.0

    @property
    def halted(self) -> bool:
        return self._stop() or bool(self._coordinator.error)

    def suggest(self, trial_id: str) -> Any:
        if self.halted:
            return Searcher.FINISHED
        if time.monotonic() - self._counted > 2:  # Nodes come and go.
            self._slots, self._counted = self._claim.slots(nodes()), time.monotonic()
        # Asking only for a free device lets the sampler see every result that there is by then.
        job = self._coordinator.next_job(self._slots) if len(self._jobs) < max(1, self._slots) else None
        if job is None:
            return Searcher.FINISHED if self._coordinator.finished else None
        self._jobs[trial_id] = job
        self.display.note(job, Progress("waiting for a device", 0.0))
        prunes = job.rounds.pruner != "none"
        if prunes and not self._verdicts:
            here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                ray.get_runtime_context().get_node_id(), False
            )
            self._verdicts = Verdicts.options(scheduling_strategy=here, max_restarts=-1, max_task_retries=-1).remote()  # type: ignore[attr-defined]
        return {
            "order": Order(self._coordinator.members(job), self._root, self._claim, self._verdicts if prunes else None)
        }

    def hear(self, trial_id: str, result: dict[str, Any]) -> None:
        job, event = self._jobs[trial_id], result["event"]
        if isinstance(event, Progress):
            self.display.note(job, event)
        elif isinstance(event, StepDone):
            if pruned := self._coordinator.step_done(job, event):
                ray.get(self._verdicts.post.remote(trial_id, pruned))
        elif isinstance(event, Failure) and not event.external:
            self._coordinator.job_failed(self._jobs.pop(trial_id), event.summary)
            write_text(self._root / "errors" / f"pack-{job.trials[0].pack}.txt", event.details)
        else:
            self._coordinator.error = event.summary if event else self._coordinator.error
            self._coordinator.job_ended(self._jobs.pop(trial_id))

    def lose(self, trial_id: str, cause: str) -> None:
        if trial_id in self._jobs:
            self._coordinator.job_lost(self._jobs.pop(trial_id), cause)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The listener has the whole result, which a searcher gets only flattened."""

    def save(self, checkpoint_path: str) -> None:
        """The studies are the record."""


class _Listener(tune.Callback):
    def __init__(self, dispatch: _Dispatch) -> None:
        self._dispatch = dispatch

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        self._dispatch.hear(trial.trial_id, result)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = " ".join(str(trial.get_pickled_error() or "no reason given").split())
        self._dispatch.lose(trial.trial_id, cause[-300:])

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._dispatch.display.refresh()


class _Halt(tune.Stopper):
    def __init__(self, dispatch: _Dispatch) -> None:
        self._dispatch = dispatch

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._dispatch.halted

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its stopper for a restore that we never ask for."""
        return {}


def run_packs(coordinator: Coordinator, root: Path, claim: Claim, display: Display, stop: Callable[[], bool]) -> None:
    """Until the sweep is finished, cannot go on, or `stop` says so."""
    dispatch = _Dispatch(coordinator, root, claim, display, stop)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    scratch = root / ".tune"
    try:
        tune.run(
            PackWorker,
            name="packs",
            search_alg=dispatch,
            num_samples=-1,
            resources_per_trial={"cpu": claim.cpus, "gpu": claim.gpus},
            reuse_actors=True,
            callbacks=[_Listener(dispatch)],
            stop=_Halt(dispatch),
            storage_path=str(scratch),
            trial_dirname_creator=lambda trial: trial.trial_id,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            raise_on_failed_trial=False,
            verbose=0,
        )
    finally:
        for job in list(coordinator.running):
            coordinator.job_ended(job)
        shutil.rmtree(scratch, ignore_errors=True)
