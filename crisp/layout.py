"""Where a sequence keeps its files."""

from pathlib import Path


def bank_file(trial: Path, step: int) -> Path:
    return trial / "banks" / f"step-{step}.safetensors"


def table_file(trial: Path, step: int) -> Path:
    """What validation observed of the step's queries."""
    return trial / "tracks" / f"step-{step}.safetensors"


def shared_file(root: Path, key: str, name: str) -> Path:
    return root / "shared" / key / f"{name}.safetensors"


def checkpoint_file(root: Path, key: str) -> Path:
    return root / "checkpoints" / f"{key}.safetensors"
