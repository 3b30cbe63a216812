"""The Python interface: run a sweep, read its results, export a model and predict with it.

Mistakes in the input raise `crisp.errors.InputError`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from crisp.evaluation.prediction import Predictor
from sweeper.folder import Folder
from sweeper.predict import results_for
from sweeper.results import export as exports
from sweeper.results.export_folder import read_export
from sweeper.results.status import Status
from sweeper.spec.reading import read_spec

__all__ = ["Model", "export", "results", "run"]


def run(spec: str | Path, out: str | Path, overrides: Sequence[str] = (), address: str | None = None) -> pd.DataFrame:
    """Run or resume a sweep, with overrides as for `--set`, and return its `results`."""
    from sweeper.run import run as run_sweep

    if run_sweep(read_spec(spec, overrides), Folder(Path(out)), address):
        raise RuntimeError(Folder(Path(out)).read()["error"] or "The sweep was stopped. The same call resumes it.")
    return results(out)


def results(folder: str | Path) -> pd.DataFrame:
    """A row for each step of each trial, as `status --csv` gives them."""
    return pd.DataFrame(Status(Folder(Path(folder))).rows())


def export(
    folder: str | Path,
    to: str | Path,
    trial: int | None = None,
    study: str | None = None,
    max_forgetting: float | None = None,
) -> "Model":
    """Export as the command does, and open the export."""
    exports.export(Path(folder), Path(to).expanduser(), exports.Choice(trial, study, max_forgetting))
    return Model(to)


class Model:
    """An export, ready to predict. `overrides` can change its inference settings."""

    def __init__(self, path: str | Path, overrides: Sequence[str] = (), device: str | None = None) -> None:
        model, self.config = read_export(Path(path).expanduser(), list(overrides))
        self.classes = model.classes
        self._predictor = Predictor(model, self.config, device)

    def predict(self, source: str | Path, frames: str | Path | None = None) -> list[dict[str, Any]]:
        """YouTube-VIS results for a video file, a folder of frames, or an annotation file with its `frames`."""
        folder = Path(frames).expanduser() if frames else None
        return list(results_for(self._predictor, Path(source).expanduser(), folder, None))
