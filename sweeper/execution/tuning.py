"""Ray Tune places the coordinator's packs on devices. The coordinator, the record's only writer, stays here."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from crisp.files import write_text
from crisp.training.events import Progress, StepDone
from sweeper.execution.cluster import nodes
from sweeper.execution.worker import Failure, Order, PackWorker, Placed, Verdicts
from sweeper.results.progress import Display
from sweeper.search.coordinator import Coordinator, Job

logger = logging.getLogger(__name__)


class _Dispatch(Searcher):
    """Suggests packs to Tune, and tells the coordinator what becomes of them."""

    def __init__(self, coordinator: Coordinator, blank: Order, display: Display, stop: Callable[[], bool]) -> None:
        super().__init__()
        self._coordinator, self._blank, self._display, self._stop = coordinator, blank, display, stop
        self._jobs: dict[str, Job] = {}
        self._verdicts: Any = None
        self._slots, self._counted = 0, 0.0
        self.trouble: OSError | None = None

    @property
    def halted(self) -> bool:
        return self._stop() or bool(self._coordinator.error or self.trouble)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep a full disk's error for `run_packs` to raise, since Tune would bury it in one of its own."""
        try:
            yield
        except OSError as error:
            self.trouble = error

    def suggest(self, trial_id: str) -> Any:
        with self.writing():
            if not (self.halted or self._coordinator.finished):
                order = self._next_order(trial_id)
                return order and {"order": order}
        return Searcher.FINISHED

    def _next_order(self, trial_id: str) -> Order | None:
        if time.monotonic() - self._counted > 2:  # Nodes come and go.
            self._slots, self._counted = self._blank.claim.slots(nodes()), time.monotonic()
        # Asking only for a free device lets the sampler see every result that there is by then.
        devices = max(1, self._slots)
        if len(self._jobs) >= devices or not (job := self._coordinator.next_job(devices)):
            return None
        self._jobs[trial_id] = job
        self._display.note(
            job, Progress("starting" if self._slots else f"waiting for a node with {self._blank.claim}", 0)
        )
        prunes = job.rounds.pruner != "none"
        if prunes and not self._verdicts:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            self._verdicts = Verdicts.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
        members, verdicts = self._coordinator.members(job), self._verdicts if prunes else None
        return replace(self._blank, members=members, test=bool(job.study.confirms), verdicts=verdicts)

    def hear(self, trial_id: str, event: Progress | StepDone | Placed | Failure | None) -> None:
        job = self._jobs[trial_id]
        if isinstance(event, Progress):
            self._display.note(job, event)
        elif isinstance(event, Placed):
            self._coordinator.job_placed(job, event.facts)
            if event.facts["gpus"] and event.facts["device"] == "cpu":
                logger.warning("torch cannot use the GPU of %s, so a pack runs on its CPU.", event.facts["host"])
        elif isinstance(event, StepDone):
            if pruned := self._coordinator.step_done(job, event):
                ray.get(self._verdicts.post.remote(trial_id, pruned))
        elif event and not event.external:
            self._coordinator.job_failed(self._jobs.pop(trial_id), event.summary)
            write_text(self._blank.root / "errors" / f"pack-{job.trials[0].pack}.txt", event.details)
        else:
            self._coordinator.error = event.summary if event else self._coordinator.error
            self._coordinator.job_ended(self._jobs.pop(trial_id))

    def lose(self, trial_id: str, cause: str) -> None:
        if trial_id in self._jobs:
            logger.warning("A pack has lost its worker, and goes on from its last checkpoint.")
            self._counted = 0.0
            self._coordinator.job_lost(self._jobs.pop(trial_id), cause)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The listener has the whole result, which a searcher gets only flattened."""

    def save(self, checkpoint_path: str) -> None:
        """The studies are the record."""


class _Listener(tune.Callback):
    def __init__(self, dispatch: _Dispatch, display: Display) -> None:
        self._dispatch, self._display = dispatch, display

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        with self._dispatch.writing():
            self._dispatch.hear(trial.trial_id, result["event"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = " ".join(str(trial.get_pickled_error() or "no reason given").split())
        with self._dispatch.writing():
            self._dispatch.lose(trial.trial_id, cause[-300:])

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._display.refresh()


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


def run_packs(coordinator: Coordinator, blank: Order, display: Display, stop: Callable[[], bool]) -> None:
    """Until the sweep is finished, cannot go on, or `stop` says so. `blank` is what all orders have in common."""
    dispatch = _Dispatch(coordinator, blank, display, stop)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    scratch = blank.root / ".tune"
    try:
        tune.run(
            PackWorker,
            name="packs",
            search_alg=dispatch,
            num_samples=-1,
            resources_per_trial={"cpu": blank.claim.cpus, "gpu": blank.claim.gpus},
            reuse_actors=True,
            callbacks=[_Listener(dispatch, display)],
            stop=_Halt(dispatch),
            storage_path=str(scratch),
            trial_dirname_creator=lambda trial: trial.trial_id,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            raise_on_failed_trial=False,
            verbose=0,
        )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        for job in list(coordinator.running):
            coordinator.job_ended(job)
    if dispatch.trouble:
        raise dispatch.trouble
