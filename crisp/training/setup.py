"""From configs to the loop that trains one of their steps."""

from collections.abc import Callable, Sequence

import torch

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.data.scenarios import Step
from crisp.methods import METHODS
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.loop import Loop
from crisp.training.memory import Portions
from crisp.training.trainee import Trainee


def iterations_of(config: Config, step: Step) -> int:
    return config.incremental.iterations_per_class * len(step.classes) if step.index else config.base.iterations


def step_loop(
    trials: Sequence[tuple[Config, Tensors]],
    batches: Callable[[int], Batch],
    step: Step,
    compute: Compute,
    frozen: Network | None = None,
) -> Loop:
    """The loop of a step for trials of one pack, each with its effective config and its weights so far.

    With a `frozen` network they train only what their method adds. Without one, a single trial trains everything.
    """
    config = trials[0][0]
    method, seed = METHODS[config.method], step.seed(config)
    trainees = []
    for own, weights in trials:
        heads = method.grow(weights, own, step, torch.Generator().manual_seed(seed), compute)
        kept, start = (weights, heads) if frozen else ({}, weights | heads)
        schedule = own.incremental if step.index else own.base
        trainees.append(Trainee(kept, start, schedule, iterations_of(own, step), compute))
    learner = method.learner(frozen or Network.holding(config.model, trainees[0].weights), config, step, compute)
    pool = config.incremental.pool if step.index else None
    return Loop(learner, trainees, batches, config.points, seed, Portions(len(trainees), config.clips.batch), pool)
