"""The `run` command: start, resume or extend a sweep."""

import secrets
import sys
from pathlib import Path

from sweeper.devices import Claim, Node
from sweeper.execution import cluster
from sweeper.folder import Folder, State
from sweeper.plan import checked_studies
from sweeper.preparation import check_resumable, describe, take_over
from sweeper.results.progress import Display
from sweeper.results.status import Status
from sweeper.results.tables import say
from sweeper.results.tracking import Tracker
from sweeper.search.coordinator import Coordinator
from sweeper.search.record import Record
from sweeper.spec.models import Spec
from sweeper.stopping import Stop


def run(spec: Spec, out: Path, address: str | None = None) -> int:
    """Returns the exit status."""
    folder, stop = Folder(out.expanduser().resolve()), Stop(spec.sweep.timeout)
    folder.check_usable()
    studies = checked_studies(spec)
    if not address:
        Claim.of(spec.resources, [Node.local()])
    with folder.claimed():
        sweep_id = folder.read()["id"] if folder.exists else secrets.token_hex(4)
        if not folder.exists:
            folder.mark("stopped", id=sweep_id)
        record = Record(folder.record, writing=True)
        check_resumable(spec, studies, record, folder)
        describe(spec, studies, folder)
        take_over(spec.sweep.reuse, studies, folder)
        tracker = Tracker(spec.wandb, folder, sweep_id, studies)
        coordinator = Coordinator(studies, spec.sweep, record, folder, tracker.publish)
        folder.mark("running", id=sweep_id)
        with stop.listening():
            try:
                for trial in record.trials:
                    if trial.ended:
                        tracker.publish(trial)
                if not coordinator.finished:
                    _drive(coordinator, spec, folder, address, stop)
            finally:
                tracker.close(hurry=stop.signal is not None)
        lacking = [s.name for s in studies if not any(t.state == "complete" for t in record.studies[s.name].trials)]
        error = coordinator.error
        if lacking and coordinator.finished and not error:
            error = f"no trial of the study {lacking[0]} is complete."
        state: State = "failed" if error else "finished" if coordinator.finished else "stopped"
        folder.mark(state, id=sweep_id, error=error)
    Status(folder).show()
    for study in studies:
        if (
            (count := len(record.studies[study.name].trials)) < spec.sweep.trials
            and state == "finished"
            and spec.search
        ):
            say(f"The study {study.name} has used up its points, after {count} trials.")
    if state == "stopped":
        print("Stopped. Run the same command to resume.", file=sys.stderr)
    elif error:
        print(f"crisp-sweep: {error}", file=sys.stderr)
    return stop.exit_status or int(bool(error or lacking))


def _drive(coordinator: Coordinator, spec: Spec, folder: Folder, address: str | None, stop: Stop) -> None:
    with cluster.connected(address, Node.local()), stop.listening():  # Ray installs a SIGTERM handler of its own.
        from sweeper.execution.tuning import run_packs

        claim = Claim.of(spec.resources, cluster.nodes())
        with Display(
            lambda: coordinator.counts, lambda: {job: len(job.live) for job in coordinator.running}
        ) as display:
            run_packs(coordinator, folder.path, claim, display, stop)
