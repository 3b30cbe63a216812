"""An export on disk: `config.yaml`, `model.safetensors` and `metrics.json`."""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from crisp.errors import InputError
from crisp.files import FORMAT, replacing, write_text
from crisp.model.weights import fitting
from crisp.plugins import additions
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
    own = read_spec(path / "config.yaml")
    if (config.architecture, config.appearance_stages) != (own.architecture, own.appearance_stages):
        raise InputError(f"{path} was trained as {own.architecture}, with its own heads. Leave that --set out.")
    if any(override.partition("=")[0].strip() == "plugins" for override in overrides or []):
        additions(config.plugins)  # Only those that the user names, such as one that registers the backbone.
    fitting(model.weights, config.model, path / "model.safetensors")
    return model, config


def add_detectron2_files(to: Path, model: Trained, config: Config) -> None:
    """`detectron2.yaml` and `model.pth`, for `crisp.detectron.meta_architecture`. Writing them needs no detectron2."""
    # yacs would read bare JSON as a Python value.
    own = {"SETTINGS": "json:" + config.model_dump_json(), "STEPS": [list(step.classes) for step in model.steps]}
    sizes = {"MIN_SIZE_TEST": config.clips.test_short_side, "MAX_SIZE_TEST": config.clips.max_long_side}
    tree = {
        "VERSION": 2,
        "MODEL": {"META_ARCHITECTURE": "CrispVideo", "WEIGHTS": str((to / "model.pth").resolve()), "CRISP": own},
        "INPUT": {"FORMAT": "RGB", **sizes},
    }
    # As JSON, since its YAML 1.1 would take bare names such as `no` for other things than text.
    write_text(to / "detectron2.yaml", json.dumps(tree, indent=2, ensure_ascii=False))
    with replacing(to / "model.pth") as path:
        torch.save({"model": model.weights}, path)
