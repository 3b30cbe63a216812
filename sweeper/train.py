"""The `train` command: one sequence in this process, as a pack of one."""

import json
import sys
from contextlib import closing
from pathlib import Path

from crisp.evaluation.metrics import Record
from crisp.files import FORMAT, write_text
from crisp.levels import resolve
from crisp.preflight import check_config
from crisp.settings import Config
from crisp.training.events import Progress
from crisp.training.pack import Member, Pack
from sweeper.folder import Folder
from sweeper.preparation import refuse_changes
from sweeper.results.progress import Display
from sweeper.results.tables import points, print_table
from sweeper.spec.reading import to_yaml
from sweeper.stopping import Stop


def train(config: Config, out: Path, as_json: bool = False, device: str | None = None) -> int:
    """Returns the exit status. The same folder resumes, or rescores after a change of score-only settings."""
    folder, stop = Folder(out.expanduser().resolve(), "sequence"), Stop(None)
    folder.check_usable()
    check_config(config)
    identity = json.loads(
        json.dumps({key: value for key, (level, value) in resolve(config).items() if level != "score"})
    )
    steps: list[Record] = []
    error = None
    with folder.claimed(), stop.listening():
        if folder.exists:
            refuse_changes(folder.read()["identity"], identity, folder.path)
        folder.mark("running", identity=identity)
        write_text(folder.path / "config.yaml", to_yaml(config))
        pack = Pack([Member(0, config, folder.path)], folder.path, device)
        with Display(lambda: (0, 1), lambda: {pack: 1}) as display, closing(pack.run()) as events:
            for event in events:
                if isinstance(event, Progress):
                    display.note(pack, event)
                    display.refresh()
                    if stop():
                        folder.mark("stopped", identity=identity)
                        print("Stopped. Run the same command to resume.", file=sys.stderr)
                        return stop.exit_status
                else:
                    steps += event.records.values()
                    error = event.diverged.get(0)
        write_text(
            folder.path / "metrics.json", json.dumps({"format": FORMAT, "steps": steps, "error": error}, indent=1)
        )
        folder.mark("failed" if error else "finished", identity=identity, error=error)
    if as_json:
        print(json.dumps({"steps": steps}))
    else:
        shown = ("map", "ap50", "ar1", "map_old", "map_new", "forgetting")
        rows = [[step["step"], *(points(step[name]) for name in shown), ", ".join(step["classes"])] for step in steps]
        print_table(["step", *shown, "classes"], rows)
    if error:
        print(
            f"crisp-sweep: training diverged at {error}. Lower the learning rate or the loss weights.", file=sys.stderr
        )
    return int(bool(error))
