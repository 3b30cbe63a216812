"""An export on disk: `config.yaml`, `model.safetensors` and `metrics.json`."""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from crisp.errors import InputError
from crisp.files import FORMAT
from crisp.model.weights import fitting
from crisp.settings import Config
from crisp.trained import Trained
from sweeper.provenance import source
from sweeper.spec.reading import read_spec, to_yaml

FILES = ("config.yaml", "model.safetensors", "metrics.json")


def check_free(to: Path) -> None:
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"{to} already holds files. Give a new or empty folder.")


def write_export(
    to: Path, model: Trained, config: Config, steps: list[Any], identity: dict[str, Any], origin: dict[str, Any]
) -> None:
    provenance = origin | {
        "exported_by": source(),
        "versions": {name: version(name) for name in ("torch", "numpy", "open_clip_torch")},
        "seed": config.seed,
        "digests": {name: identity.get(name) for name in ("data.train", "data.valid", "model.weights")},
    }
    metrics = {"format": FORMAT, "classes": model.classes, "steps": steps, "provenance": provenance}
    to.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=to) as scratch:
        Path(scratch, "config.yaml").write_text(to_yaml(config), encoding="utf-8")
        Path(scratch, "metrics.json").write_text(json.dumps(metrics, indent=1), encoding="utf-8")
        model.save(Path(scratch, "model.safetensors"))
        for name in FILES:
            shutil.move(Path(scratch, name), to / name)


def read_export(path: Path, overrides: list[str] | None = None) -> tuple[Trained, Config]:
    if not all((path / name).is_file() for name in FILES[:2]):
        raise InputError(f"{path} is not an export. Make one with `crisp-sweep export DIR --to OUT`.")
    model, config = Trained.load(path / "model.safetensors"), read_spec(path / "config.yaml", overrides or []).config
    fitting(model.weights, config.model, path / "model.safetensors")
    return model, config
