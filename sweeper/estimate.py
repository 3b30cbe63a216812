"""`plan --measure`: device-hours, memory and disk, from a few real iterations on untrained weights."""

import resource
import time
from collections.abc import Iterator
from itertools import islice
from statistics import fmean
from typing import Any

import torch

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.evaluation.validation import Validation
from crisp.levels import effective
from crisp.model.network import Network
from crisp.model.weights import starting_weights
from crisp.sections import changed
from crisp.tensors import Tensors
from crisp.training.loop import Loop
from crisp.training.pretraining import pretraining_loop
from crisp.training.setup import step_loop
from sweeper.devices import Claim
from sweeper.results.tables import say
from sweeper.search.studies import Study

_LENGTH = "incremental.iterations_per_class"
_TIMED = 2


def show_estimate(study: Study, rounds: list[list[int]], claim: Claim) -> None:
    torch.set_num_threads(claim.cpus)
    config, task, packs = effective(study.config), study.task, [size for sizes in rounds for size in sizes]
    if {"pretrain", "base", "pack"} & set(study.levels.values()):
        say("Searched keys prevent sharing, so the estimate below is a lower bound.")
    short = changed(config, {"base.iterations": _TIMED + 1, _LENGTH: _TIMED + 1, "incremental.pool": None})
    compute = Compute.choose(config.precision, None if claim.gpus else "cpu")
    batches, once = [ClipSampler(task, step, config) for step in task.steps[:2]], 0.0
    if config.pretrain.iterations:
        once += config.pretrain.iterations * _pace(
            pretraining_loop(changed(short, {"pretrain.iterations": 4}), compute)
        )
    base = step_loop([(short, starting_weights(config.model, 0))], batches[0], task.steps[0], compute)
    once += config.base.iterations * _pace(base)
    weights = {name: tensor.detach() for name, tensor in base.trainees[0].weights.items()}
    del base
    network = Network.frozen(config, weights, compute)
    frames = [len(video.file_names) for video in task.valid.videos]

    def validation(trials: list[Tensors], bank: int) -> float:
        videos = Validation(task, "valid", config, compute, Cache(0)).observe(network, trials, bank)
        return _seconds(videos, _TIMED) * sum(frames) / sum(frames[:_TIMED])

    once += validation([weights], 0)
    seconds, disk = once, _bytes(weights) * (2 if config.pretrain.iterations else 1)
    if len(task.steps) > 1:
        loops = {
            size: step_loop(
                [(short, weights)] * size, batches[1], task.steps[1], compute, network if study.shares else None
            )
            for size in {1, max(packs)}
        }
        paces = {size: _pace(loop) for size, loop in loops.items()}
        each = max(0.0, paces[max(packs)] - paces[1]) / max(1, max(packs) - 1)
        lengths = study.space.extremes().get(_LENGTH, [config.incremental.iterations_per_class])
        classes, steps = len(task.classes) - len(task.steps[0].classes), len(task.steps) - 1
        longest = sum(max(lengths) if size > 1 else fmean(lengths) for size in packs)
        seconds += classes * ((paces[1] - each) * longest + each * fmean(lengths) * sum(packs))
        trials = [trainee.weights | trainee.result() for trainee in loops[max(packs)].trainees]
        seconds += len(packs) * steps * validation(trials, int(study.shares))
        disk += study.trials * steps * _bytes(loops[1].trainees[0].result())
        say(f"An iteration takes {paces[1]:.3g} s for one trial, and {each:.3g} s for each further one in its pack.")
    cuda = compute.device.type == "cuda"
    peak = torch.cuda.max_memory_allocated() if cuda else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    say(
        f"Estimate, without pruning or caches: {seconds / 3600:.3g} device-hours ({once / 3600:.3g} for the base) in "
        f"{compute.precision}, peak memory {peak / 1e9:.1f} GB, disk {disk / 1e9:.2g} GB."
    )


def _pace(loop: Loop) -> float:
    """Seconds per iteration, after a first one that warms up."""
    iterations = loop.run()
    next(iterations, None)
    return _seconds(iterations, _TIMED) / _TIMED


def _seconds(work: Iterator[Any], count: int) -> float:
    began = time.perf_counter()
    list(islice(work, count))
    return time.perf_counter() - began


def _bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
