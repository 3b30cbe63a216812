"""The `launch` and `fetch` commands."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from crisp.downloads import FOLDER_VARIABLE, weights_folder
from crisp.errors import InputError
from crisp.files import write_text
from sweeper.folder import Folder
from sweeper.launch.kuberay import check_on_volume, ray_job
from sweeper.launch.slurm import batch_script
from sweeper.spec.models import Spec

_CLIENTS = {"slurm": ("sbatch", "slurm.sbatch"), "kuberay": ("kubectl", "rayjob.yaml")}


def fetch(spec: Spec) -> list[Path]:
    """Check the spec, which downloads whatever weights any of its trials may need. Returns their files."""
    from sweeper.plan import checked_studies

    return sorted({path for study in checked_studies(spec) for path in study.files})


def launch(
    spec: Spec, target: str, folder: Folder, address: str | None, dry_run: bool, arguments: list[str] | None = None
) -> int:
    """Submit `run`, or the command in `arguments`. Returns the exit status."""
    arguments = arguments or ["run", str(folder.spec), "--out", str(folder.path)]
    folder.check_usable()
    if address and target != "ray":
        raise InputError(f"--on {target} starts a cluster of its own. Leave --address out, or use --on ray.")
    # Every node sees the sweep's folder, which cannot be said of the user's home.
    weights = weights_folder() or folder.path / "weights"
    run = shlex.join(["env", f"{FOLDER_VARIABLE}={weights}", "crisp-sweep", *arguments, "--address", "auto"])
    if target == "slurm":
        text = batch_script(spec.slurm, arguments, folder.path, weights)
    elif target == "kuberay":
        text = ray_job(spec.kuberay, run)
    else:
        text = run + "\n"
    if dry_run:
        print(text, end="")
        return 0
    if target == "ray":
        from sweeper.execution.jobs import Jobs

        jobs = Jobs(address)
        _prepare(spec, folder, weights, target)
        return jobs.run(run)
    client, name = _CLIENTS[target]
    if not shutil.which(client):
        raise InputError(
            f"--on {target} needs `{client}`, which is not on the PATH. Launch from a machine that has it."
        )
    _prepare(spec, folder, weights, target)
    write_text(folder.path / name, text)
    options = [name] if target == "slurm" else ["create", "--filename", name]
    if target == "slurm" and "%" in str(folder.path):  # Slurm would expand it in the path of the log.
        options.insert(0, f"--output={str(folder.path).replace('%', '%%')}/slurm-%j.log")
    return 1 if subprocess.run([client, *options], cwd=folder.path).returncode else 0


def _prepare(spec: Spec, folder: Folder, weights: Path, target: str) -> None:
    """Find every mistake here rather than after a wait in the queue, and put the weights where the nodes see them."""
    from sweeper.plan import checked_studies
    from sweeper.preparation import opened

    studies = checked_studies(spec)
    if target == "kuberay":
        check_on_volume(
            spec.kuberay,
            [folder.path, weights, *(path for study in studies for path in (*study.inputs, *study.config.plugins))],
        )
    with opened(spec, studies, folder):
        os.environ[FOLDER_VARIABLE] = str(weights)
        fetch(spec)
