"""Real processes meet real faults, and then the same command finishes the sweep with the numbers of an unbroken one."""

import json
import os
import random
import signal
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from crisp.errors import InputError
from crisp.files import read_header
from tests.helpers import COMMAND, crisp_sweep, spec_file, status_of
from tests.processes import edited_source, until
from tests.wandb_files import offline_runs

SWEEP = {
    "search": {
        "incremental.lr": {"low": 1e-4, "high": 1e-2, "log": True},
        "incremental.iterations_per_class": [40, 60],
    },
    "sweep": {"trials": 6, "share": 3, "pruner": "median"},
    "base.iterations": 120,
    "incremental.iterations_per_class": 50,
    "checkpoint_seconds": 0.05,
}
QUICK = {
    "base.iterations": 3,
    "search": {"incremental.lr": {"low": 1e-4, "high": 1e-2}},
    "sweep": {"trials": 2, "share": 1},
}


def results(out):
    status = status_of(out)
    assert status["state"] == "finished"
    banks = {path.relative_to(out): read_header(path)["digest"] for path in out.glob("trials/*/banks/*")}
    assert [run.config["trial"] for run in offline_runs(out)] == [trial["id"] for trial in status["trials"]]
    assert not [*out.rglob("*.part"), *out.glob("checkpoints/*")]
    return [[trial[name] for name in ("id", "state", "params", "pack", "steps")] for trial in status["trials"]], banks


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    spec = spec_file(folder / "spec.yaml", SWEEP)
    crisp_sweep("run", spec, "--out", folder / "out")
    return SimpleNamespace(spec=spec, results=results(folder / "out"))


def trials(out):
    with suppress(InputError):
        return status_of(out)["trials"]
    return []


def next_worker(out, known, driver):
    """The process id of a worker that has just begun."""

    def fresh():
        return {trial["placements"][-1]["process"] for trial in trials(out) if trial["state"] == "running"} - known

    (process,) = until(fresh, watching=driver)
    known.add(process)
    return process


def latest_checkpoint(out):
    with suppress(OSError):
        return max((path.stat().st_mtime_ns for path in out.glob("checkpoints/[!.]*")), default=0)
    return 0


@pytest.mark.slow
def test_sigkill_at_twenty_random_moments(unbroken, family, tmp_path):
    out, rng, known, steps, driver = tmp_path / "out", random.Random(0), set(), [], None
    command = [*COMMAND, "run", unbroken.spec, "--out", out]
    for moment in range(20):
        driver = driver or family.start(*command)
        worker, before = next_worker(out, known, driver), latest_checkpoint(out)
        until(lambda before=before: latest_checkpoint(out) > before, watching=driver)
        time.sleep(rng.uniform(0, 0.4))
        steps.append(max(len(trial["steps"]) for trial in trials(out)))
        family.alive()
        if moment % 3 == 1:
            driver.kill()
            driver.wait()
            assert status_of(out)["state"] == "stopped"
            driver = None
        else:
            os.kill(worker, signal.SIGKILL)
    family.finish(driver or family.start(*command))
    assert steps[0] == 0 < steps[-1]
    assert results(out) == unbroken.results


def test_signals_a_time_budget_cut_files_and_a_move(unbroken, family, tmp_path, refused):
    out, known = tmp_path / "out", set()
    command = [*COMMAND, "run", unbroken.spec, "--out", out, "--set", "checkpoint_seconds=1000"]
    for number in (signal.SIGINT, signal.SIGTERM):
        driver = family.start(*command)
        next_worker(out, known, driver)
        until(lambda: list(out.glob("shared/*/base.lock")), watching=driver)
        assert "Another run is using" in refused(*command[len(COMMAND) :])
        family.alive()
        os.killpg(driver.pid, number)  # As a terminal does.
        assert "Run the same command to resume" in family.finish(driver, 128 + number)
        until(lambda: not family.alive(), seconds=15)
        assert status_of(out)["state"] == "stopped"
        assert all(trial["state"] != "running" for trial in trials(out))
    assert list(out.glob("checkpoints/*"))
    for path in (out / "studies.log", *out.glob("checkpoints/*")):
        path.write_bytes(path.read_bytes()[:-30])
    assert "same command" in family.run(*command, "--set", "sweep.timeout=0.001")
    moved = out.rename(tmp_path / "moved")
    family.run(*COMMAND, "run", unbroken.spec, "--out", moved)
    assert results(moved) == unbroken.results


@pytest.mark.slow
def test_a_full_disk(unbroken, sandbox, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=64m", "none", disk)
    out, command = sandbox.root / disk.relative_to("/") / "out", [*COMMAND, "run", unbroken.spec, "--out", disk / "out"]
    driver = sandbox.start(*command)
    until(lambda: list(out.glob("shared/*/base.safetensors")), watching=driver)
    fill = 'while ! grep -q crisp-sweep: "$1"; do cat /dev/zero >>"$0"; sleep 0.05; done 2>/dev/null'
    sandbox.run("sh", "-c", fill, disk / "filler", driver.log)
    assert "No space left on device" in sandbox.finish(driver, 1)
    assert json.loads(sandbox.run(*COMMAND, "status", disk / "out", "--json"))["state"] in ("stopped", "failed")
    sandbox.run("rm", disk / "filler")
    sandbox.run(*command)
    sandbox.run("cp", "-r", disk / "out", tmp_path / "out")
    assert results(tmp_path / "out") == unbroken.results


@pytest.mark.slow
def test_a_bug_in_every_trial_stops_the_sweep_and_mixed_sources_are_named(family, tmp_path):
    out = tmp_path / "out"
    command = [*COMMAND, "run", spec_file(tmp_path / "spec.yaml", QUICK), "--out", out, "--set"]
    bug = edited_source(
        tmp_path / "source", "crisp/training/losses.py", "\ndef correlation_loss(*_):\n    return {}['bug']\n"
    )
    assert "KeyError: 'bug'" in family.run(*command, "sweep.trials=500", status=1, **bug)
    assert (status_of(out)["state"], [trial["state"] for trial in trials(out)]) == ("failed", ["failed"] * 2)
    assert "correlation_loss" in (out / "errors" / "pack-0.txt").read_text()
    assert "mixes trials from different versions" in family.run(*command, "sweep.trials=3")
    assert [trial["state"] for trial in trials(out)] == ["complete"] * 3
    assert len(status_of(out)["sources"]) == 2


def test_a_ray_that_does_not_start_costs_one_message(tmp_path):
    spec, broken = spec_file(tmp_path / "spec.yaml", QUICK), os.environ | {"RAY_OVERRIDE_RESOURCES": '{"fast": -1}'}
    done = crisp_sweep("run", spec, "--out", tmp_path / "out", status=1, env=broken)
    assert "Ray did not start on this machine (Resource quantities" in done.stderr
    assert status_of(tmp_path / "out")["state"] == "stopped"
