"""From configs to the loop that trains one of their steps."""

from collections.abc import Sequence

import torch

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.data.generated import pretraining_videos
from crisp.data.scenarios import Step
from crisp.data.videos import Videos
from crisp.methods import METHODS
from crisp.model.network import Network
from crisp.model.weights import starting_weights
from crisp.seeds import seed_of
from crisp.settings import Base, Clips, Config, changed
from crisp.tensors import Tensors
from crisp.training.loop import Loop
from crisp.training.memory import Portions
from crisp.training.trainee import Trainee

MOST_PRETRAINING_VIDEOS = 1500


def iterations_of(config: Config, step: Step) -> int:
    return config.incremental.iterations_per_class * len(step.classes) if step.index else config.base.iterations


def step_loop(
    trials: Sequence[tuple[Config, Tensors]],
    videos: Videos,
    step: Step,
    compute: Compute,
    frozen: Network | None = None,
) -> Loop:
    """The loop of a step for trials of one pack, each with its effective config and its weights so far.

    With a `frozen` network they train only what their method adds. Without, there is one trial and it trains everything.
    """
    config = trials[0][0]
    method = METHODS[config.method]
    seed = seed_of(config.seed, step.index, config.incremental.seed if step.index else 0)
    trainees = []
    for own, weights in trials:
        heads = METHODS[own.method].grow(weights, own, step, torch.Generator().manual_seed(seed), compute)
        kept, start = (weights, heads) if frozen else ({}, weights | heads)
        trainees.append(
            Trainee(kept, start, own.incremental if step.index else own.base, iterations_of(own, step), compute)
        )
    network = frozen or Network.holding(config.model, trainees[0].weights)
    pool = config.incremental.pool if step.index else None
    return Loop(
        method.learner(network, config, step, compute),
        trainees,
        ClipSampler(videos, step, config.clips, config.model.size_divisor, seed),
        config.points,
        seed,
        Portions(len(trainees), config.clips.batch),
        pool,
        Cache(config.cache.pool_gb if pool else 0),
    )


def pretraining_loop(config: Config, compute: Compute) -> Loop:
    """Pretraining is the step 0 of fine-tuning on other videos, and reads only settings of its own level."""
    settings = config.pretrain
    plain = Config(
        method="ft",
        seed=seed_of("pretraining", settings.seed),
        model=config.model,
        points=config.points,
        clips=changed(Clips(), {"batch": settings.batch, "short_sides": [settings.size]}),
        base=changed(Base(), settings.model_dump(include=set(Base.model_fields))),
    )
    videos = pretraining_videos(
        min(settings.iterations * settings.batch, MOST_PRETRAINING_VIDEOS), settings.size, settings.seed
    )
    start = starting_weights(config.model, plain.seed)
    return step_loop([(plain, start)], videos, Step(0, tuple(videos.categories.values())), compute)
