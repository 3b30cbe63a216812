"""Optuna's journal file, made to survive a kill or a full disk."""

import os
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend


class _NoLock:
    """Optuna's lock file would outlive a killed run. The sweep folder's own lock admits only one writer."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Journal(JournalFileBackend):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _NoLock())  # type: ignore[arg-type]
        self._path = path

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        # Optuna ignores a last line that was cut short, but appending to one spoils the file for good.
        with self._path.open("r+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        super().append_logs(logs)
