"""A sweep's folder: its layout, its format, its state and its lock."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from crisp.errors import InputError
from crisp.files import FORMAT, check_format, read_json, write_text

State = Literal["running", "stopped", "finished", "failed"]


@dataclass(frozen=True)
class Folder:
    path: Path
    kind: Literal["sweep", "sequence", "step"] = "sweep"
    """`run` makes sweeps, `train` single sequences, and `train --from` single steps."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser().resolve())

    @property
    def record(self) -> Path:
        return self.path / "studies.log"

    @property
    def spec(self) -> Path:
        return self.path / "spec.yaml"

    def trial(self, number: int) -> Path:
        return self.path / "trials" / str(number)

    @property
    def _manifest(self) -> Path:
        return self.path / f"{self.kind}.json"

    @property
    def _lock(self) -> Path:
        return self.path / f".{self.kind}.lock"

    def read(self) -> dict[str, Any]:
        """The manifest. A run that died without saying so counts as stopped."""
        if not self._manifest.is_file():
            raise InputError(f"{self.path} holds no {self.kind}. Give the folder that was named as --out.")
        manifest: dict[str, Any] = read_json(self._manifest)
        check_format(manifest, self._manifest)
        if manifest["state"] == "running":
            try:
                with FileLock(self._lock, timeout=0):
                    return read_json(self._manifest) | {"state": "stopped"}
            except Timeout:
                pass
        return manifest

    def mark(self, state: State, **facts: Any) -> None:
        """Set the state and the given facts, and keep the others."""
        before = read_json(self._manifest) if self.exists else {"id": secrets.token_hex(4)}
        write_text(
            self._manifest, json.dumps(before | {"format": FORMAT, "state": state, "error": None} | facts, indent=1)
        )

    @property
    def exists(self) -> bool:
        return self._manifest.exists()

    def check_usable(self) -> None:
        if self.exists:
            self.read()
        elif self.path.exists() and (
            not self.path.is_dir() or any(not own.name.startswith(f".{self.kind}.") for own in self.path.iterdir())
        ):
            raise InputError(f"{self.path} holds other files, and no {self.kind}. Give a new or empty folder as --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one run. The system drops the lock when the process dies."""
        self.check_usable()
        lock = FileLock(self._lock, timeout=1)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, stop it, or give another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Give another --out.") from None
        try:
            for leftover in self.path.rglob(".*.part"):  # Of a run that was killed while it wrote.
                leftover.unlink(missing_ok=True)
            yield
        finally:
            lock.release()
