"""A model on disk: the base in full, and for each later step the tensors it changed, chained by hashes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crisp.errors import InputError
from crisp.seeds import digest
from crisp.tensors import Tensors, load_tensors, save_tensors, tensors_digest


@dataclass(frozen=True)
class Snapshot:
    """All weights after a step."""

    weights: Tensors
    digest: str | None = None


NOTHING = Snapshot({})


def save_step(path: Path, changed: Tensors, parent: str | None, facts: dict[str, Any]) -> str:
    """Write what a step changed in the snapshot whose digest is `parent`. Returns the new digest."""
    own = digest([parent, tensors_digest(changed)])
    save_tensors(path, changed, {"parent": parent, "digest": own, **facts})
    return own


def load_step(path: Path, below: Snapshot = NOTHING) -> Snapshot:
    changed, header = load_tensors(path)
    if header["parent"] != below.digest:
        raise InputError(f"{path} was trained on other weights than the step before it. Keep a trial's files together.")
    if header["digest"] != digest([below.digest, tensors_digest(changed)]):
        raise InputError(f"{path} is damaged: its tensors do not match their hash. Restore it from a copy.")
    return Snapshot(below.weights | changed, header["digest"])
