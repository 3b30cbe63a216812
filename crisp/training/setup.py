"""From configs to the loop that trains one of their steps."""

import re
from collections.abc import Sequence

import torch

from crisp.architectures import ARCHITECTURES
from crisp.compute import Compute
from crisp.data.batch import Batches
from crisp.data.scenarios import Step
from crisp.errors import InputError
from crisp.methods import method_of
from crisp.model import banks
from crisp.model.embeddings import first_heads, next_heads
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.loop import Loop
from crisp.training.memory import Portions
from crisp.training.trainee import Trainee


def grown(weights: Tensors, config: Config, step: Step, compute: Compute) -> Tensors:
    """The first values of all that a step's method and architecture add to the weights so far, or replace."""
    method, architecture = method_of(config, step), ARCHITECTURES[config.architecture]
    rng = torch.Generator().manual_seed(step.seed(config))
    heads = method.grow(weights, config, step, rng, compute)
    if step.index == 0 and architecture.embeds:
        channels = Network.skeleton(config.model).channels
        heads |= first_heads(config.model.width, [channels[stage - 2] for stage in config.appearance_stages], rng)
    elif step.index and method.freezes and architecture.per_frame:
        heads |= banks.under(weights, banks.NO_OBJECT_MLP, banks.past_no_object_name(step.index - 1))
        heads |= next_heads(weights, step.index)
    return heads


def step_loop(
    trials: Sequence[tuple[Config, Tensors]],
    batches: Batches,
    step: Step,
    compute: Compute,
    frozen: Network | None = None,
) -> Loop:
    """The loop of a step for trials of one pack, each with its effective config and its weights so far.

    With a `frozen` network they train only what the step adds. Without one, a single trial trains everything.
    """
    config, before = trials[0]
    trainees = [_trainee(own, weights, step, compute, frozen is not None) for own, weights in trials]
    network = frozen or Network.holding(config, trainees[0].weights)
    learner = method_of(config, step).learner(config, step, network, frozen is not None, before, batches, compute)
    if config.plugins and step.index:
        # Trials of a pack share the base's tensors, which need checking only once.
        kept = {id(t): t for own in trainees for name, t in own.weights.items() if name not in own.trained}
        learner.guard(
            {str(number): tensor for number, tensor in kept.items()} | (frozen.state_dict() if frozen else {})
        )
    portions, pool = Portions(len(trainees), config.clips.batch), config.incremental.pool if step.index else None
    return Loop(learner, trainees, batches, config.points, step.seed(config), portions, pool)


def _trainee(config: Config, weights: Tensors, step: Step, compute: Compute, freezes: bool) -> Trainee:
    method, heads = method_of(config, step), grown(weights, config, step, compute)
    if freezes:
        kept, constants = weights, set(banks.under(heads, banks.past_no_object_name(step.index - 1)))
    else:
        kept = compute.place({name: t for name, t in weights.items() if method.keeps and re.search(method.keeps, name)})
        constants = Network.skeleton(config.model).constants
    if touched := [name for name in heads if name in kept and not name.startswith(banks.NO_OBJECT_MLP)]:
        raise InputError(
            f"The method {config.method} gives {touched[0]} a new value in step {step.index}, but declares it frozen. "
            "Give the new tensor a name of its own."
        )
    start = {name: tensor for name, tensor in weights.items() if name not in kept} | heads
    return Trainee(config, step, kept, start, compute, constants)
