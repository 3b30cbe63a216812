"""One more step for a trained model, on new classes and without the old data."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.data.scenarios import Step
from crisp.data.task import Task, check_frames, check_task, load_parts
from crisp.errors import InputError
from crisp.evaluation.metrics import Record
from crisp.evaluation.observation import tables_of
from crisp.evaluation.validation import Validation, record_after
from crisp.methods import method_of
from crisp.model.banks import banks_in
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.trained import Trained
from crisp.training.checkpoints import run_resumably
from crisp.training.events import Diverged, Progress
from crisp.training.setup import step_loop


def further_task(model: Trained, config: Config) -> Task:
    """The model's steps, and one with every class of the training videos that it does not know."""
    parts, known = load_parts(config.data), model.classes
    held = {name for video in parts["train"].videos for name in video.classes}
    new = tuple(name for name in parts["train"].categories.values() if name in held and name not in known)
    if not new:
        raise InputError("The training videos hold no class that the model lacks. Give a data.train with new classes.")
    check_task(Task(parts, [Step(len(model.steps), new, len(known))]))
    check_frames(config.data)
    return Task(parts, [*model.steps, Step(len(model.steps), new, len(known))])


def teach(
    model: Trained, config: Config, task: Task, checkpoint: Path, compute: Compute
) -> Generator[Progress, None, tuple[Trained, list[Record]]]:
    """The taught model, and two records on the new validation videos: before the step, and after it."""
    step, before = task.steps[-1], compute.place(model.weights)
    network = Network.frozen(config, before, compute)
    frozen = network if method_of(config).freezes else None
    loop = step_loop([(config, before)], ClipSampler(task, step, config), step, compute, frozen)
    loop.cache = Cache(config.cache.pool_gb if loop.pool else 0)
    with closing(run_resumably(loop, checkpoint, config.checkpoint_seconds)) as iterations:
        for share in iterations:
            yield Progress(f"step {step.index}", share, share)
    (trainee,) = loop.trainees
    if trainee.diverged:
        raise Diverged(f"step {step.index}, {trainee.diverged}")
    after = trainee.weights | trainee.result()
    # Nothing says how the old classes once did on these videos, so to the metrics they are all one earlier step.
    two_steps = Task(task.parts, [Step(0, tuple(model.classes)), Step(1, step.classes, step.first)])
    validation = Validation(task, "valid", config, compute, Cache(config.cache.validation_gb if frozen else 0))
    records: list[Record] = []
    tables: list[Tensors] = []
    for weights, own in ((before, network), (after, frozen or Network.frozen(config, after, compute))):
        tables = tables if frozen else []
        for bank in banks_in(weights)[len(tables) :]:
            seen = []
            for video in validation.observe(own, [weights], bank):
                seen.append(video)
                yield Progress("scoring", len(seen) / len(validation.videos), 1.0)
            tables += tables_of(seen)
        curves = validation.curves(validation.raw_logits(weights, tables), tables, config)
        records.append(record_after(records, two_steps, curves))
    checkpoint.unlink(missing_ok=True)
    ids, theirs = dict(model.class_ids), {name: number for number, name in task.train.categories.items()}
    for name in step.classes:
        ids[name] = theirs[name] if theirs[name] not in ids.values() else max(*ids.values(), *theirs.values()) + 1
    return Trained(after, task.steps, ids), [record | {"step": step.index - 1 + record["step"]} for record in records]
