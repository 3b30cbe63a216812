"""The `train` command: one sequence in this process, or one further step for an exported model."""

import json
import sys
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from crisp.compute import Compute
from crisp.evaluation.metrics import Record
from crisp.files import FORMAT, file_digest, write_text
from crisp.layout import checkpoint_file
from crisp.levels import effective, model_facts, resolve
from crisp.preflight import check_config, check_text_encoder
from crisp.sections import changed
from crisp.seeds import digest
from crisp.settings import Config
from crisp.tensors import tensors_digest
from crisp.training.events import Diverged, Progress
from crisp.training.further import further_task, teach
from crisp.training.pack import Member, Pack
from sweeper.folder import Folder
from sweeper.preparation import refuse_changes, take_over
from sweeper.provenance import source
from sweeper.results.export_folder import read_export, write_export
from sweeper.results.progress import Display
from sweeper.results.tables import points, print_table
from sweeper.spec.reading import to_yaml
from sweeper.stopping import STOPPED, Stop


def train(config: Config, reuse: list[Path], out: Path, as_json: bool = False, device: str | None = None) -> int:
    """Returns the exit status. The same folder resumes, or rescores after a change of score-only settings."""
    folder = Folder(out, "sequence")
    folder.check_usable()
    check_config(config)
    identity = {key: value for key, (level, value) in resolve(config).items() if level != "score"}
    steps: list[Record] = []

    def work() -> Generator[Progress, None, None]:
        write_text(folder.path / "config.yaml", to_yaml(config))
        take_over(reuse, [config], folder)
        with closing(Pack([Member(0, config, folder.path)], folder.path, device).run()) as events:
            for event in events:
                if isinstance(event, Progress):
                    yield event
                elif event.diverged:
                    raise Diverged(event.diverged[0])
                else:
                    steps.append(event.records[0])
        write_text(folder.path / "metrics.json", json.dumps({"format": FORMAT, "steps": steps}, indent=1))

    return _follow(work(), folder, identity, steps, as_json, facts=model_facts(config))


def train_further(config: Config, export: Path, out: Path, as_json: bool = False, device: str | None = None) -> int:
    """Teach an export the new classes of the config's data. `out` becomes an export too."""
    folder, (model, theirs) = Folder(out, "step"), read_export(export)
    folder.check_usable()
    own = {name: getattr(theirs, name) for name in ("model", "architecture", "appearance_stages")}
    config = config.model_copy(update=own | {"method": "ft" if theirs.method == "joint" else theirs.method})
    task = further_task(model, config)
    config = changed(config, {"scenario": [list(step.classes) for step in task.steps], "class_order": None})
    check_text_encoder(config)
    identity = config.model_dump(
        mode="json", include={"seed", "precision", "points", "clips", "incremental", "text_encoder", "custom"}
    )
    identity |= {
        "plugins": list(map(file_digest, config.plugins)),
        "data.train": task.train.digest,
        "data.valid": task.valid.digest,
        "model.weights": tensors_digest(model.weights),
    }
    steps: list[Record] = []

    def work() -> Generator[Progress, None, None]:
        checkpoint, compute = (
            checkpoint_file(folder.path, digest(identity)[:20]),
            Compute.choose(config.precision, device),
        )
        taught, records = yield from teach(model, effective(config), task, checkpoint, compute)
        steps.extend(records)
        write_export(folder.path, taught, config, steps, identity, {"trained_by": [source()]})

    return _follow(work(), folder, identity, steps, as_json)


def _follow(
    work: Generator[Progress, None, None],
    folder: Folder,
    identity: dict[str, Any],
    steps: list[Record],
    as_json: bool,
    **facts: Any,
) -> int:
    stop, error, identity = Stop(None), None, json.loads(json.dumps(identity))
    with folder.claimed(), stop.listening():
        if folder.exists:
            refuse_changes(folder.read()["identity"], identity, folder.path)
        folder.mark("running", identity=identity, source=source(), **facts)
        try:
            with Display(lambda: (0, 1), lambda: {folder: 1}) as display, closing(work):
                for event in work:
                    display.note(folder, event)
                    display.refresh()
                    if stop():
                        folder.mark("stopped")
                        print(STOPPED, file=sys.stderr)
                        return stop.exit_status
        except Diverged as diverged:
            error = f"training diverged at {diverged}. Lower the learning rate or the loss weights."
        folder.mark("failed" if error else "finished", error=error)
    if as_json:
        print(json.dumps({"steps": steps}))
    else:
        shown = ("map", "ap50", "ar1", "map_old", "map_new", "forgetting")
        rows = [[step["step"], *(points(step[name]) for name in shown), ", ".join(step["classes"])] for step in steps]
        print_table(["step", *shown, "classes"], rows)
    if error:
        print(f"crisp-sweep: {error}", file=sys.stderr)
    return int(bool(error))
