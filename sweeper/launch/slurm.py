"""The Slurm batch script."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path
from string import Template

from sweeper.spec.models import Slurm


class _Script(Template):
    delimiter = "@@"


def batch_script(settings: Slurm, arguments: list[str], folder: Path, weights: Path) -> str:
    gpus = ":".join(filter(None, ["gpu", settings.gpu_type, str(settings.gpus)])) if settings.gpus else None
    options = {
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
        "time": settings.time,
        "nodes": settings.nodes,
        "cpus-per-task": settings.cpus,
        "mem": settings.memory,
        "gres": gpus,
    }
    directives = [f"--{name}={value}" for name, value in options.items() if value] + settings.options
    return _Script((files("sweeper.templates") / "slurm.sbatch").read_text()).substitute(
        directives="\n".join(f"#SBATCH {line}" for line in directives),
        setup="\n".join(settings.setup),
        python=shlex.quote(settings.python or sys.executable),
        arguments=shlex.join(arguments),
        folder=shlex.quote(str(folder)),
        weights=shlex.quote(str(weights)),
    )
