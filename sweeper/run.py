"""The `run` command: start, resume or extend a sweep."""

import sys
from dataclasses import dataclass

from crisp.downloads import weights_folder
from sweeper.devices import Claim, Node
from sweeper.execution import cluster
from sweeper.folder import Folder, State
from sweeper.plan import checked_studies
from sweeper.preparation import opened
from sweeper.provenance import source
from sweeper.results.progress import Display
from sweeper.results.status import Status
from sweeper.results.tables import say
from sweeper.results.tracking import Tracker
from sweeper.search.coordinator import Coordinator
from sweeper.search.record import Record
from sweeper.search.studies import Study
from sweeper.spec.models import Spec
from sweeper.stopping import STOPPED, Stop


@dataclass(frozen=True)
class Outcome:
    finished: bool
    error: str | None
    stop: Stop

    def exit_status(self) -> int:
        """Also says on stderr what is left to do."""
        if self.error:
            print(f"crisp-sweep: {self.error}", file=sys.stderr)
        elif not self.finished:
            print(STOPPED, file=sys.stderr)
        return 1 if self.error else 0 if self.finished else self.stop.exit_status


def run(spec: Spec, folder: Folder, address: str | None = None) -> int:
    """Returns the exit status."""
    stop = Stop(spec.sweep.timeout)
    folder.check_usable()
    studies = checked_studies(spec)
    if not address:
        Claim.of(spec.resources, [Node.local()])
    with opened(spec, studies, folder) as record:
        outcome = execute(spec, studies, folder, record, address, stop)
        lacking = [s.name for s in studies if all(t.state != "complete" for t in record.studies[s.name].trials)]
        if outcome.finished and not outcome.error and lacking:
            outcome = Outcome(True, f"no trial of the study {lacking[0]} is complete.", stop)
        state: State = "failed" if outcome.error else "finished" if outcome.finished else "stopped"
        folder.mark(state, error=outcome.error)
    Status(folder).show()
    for study in studies if state == "finished" else ():
        if study.levels and (count := len(record.studies[study.name].trials)) < study.sweep.trials:
            say(f"The study {study.name} has used up its points, after {count} trials.")
    return outcome.exit_status()


def execute(
    spec: Spec, studies: list[Study], folder: Folder, record: Record, address: str | None, stop: Stop
) -> Outcome:
    """Train whatever the studies still lack, in a folder that the caller holds."""
    tracker = Tracker(spec.wandb, folder, record)
    coordinator = Coordinator(studies, record, folder, tracker.publish)
    folder.mark("running")
    with stop.listening():
        try:
            tracker.catch_up()
            if not (coordinator.finished or stop()):
                _drive(coordinator, spec, studies, folder, address, stop)
        finally:
            tracker.close(hurry=lambda: stop.signal is not None)
    return Outcome(coordinator.finished, coordinator.error, stop)


def _drive(
    coordinator: Coordinator, spec: Spec, studies: list[Study], folder: Folder, address: str | None, stop: Stop
) -> None:
    with cluster.connected(address, Node.local()):
        stop.take_signals()  # Ray installs a SIGTERM handler of its own.
        from sweeper.execution.checks import Expectations, check_nodes
        from sweeper.execution.tuning import run_packs
        from sweeper.execution.worker import Order

        claim, expected = Claim.of(spec.resources, cluster.nodes()), None
        if address:
            paths = {path for study in studies for path in (*study.inputs, *study.files)}
            expected = Expectations(source(), [folder.spec, *sorted(paths)])
            check_nodes(expected)
        with Display(
            lambda: coordinator.counts, lambda: {job: len(job.live) for job in coordinator.running}
        ) as display:
            run_packs(coordinator, Order(folder.path, claim, expected, weights_folder()), display, stop)
