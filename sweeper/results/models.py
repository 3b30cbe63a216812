"""A trial's whole model, put together from its folder. It needs no data."""

from pathlib import Path
from typing import Any

from crisp.layout import shared_file
from crisp.settings import Config
from crisp.trained import Trained
from sweeper.spec.reading import read_spec


def config_of(trial: Path) -> Config:
    return read_spec(trial / "config.yaml").config


def model_of(root: Path, trial: Path, facts: dict[str, Any], steps: int) -> Trained:
    """After `steps` steps. `facts` is what `crisp.levels.model_facts` gave for its config."""
    return Trained.merged(shared_file(root, facts["base"], "base"), trial, steps, facts["class_ids"])
