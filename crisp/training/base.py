"""Pretraining and step 0: each is trained once per key, under a lock, by whichever pack needs it first."""

from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout

from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.data.task import Task
from crisp.layout import checkpoint_file, shared_file
from crisp.levels import key
from crisp.model.banks import LINEAR_CLASSES, under
from crisp.model.weights import starting_weights
from crisp.seeds import seed_of
from crisp.settings import Config
from crisp.training.checkpoints import run_resumably
from crisp.training.events import Diverged, Progress
from crisp.training.imported import imported_weights
from crisp.training.loop import Loop
from crisp.training.pretraining import pretraining_loop
from crisp.training.setup import step_loop
from crisp.training.step_files import Snapshot, load_step, save_step

Work = Generator[Progress, None, None]


def once(path: Path, activity: str, write: Callable[[], Work]) -> Work:
    """Make sure that a shared file exists, by writing it or by waiting for the pack that does."""
    while not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock"), thread_local=False)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            yield Progress(f"waiting for another pack's {activity}", 0.0)
            continue
        try:
            if not path.exists():
                yield from write()
        finally:
            lock.release()


def ensure_base(config: Config, task: Task, root: Path, compute: Compute) -> Generator[Progress, None, Snapshot]:
    pretrained = shared_file(root, key(config, "pretrain"), "pretrained")
    base = shared_file(root, key(config, "base"), "base")

    def train(loop: Loop, path: Path, activity: str, classes: tuple[str, ...]) -> Work:
        checkpoint = checkpoint_file(root, f"{path.parent.name}-{path.stem}")
        with closing(run_resumably(loop, checkpoint, config.checkpoint_seconds)) as iterations:
            for share in iterations:
                yield Progress(activity, share)
        (trainee,) = loop.trainees
        if trainee.diverged:
            raise Diverged(f"{activity}, {trainee.diverged}")
        facts = {"step": 0, "classes": classes, "precision": compute.precision, "losses": trainee.curve}
        save_step(path, trainee.weights, None, facts)
        checkpoint.unlink(missing_ok=True)

    def pretrain() -> Work:
        yield from train(pretraining_loop(config, compute), pretrained, "pretraining", ())

    def step_0() -> Work:
        if path := config.base.checkpoint:
            weights = compute.place(imported_weights(path, config, task.steps[:1]))
            save_step(base, weights, None, {"step": 0, "classes": task.steps[0].classes, "losses": []})
            return
        if config.pretrain.iterations:
            yield from once(pretrained, "pretraining", pretrain)
            start = load_step(pretrained).weights
            start = {name: tensor for name, tensor in start.items() if name not in under(start, LINEAR_CLASSES)}
        else:
            start = starting_weights(config.model, seed_of("start", config.seed))
        loop = step_loop([(config, start)], ClipSampler(task, task.steps[0], config), task.steps[0], compute)
        yield from train(loop, base, "step 0", task.steps[0].classes)

    yield from once(base, "base", step_0)
    return load_step(base)
