"""Who may import what."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {
        name.partition(".")[0] for name in names + [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    }


def importers(package):
    files = [path for folder in ("crisp", "sweeper") for path in (ROOT / folder).rglob("*.py")]
    return {path.parent.relative_to(ROOT).as_posix() for path in files if package in imported(path)}


def test_each_library_has_its_room():
    assert importers("ray") == {"sweeper/execution"}
    assert importers("detectron2") == {"crisp/detectron"}
    assert importers("wandb") == {"sweeper/results"}
    assert all(folder.startswith("sweeper") for package in ("optuna", "sweeper") for folder in importers(package))


def test_help_status_and_score_need_no_torch():
    code = "import sys, sweeper.cli, sweeper.results.status, crisp.evaluation.results; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
