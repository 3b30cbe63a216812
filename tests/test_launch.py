"""What `launch` would submit, and `fetch`."""

import os
import shlex
import subprocess

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from sweeper.cli import main
from tests.helpers import COMMAND, spec_file
from tests.processes import ROOT

AWKWARD = """it's a "$HOME" $(touch pwned): #x"""


@pytest.fixture
def dry_run(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "secret-token")
    monkeypatch.setenv("WANDB_API_KEY", "secret-key")

    def run(target, *settings):
        overrides = [f"--set={setting}" for setting in settings]
        assert main(["launch", "demo", "--on", target, "--out", str(tmp_path / AWKWARD), "--dry-run", *overrides]) == 0
        text = capsys.readouterr().out
        assert "secret-" not in text
        assert not list(tmp_path.iterdir())
        return text

    return run


def command_for(out):
    return [
        "env",
        f"CRISP_WEIGHTS={out}/weights",
        "crisp-sweep",
        "run",
        f"{out}/spec.yaml",
        "--out",
        str(out),
        "--address",
        "auto",
    ]


def test_ray(dry_run, tmp_path):
    out = tmp_path / AWKWARD
    assert shlex.split(dry_run("ray")) == command_for(out)


def test_slurm(dry_run):
    block = "{partition: gpu, account: lab, qos: long, time: 2-00:00:00, nodes: 3, gpus: 4, gpu_type: a100}"
    script = dry_run("slurm", f"slurm={block}", "slurm.options=[--exclusive]", "slurm.setup=[module load cuda]")
    directives = {line.removeprefix("#SBATCH --") for line in script.splitlines() if line.startswith("#SBATCH")}
    assert directives > {
        "partition=gpu",
        "account=lab",
        "qos=long",
        "time=2-00:00:00",
        "nodes=3",
        "gres=gpu:a100:4",
        "exclusive",
    }
    assert script.rindex("#SBATCH") < script.index("module load cuda") < script.index("srun")
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize("setting", ['slurm.partition="a\\nb"', 'slurm.options=["--a\\nrm"]', "kuberay.namespace=A_b"])
def test_text_that_would_become_a_command_is_refused(setting, refused, tmp_path):
    assert "should match" in refused(
        "launch", "demo", "--on", "slurm", "--out", tmp_path, "--dry-run", "--set", setting
    )


def test_kuberay(dry_run, tmp_path):
    job = YAML(typ="safe").load(dry_run("kuberay", "kuberay={workers: 3, gpus: 2, wandb_secret: keys, image: 'a: b'}"))
    spec, cluster, out = job["spec"], job["spec"]["rayClusterSpec"], tmp_path / AWKWARD
    assert (job["apiVersion"], job["kind"], cluster["authOptions"]) == ("ray.io/v1", "RayJob", {"mode": "token"})
    assert shlex.split(spec["entrypoint"]) == command_for(out)
    (workers,) = cluster["workerGroupSpecs"]
    assert workers["replicas"] == 3
    assert workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    for group in (cluster["headGroupSpec"], workers):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"], "spec": group["template"]["spec"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
        assert pod["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": "crisp-shared"}


def test_kuberay_submits_with_kubectl_from_the_shared_volume(tmp_path, monkeypatch, refused):
    (tmp_path / "kubectl").write_text('#!/bin/sh\ncp "$3" "$0.$1"\n')
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    os.environ["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    launch = ["launch", str(spec_file(tmp_path / "spec.yaml")), "--on", "kuberay", "--out", str(tmp_path / "out")]
    assert "outside kuberay.mount_path" in refused(*launch)
    subprocess.run([*COMMAND, *launch, "--set", f"kuberay.mount_path={tmp_path}"], check=True, env=os.environ)
    assert "kind: RayJob" in (tmp_path / "kubectl.create").read_text()
    assert (tmp_path / "out" / "spec.yaml").exists()


def test_the_cluster_file_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(YAML(typ="safe").load(ROOT / "launch" / "ray-cluster.yaml")))


def test_after_fetch_no_network_and_no_home_is_needed(tmp_path, isolated):
    spec = spec_file(tmp_path / "spec.yaml", {"text_encoder": {}})
    environment = os.environ | {"CRISP_WEIGHTS": str(tmp_path / "weights")}
    fetched = subprocess.run([*COMMAND, "fetch", spec], env=environment, check=True, capture_output=True, text=True)
    assert fetched.stdout.startswith(str(tmp_path / "weights"))
    bare = environment | {"HOME": str(tmp_path), "HF_HOME": str(tmp_path)}
    subprocess.run([*isolated, *COMMAND, "train", spec, "--out", tmp_path / "out"], env=bare, check=True)
