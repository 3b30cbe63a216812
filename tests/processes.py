"""Starting, watching and ending the real processes of a test, and no others."""

import os
import shutil
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]


def until(condition, seconds=180, watching=None):
    """Waits for a true value, and returns it. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "never happened"
        assert watching is None or watching.poll() is None or condition(), watching.log.read_text()
        time.sleep(0.1)
    return value


class Family:
    """Processes that carry one mark in their environment, however far they stray from their parent."""

    def __init__(self, logs, prefix=(), **environment):
        self.logs, self.prefix, self.mark = logs, list(prefix), uuid.uuid4().hex
        self.environment = os.environ | {"TEST_FAMILY": self.mark} | environment
        self._seen = set()

    def start(self, *command, cwd=None, **environment):
        log = self.logs / f"{uuid.uuid4().hex[:8]}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self.prefix, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=self.environment | environment,
                cwd=cwd,
                start_new_session=True,
            )
        process.log = log
        return process

    def run(self, *command, status=0, **options):
        return self.finish(self.start(*command, **options), status)

    def finish(self, process, status=0):
        process.wait(600)
        text = process.log.read_text()
        assert process.returncode == status, text
        assert "Traceback" not in text, text
        return text

    def alive(self):
        """Ray's workers overwrite their environment with their title, so descendants are remembered too."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_FAMILY") == self.mark:
                    self._seen |= {process, *process.children(recursive=True)}
        alive = []
        for process in self._seen:
            with suppress(psutil.Error):
                alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return alive

    def end(self):
        for process in self.alive():
            with suppress(psutil.Error):
                process.kill()


def kill_tree(process):
    parent = psutil.Process(process.pid)
    for own in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            own.kill()


def edited_source(folder, file, addition):
    """A copy of the program with lines added to one file. Run with it as the working directory and PYTHONPATH."""
    for package in ("crisp", "sweeper"):
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    with (folder / file).open("a") as source:
        source.write(addition)
    return {"cwd": folder, "PYTHONPATH": str(folder)}
