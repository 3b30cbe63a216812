"""CoMBO's query conflict reduction: each class that was added after step 0 owns a small residual adapter."""

import torch
import torch.nn.functional as F
from torch import Tensor

from crisp.model.banks import HEAD, Stacked, random_linear
from crisp.tensors import Tensors

ADAPTERS = HEAD + "adapters."


def new_adapters(step: int, classes: int, width: int, rank: int, rng: torch.Generator) -> Tensors:
    """Those of a step's classes, side by side. They start by changing nothing."""
    name = f"{ADAPTERS}{step}"
    up = {f"{name}.up.weight": torch.zeros(width, classes * rank), f"{name}.up.bias": torch.zeros(classes, width)}
    return random_linear(f"{name}.down", width, classes * rank, rng) | up


def adapted(heads: Stacked, states: Tensor, before: Tensor) -> Tensor:
    """The last layer's states [B, 1, Q, D] as the heads read them. Each query goes through the adapter of its top
    class in the stage `before`, if that has one."""
    weights, names = heads.trials[0], list[str]()
    while f"{ADAPTERS}{len(names) + 1}.up.bias" in weights:
        names.append(f"{ADAPTERS}{len(names) + 1}")
    if not names:
        return states
    logits, counts = heads.class_logits(before.detach()), [len(weights[f"{name}.up.bias"]) for name in names]
    routes = F.one_hot(logits.argmax(-1), logits.shape[-1])[..., -1 - sum(counts) : -1].to(states.dtype)
    result = states
    for name, route in zip(names, routes.split(counts, -1), strict=True):
        hidden = heads.linear(f"{name}.down", states).relu().unflatten(-1, (route.shape[-1], -1)) * route[..., None]
        result = result + hidden.flatten(-2) @ heads[f"{name}.up.weight"][0].T + route @ heads[f"{name}.up.bias"][0]
    return result
