"""The installed program, away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from sweeper.spec.reading import BUNDLED
from tests.processes import ROOT

SHORT = ["pretrain.iterations=1", "base.iterations=1", "incremental.iterations_per_class=1", "search={}"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a fresh repository."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (
        ["init", "--bare"],
        [f"--work-tree={ROOT}", "add", "."],
        [f"--work-tree={ROOT}", "commit", "-m", "x"],
    ):
        subprocess.run([*git, *command], cwd=ROOT, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_bundled_specs_and_templates_work(way, repository, tmp_path):
    """The new environment borrows this one's libraries, but not its link to the checkout."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    pip = [tmp_path / "env" / "bin" / "pip", "--quiet"]
    if way == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository], check=True)
        (repository,) = tmp_path.glob("*.whl")
        tops = {name.partition("/")[0] for name in zipfile.ZipFile(repository).namelist()}
        assert {name for name in tops if "dist-info" not in name} == {"crisp", "sweeper"}
    subprocess.run([*pip, "install", "--no-deps", repository], check=True)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        command = [tmp_path / "env" / "bin" / "crisp-sweep", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    assert {path.stem for path in packages.glob("sweeper/search_spaces/*.yaml")} == set(BUNDLED)
    assert "finished" in run("run", "demo", "--out", "demo", *(f"--set={own}" for own in SHORT))
    assert run("report", "demo").strip().endswith("report.html")
    assert "#SBATCH" in run("launch", "ytvis2019-20-4", "--on", "slurm", "--out", "a", "--dry-run")
    assert "RayJob" in run("launch", "visage-ovis", "--on", "kuberay", "--out", "a", "--dry-run")
