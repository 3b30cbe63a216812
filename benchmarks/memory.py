"""Peak memory at the paper's model size: step 0 at the paper's batch, and videos longer than a window."""

import json
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.commands import REAL_VIDEOS, row, spec_file
from benchmarks.throughput import short_validation
from crisp.settings import Inference

WINDOW = Inference().window
GPU_BYTES = 24 * 10**9


def peak_of_train(spec: Path, out: Path) -> float:
    """In GB, in a process that portions its batches as it would on a GPU of 24 GB."""
    from crisp.training import memory
    from sweeper.cli import main

    memory.CPU_BYTES = int(memory.GPU_SHARE * GPU_BYTES)
    with redirect_stdout(None):
        assert main(["train", str(spec), "--out", str(out), "--json"]) == 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def lengthened(path: Path, frames: int) -> Path:
    document = json.loads(short_validation(path, 1, 10).read_text())
    for entry in (*document["videos"], *document["annotations"]):
        entry |= {
            name: entry[name] * (frames // 10) for name in ("file_names", "segmentations", "areas") if name in entry
        }
    path.write_text(json.dumps(document))
    return path


def main(scratch: Path) -> None:
    paper = {"extends": "r50", "scenario": "8", "model.weights": None}
    paper["data"] = {"train": REAL_VIDEOS / "train.json", "frames": REAL_VIDEOS / "JPEGImages"}
    untrained = {"base": {"iterations": 0, "prompts": False, "loss.isc": 0}}
    cases = {
        f"validation of {WINDOW} frames, one window": (WINDOW, untrained),
        f"validation of {6 * WINDOW} frames": (6 * WINDOW, untrained),
        "step 0: 16 clips, short side 480": (10, {"base.iterations": 2, "clips.short_sides": [480]}),
    }
    for number, (name, (frames, settings)) in enumerate(cases.items()):
        valid = {"data.valid": lengthened(scratch / "valid.json", frames)}
        spec = spec_file(scratch / "spec.yaml", paper, valid, settings)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row(name, process.submit(peak_of_train, spec, scratch / str(number)).result(), "GB")
