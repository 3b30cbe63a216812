"""A Ray cluster of several nodes and a one-node Slurm, each inside a network with nothing but loopback."""

import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from crisp.errors import InputError
from sweeper.execution.cluster import private_home
from tests.conftest import unavailable
from tests.helpers import COMMAND, spec_file, status_of, write_videos
from tests.processes import kill_tree, until
from tests.test_faults import trials

AWKWARD = """it's a "$HOME" `x` %j"""
SEARCH = {"search": {"incremental.lr": {"low": 1e-4, "high": 1e-2}}, "sweep": {"share": 2, "sampler": "random"}}
WANDB_KEY = "k" * 40


def assert_no_secret(secret, *folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file() and path.stat().st_size < 1e7]
    assert files
    assert [path for path in files if secret.encode() in path.read_bytes()] == []


@pytest.fixture
def cluster(sandbox):
    """A head without CPUs or GPUs, and a way to add nodes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # The nodes' home has no downloaded weights.
        home = private_home(Path(scratch)) | {"HF_HOME": scratch}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        sandbox.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "PATH": path}
        common = ["ray", "start", "--block", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]

        def start(*options, prefix=()):
            node = sandbox.start(*prefix, *common, *options, **home)
            until(lambda: "Ray runtime started" in node.log.read_text(), watching=node)
            return node

        start("--head", "--num-cpus=0", "--num-gpus=0", f"--temp-dir={scratch}")
        sandbox.add_node = lambda *options, **more: start("--address=127.0.0.1:6379", *options, **more)
        yield sandbox
        sandbox.end()


@pytest.mark.slow
def test_a_sweep_through_the_jobs_api_outlives_a_node_and_takes_on_a_new_one(cluster, tmp_path):
    from sweeper.cli import main

    assert main(["fetch", "demo"]) == 0
    first = cluster.add_node("--num-cpus=2", "--num-gpus=2")
    out = tmp_path / AWKWARD
    settings = {"text_encoder": {}, "base": {"prompts": False, "loss.isc": 0}, "incremental.iterations_per_class": 30}
    spec = spec_file(tmp_path / "spec.yaml", SEARCH, settings, {"sweep.trials": 8})
    launch = [*COMMAND, "launch", spec, "--on", "ray", "--out", out, "--address", "http://127.0.0.1:8265"]
    assert "Cannot reach Ray's Jobs API" in cluster.run(*launch, status=2, RAY_AUTH_TOKEN="0" * 64)
    job, most = cluster.start(*launch), []

    def packs_by_gpu():
        packs = defaultdict(set)
        for trial in trials(out):
            if trial["state"] == "running":
                (gpu,) = trial["placements"][-1]["gpus"]
                packs[trial["placements"][-1]["node"], gpu].add(trial["pack"])
        assert all(len(own) == 1 for own in packs.values())
        most.append(len(packs))
        return packs

    until(lambda: len(packs_by_gpu()) == 2, watching=job)
    cluster.add_node("--num-cpus=1", "--num-gpus=1")
    until(lambda: len(packs_by_gpu()) == 3, watching=job)
    kill_tree(first)
    until(lambda: packs_by_gpu() is None or job.poll() is not None, seconds=400)
    log = cluster.finish(job)
    assert "The sweep is finished" in log
    assert "torch cannot use the GPU" in log or all(
        own["device"] == "cuda" for t in trials(out) for own in t["placements"]
    )
    assert [trial["state"] for trial in trials(out)] == ["complete"] * 8
    assert any(len({own["node"] for own in trial["placements"]}) == 2 for trial in trials(out))
    assert_no_secret(cluster.environment["RAY_AUTH_TOKEN"], out)


@pytest.mark.slow
def test_nodes_that_cannot_do_the_work_are_named_before_any_training(cluster, tmp_path):
    _, data = write_videos(tmp_path / "data")
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path / "data"]
    cluster.add_node("--num-cpus=1", "--num-gpus=0", prefix=hidden)
    run = [*COMMAND, "run", spec_file(tmp_path / "spec.yaml", {"data": data}), "--out", tmp_path / "out"]
    run += ["--address", "127.0.0.1:6379"]
    assert f"does not see {tmp_path / 'data'}" in cluster.run(*run, status=2)
    assert "asks for 1 CPUs and 1 GPUs" in cluster.run(*run, "--set", "resources.gpus=1", status=2)
    assert (status_of(tmp_path / "out")["state"], trials(tmp_path / "out")) == ("stopped", [])


def test_a_node_with_another_version_is_refused():
    from sweeper.execution.checks import Expectations

    with pytest.raises(InputError, match=r"and the driver 0\.0\.1\+abc"):
        Expectations("0.0.1+abc", []).check()


@pytest.fixture
def slurm(sandbox):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        unavailable("Slurm and munge are not installed")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        (folder / "key").write_bytes(secrets.token_bytes(64))
        (folder / "key").chmod(0o600)
        (folder / "slurm.conf").write_text(f"""
            ClusterName=test
            SlurmctldHost={host}(127.0.0.1)
            AuthInfo=socket={folder}/munge,cred_expire=5
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/control.pid
            SlurmdPidFile={folder}/node.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            SchedulerParameters=sched_interval=1,batch_sched_delay=0
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
            NodeName={host} NodeAddr=127.0.0.1 CPUs=2
            PartitionName=short Nodes=ALL State=UP
            """)
        sandbox.environment |= {"SLURM_CONF": str(folder / "slurm.conf")}
        # Slurm looks up only addresses of a kind that the machine has apart from 127.0.0.1.
        sandbox.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        files = [
            f"--{option}={folder}/{own}"
            for option, own in (("socket", "munge"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed"))
        ]
        munge = sandbox.start("munged", "--foreground", "--force", *files)
        until((folder / "munge").exists, watching=munge)
        control, _ = sandbox.start("slurmctld", "-D"), sandbox.start("slurmd", "-D")
        until(lambda: "idle" in sandbox.run("sh", "-c", "sinfo || true"), seconds=60, watching=control)
        yield sandbox
        sandbox.run("scancel", "--partition=short")
        sandbox.end()


@pytest.mark.slow
def test_two_batch_jobs_share_a_node_and_one_requeues_at_its_time_limit(slurm, tmp_path):
    block = {"partition": "short", "time": "30", "gpus": 0, "cpus": 1, "options": ["--comment='two words'"]}
    block["setup"] = ["echo set up with $SLURM_CPUS_PER_TASK core"]
    spec = spec_file(tmp_path / "spec.yaml", SEARCH, {"slurm": block, "sweep.trials": 2, "base.iterations": 300})
    outs, jobs = [tmp_path / AWKWARD, tmp_path / "other"], []
    for out in outs:
        jobs.append(
            slurm.run(*COMMAND, "launch", spec, "--on", "slurm", "--out", out, WANDB_API_KEY=WANDB_KEY).split()[-1]
        )

    def logs():
        return "".join(path.read_text() for out in outs for path in out.glob("slurm-*.log"))

    def running(out):
        assert len(slurm.run("squeue", "--noheader").splitlines()) == 2, logs()
        return any(trial["state"] == "running" for trial in trials(out))

    until(lambda: all(map(running, outs)))
    slurm.run("scancel", "--batch", "--signal=USR1", jobs[0])
    until(lambda: not slurm.run("squeue", "--noheader"), seconds=400)
    assert "Restarts=1" in slurm.run("scontrol", "show", "job", jobs[0]), logs()
    assert [status_of(out)["state"] for out in outs] == ["finished"] * 2, logs()
    assert [len(trials(out)[0]["placements"]) for out in outs] == [2, 1]
    assert [trial["steps"] for trial in trials(outs[0])] == [trial["steps"] for trial in trials(outs[1])]
    assert logs().count("set up with 1 core") == 3
    assert "Traceback" not in logs()
    assert_no_secret(WANDB_KEY, *outs)
