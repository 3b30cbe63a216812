"""Checkpoints inside a step, so that a lost process costs minutes and the continuation is exact."""

import logging
import time
from collections.abc import Generator
from dataclasses import asdict
from pathlib import Path

from crisp.errors import InputError
from crisp.tensors import load_tensors, save_tensors
from crisp.training.loop import Loop
from crisp.training.memory import Portions

logger = logging.getLogger(__name__)


def run_resumably(loop: Loop, path: Path, seconds: float) -> Generator[float, None, None]:
    """Train from the checkpoint at `path`, if there is one, yielding the share done. Closing it early saves one."""
    saved = time.monotonic()
    for done in loop.run(_restore(loop, path)):
        # What follows the last iteration is validation, which may be long too.
        if time.monotonic() - saved >= seconds / (4 if done == loop.iterations else 1):
            _save(loop, path, done)
            saved = time.monotonic()
        try:
            yield done / loop.iterations
        except GeneratorExit:
            _save(loop, path, done)
            raise


def _save(loop: Loop, path: Path, done: int) -> None:
    states = [trainee.state() for trainee in loop.trainees]
    tensors = {f"{row}:{name}": tensor for row, (own, _) in enumerate(states) for name, tensor in own.items()}
    header = {"iteration": done, "portions": asdict(loop.portions), "trainees": [facts for _, facts in states]}
    save_tensors(path, tensors, header)


def _restore(loop: Loop, path: Path) -> int:
    if not path.exists():
        return 0
    try:
        tensors, header = load_tensors(path)
    except InputError:
        logger.warning("The checkpoint %s cannot be read, so its step starts again.", path)
        return 0
    for row, (trainee, facts) in enumerate(zip(loop.trainees, header["trainees"], strict=True)):
        prefix = f"{row}:"
        trainee.restore({name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}, facts)
    loop.portions = Portions(**header["portions"])
    return int(header["iteration"])
