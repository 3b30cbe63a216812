"""CUDA against the CPU. Needs no Ray, Optuna, W&B, open_clip, pycocotools or data."""

import subprocess
import sys

import pytest
import torch

from benchmarks.device import STEPS, random_loop
from crisp.compute import Compute
from crisp.evaluation.inference import Follower, windows
from crisp.evaluation.upsampling import Geometry, full_logits
from crisp.model.banks import QuerySets, Stacked
from crisp.model.weights import starting_weights
from crisp.sections import changed
from crisp.settings import Config
from crisp.training.draws import Draws, draw

needs_cuda = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
CONFIG = changed(
    Config(),
    {
        "model": {"weights": None, "width": 64, "encoder_layers": 1, "decoder_layers": 3, "queries": 12},
        "model.backbone": {"blocks": [1] * 4, "bottleneck_channels": [16] * 4, "out_channels": [32] * 4},
        "text_encoder": None,
        "clips.batch": 2,
        "points.count": 128,
        "base": {"iterations": 24, "lr": 1e-3},
        "incremental": {"iterations_per_class": 6, "lr": 1e-3},
    },
)
SIZE = (64, 96)


def loops(compute):
    base = random_loop([CONFIG], starting_weights(CONFIG.model, 0), STEPS[0], compute, SIZE)
    weights = {name: tensor.detach().clone() for name, tensor in base.trainees[0].weights.items()}
    return base, random_loop([CONFIG, changed(CONFIG, {"incremental.loss.ic": 1})], weights, STEPS[1], compute, SIZE)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_losses_fall_in_every_precision(device, precision):
    for loop in loops(Compute.choose(precision, device)):
        list(loop.run())
        for trainee in loop.trainees:
            assert trainee.diverged is None
            assert trainee.curve[-1]["total"] < 0.9 * trainee.curve[0]["total"]


@pytest.mark.parametrize("device", DEVICES[1:])
def test_gradients_and_masks_equal_the_cpus(device):
    results = []
    for place in ("cpu", device):
        compute, own = Compute.choose("float64", place), []
        for loop in loops(compute):
            batch = loop.batches(0)
            drawn = draw(CONFIG.points, batch, loop.learner.stages, 0, 0, Compute.choose("float64", "cpu"))
            draws = Draws(drawn.matching.to(place), drawn.points.to(place), drawn.candidates, drawn.uncertain)
            own += [loop.gradients(loop.trainees, batch, draws), [t.grad for t in loop.trainees[-1].trained.values()]]
        with torch.no_grad():
            follower = Follower(loop.learner.network, QuerySets(Stacked([loop.trainees[0].weights]), 1), compute)
            for window in windows(3, 2):
                features = loop.learner.network.encode(batch.frames[:1], SIZE, compute)
                seen = follower.advance(features, window)
            masks = torch.cat(
                [
                    some
                    for _, some in full_logits(
                        seen["embeddings"][0, 0], features.masks[0, 0], Geometry((60, 90), SIZE, (100, 150))
                    )
                ]
            )
        results.append([own, seen["states"], masks])
    torch.testing.assert_close(*results, atol=1e-6, rtol=1e-6, check_device=False)


def test_these_tests_need_only_a_bare_machines_packages():
    heavy = {"ray", "optuna", "wandb", "open_clip", "pycocotools", "torchvision"}
    code = f"import sys, tests.test_gpu; sys.exit(', '.join({heavy} & set(sys.modules)) or None)"
    subprocess.run([sys.executable, "-c", code], check=True)
