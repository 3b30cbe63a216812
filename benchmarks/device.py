"""Seconds per iteration of `crisp/` alone, at the paper's size and batch, on random clips.

It needs no Ray, Optuna, W&B, open_clip, pycocotools or data, so it runs on a bare GPU machine. Prompts are therefore
learned directly. On a CPU it uses a batch of one.
"""

import time
from pathlib import Path

import torch

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.data.scenarios import Step
from crisp.model.network import Network
from crisp.model.weights import starting_weights
from crisp.sections import changed
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.loop import Loop
from crisp.training.setup import step_loop

STEPS = [Step(0, ("class",) * 20), Step(1, ("class",) * 4, 20)]


def random_batch(config: Config, step: Step, size: tuple[int, int]) -> Batch:
    """Clips of noise with two rectangles each, a little brighter than the rest."""
    rng = torch.Generator().manual_seed(step.index)
    clips, (height, width) = config.clips.batch, size
    masks = torch.zeros(clips, 2, config.clips.frames, height, width, dtype=torch.bool)
    masks[:, 0, :, : height // 2, : width // 3] = masks[:, 1, :, height // 3 :, width // 2 :] = True
    frames = torch.randint(128, (clips, config.clips.frames, height, width, 3), generator=rng, dtype=torch.uint8)
    frames += 100 * masks.any(1)[..., None].to(torch.uint8)
    return Batch(list(frames), [[step.first, step.first + 1]] * clips, masks.flatten(0, 1))


def random_loop(configs: list[Config], weights: Tensors, step: Step, compute: Compute, size: tuple[int, int]) -> Loop:
    batch = random_batch(configs[0], step, size)
    frozen = Network.frozen(configs[0], weights, compute) if step.index else None
    placed = compute.place(weights)
    return step_loop([(config, placed) for config in configs], lambda _: batch, step, compute, frozen)


def main(_scratch: Path) -> None:
    cuda = torch.cuda.is_available()
    config = changed(Config(), {"model.weights": None, "text_encoder": None, "clips.batch": 16 if cuda else 1})
    weights, timed = starting_weights(config.model, 0), 10 if cuda else 1
    print("| Precision | Step | Trials | Seconds per iteration | Per trial | Peak GPU GB |")
    for precision in ("float32", "auto"):
        compute = Compute.choose(precision)
        for step, trials in ((STEPS[0], 1), (STEPS[1], 1), (STEPS[1], 16), (STEPS[1], 64)):
            if cuda:
                torch.cuda.reset_peak_memory_stats()
            loop = random_loop([config] * trials, weights, step, compute, (480, 864))
            marks = [time.perf_counter() for _ in zip(range(timed + 2), loop.run(), strict=False)]
            seconds, peak = (marks[-1] - marks[1]) / timed, torch.cuda.max_memory_allocated() / 1e9 if cuda else 0
            print(
                "",
                compute.precision,
                step.index,
                trials,
                *(f"{x:.3f}" for x in (seconds, seconds / trials, peak)),
                "",
                sep=" | ",
            )
            if step.index == 0:
                weights = {name: tensor.detach() for name, tensor in loop.trainees[0].weights.items()}
