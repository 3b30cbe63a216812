"""Uploading offline W&B runs, in a process of its own that training never waits for."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from netrc import NetrcParseError, netrc
from pathlib import Path
from urllib.parse import urlsplit

RUNS_AT_A_TIME = 200


def logged_in() -> bool:
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return bool(os.environ.get("WANDB_API_KEY")) or host in netrc(os.environ.get("NETRC")).hosts
    except (OSError, NetrcParseError):
        return False


def is_uploaded(run: Path) -> bool:
    return any(run.glob("*.wandb.synced"))


class Uploader:
    """W&B marks each run that it has taken, so none goes twice, whoever uploads the rest and when."""

    def __init__(self) -> None:
        self._runs: list[Path] = []
        self._tried: set[Path] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, run: Path) -> None:
        self._runs.append(run)

    @property
    def missing(self) -> list[Path]:
        return [run for run in self._runs if not is_uploaded(run)]

    def advance(self) -> bool:
        """Start the next upload if none is under way. False once every run has had its try."""
        if self._process and self._process.poll() is None:
            return True
        runs = [run for run in self._runs if run not in self._tried][:RUNS_AT_A_TIME]
        self._tried.update(runs)
        if runs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "wandb", "sync", "--yes", *map(str, runs)],
                env={name: value for name, value in os.environ.items() if name not in ("WANDB_MODE", "WANDB_SERVICE")},
                cwd=runs[0].parents[1],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return bool(runs)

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
