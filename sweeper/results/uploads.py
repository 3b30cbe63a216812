"""Uploading offline W&B runs, in a process of its own that training never waits for."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from netrc import NetrcParseError, netrc
from pathlib import Path
from urllib.parse import urlsplit

from crisp.errors import InputError

RUNS_AT_A_TIME = 200
_NOT_FOR_UPLOADS = ("WANDB_MODE", "WANDB_SERVICE", "WANDB_SILENT", "WANDB_QUIET")
_RECEIPT = "uploaded"


def logged_in() -> bool:
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return bool(os.environ.get("WANDB_API_KEY")) or host in netrc(os.environ.get("NETRC")).hosts
    except (OSError, NetrcParseError):
        return False


def check_logged_in() -> None:
    if not logged_in():
        raise InputError("You are not logged in to W&B. Run `wandb login`, or set WANDB_API_KEY.")


def is_uploaded(run: Path) -> bool:
    return (run / _RECEIPT).exists()


class Uploader:
    """Leaves a receipt in each run that has arrived whole, so that none goes twice, whoever uploads the rest.

    W&B's own mark and exit status would not do: both say success for a run whose history the server refused.
    """

    def __init__(self) -> None:
        self._runs: list[Path] = []
        self._tried: set[Path] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._batch: list[Path] = []

    def add(self, run: Path) -> None:
        self._runs.append(run)

    @property
    def missing(self) -> list[Path]:
        return [run for run in self._runs if not is_uploaded(run)]

    def advance(self) -> bool:
        """Start the next upload if none is under way. False once every run has had its try."""
        busy = self._process and self._process.poll() is None
        self._write_receipts()
        if busy:
            return True
        self._batch = runs = [run for run in self._runs if run not in self._tried][:RUNS_AT_A_TIME]
        self._tried.update(runs)
        if runs:
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "wandb", "sync", "--yes", "--no-skip-synced", *map(str, runs)],
                    env={name: value for name, value in os.environ.items() if name not in _NOT_FOR_UPLOADS},
                    cwd=runs[0].parents[1],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        return bool(runs)

    @property
    def _log(self) -> Path:
        return self._batch[0].parent / "upload.log"

    def _write_receipts(self) -> None:
        text = self._log.read_text(encoding="utf-8", errors="replace") if self._batch else ""
        finished, failed = (
            set(re.findall(own, text)) for own in (r"/([\w-]+)\] Finished syncing", r"ERROR \[.*?/([\w-]+)\]")
        )
        for run in self._batch:
            if run.name.split("-", 3)[-1] in finished - failed:
                (run / _RECEIPT).touch()

    def finish(self, patience: float, hurry: Callable[[], bool]) -> None:
        """Wait for as long as some run gets through every `patience` seconds."""
        left, deadline = len(self.missing), time.monotonic() + patience
        while not hurry() and time.monotonic() < deadline and self.advance():
            time.sleep(0.5)
            if len(self.missing) < left:
                left, deadline = len(self.missing), time.monotonic() + patience
        if self._process and self._process.poll() is None:
            for number in (signal.SIGINT, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self._process.pid, number)
                    self._process.wait(2)
