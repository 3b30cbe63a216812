"""Query banks and class heads: plain tensors under their checkpoint names, with a leading axis over trials.

A leading axis of length one stands for a tensor that all trials share.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise, takewhile

import torch
import torch.nn.functional as F
from torch import Tensor

from crisp.settings import Model
from crisp.tensors import Tensors

HEAD = "sem_seg_head.predictor."
BASE_POSITIONS = HEAD + "query_embed.weight"
LINEAR_CLASSES = HEAD + "class_embed"
NO_OBJECT_MLP = HEAD + "class_embed.cls.0"
FOREIGN_LOGIT = -10.0


def start_name(bank: int) -> str:
    return HEAD + (f"prompt_feat.{bank - 1}.weight" if bank else "query_feat.weight")


def position_name(bank: int, layer: int) -> str:
    return HEAD + f"prompt_embed.{bank - 1}.{layer}.weight" if bank else BASE_POSITIONS


def mask_mlp_name(bank: int) -> str:
    return HEAD + (f"prompt_mask_embed.{bank - 1}" if bank else "mask_embed")


def class_mlp_name(bank: int) -> str:
    return HEAD + f"class_embed.cls.{bank + 1}"


def context_name(bank: int) -> str:
    return HEAD + f"sem_prompter.learnable_prompts.{bank}.weight"


def past_no_object_name(bank: int) -> str:
    """The no-object MLP as it was after the bank's own step."""
    return HEAD + f"class_embed.past.{bank}"


def banks_in(weights: Tensors) -> range:
    return range(sum(1 for _ in takewhile(lambda bank: start_name(bank) in weights, count())))


class Stacked:
    """The heads of several trials. A tensor is stacked when it is first asked for."""

    def __init__(self, trials: Sequence[Tensors]) -> None:
        self.trials = trials
        self.tensors: Tensors = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.tensors:
            each = [trial[name] for trial in self.trials]
            shared = all(tensor is each[0] for tensor in each)
            self.tensors[name] = each[0][None] if shared else torch.stack(each)
        return self.tensors[name]

    def linear(self, name: str, x: Tensor) -> Tensor:
        """[..., R, Q, inputs] to [..., R, Q, outputs]."""
        weight, bias = self[name + ".weight"], self[name + ".bias"]
        if len(weight) == 1:
            return F.linear(x, weight[0], bias[0])
        rows = x.movedim(-3, 0)
        return (
            torch.baddbmm(bias[:, None], rows.flatten(1, -2), weight.mT).unflatten(1, rows.shape[1:-1]).movedim(0, -3)
        )

    def mlp(self, name: str, x: Tensor) -> Tensor:
        for layer in range(2):
            x = self.linear(f"{name}.layers.{layer}", x).relu()
        return self.linear(f"{name}.layers.2", x)

    def class_logits(self, normed: Tensor) -> Tensor:
        """States [..., R, Q, D] to raw logits [..., R, Q, K+1], with no-object last."""
        if LINEAR_CLASSES + ".weight" in self.trials[0]:
            return self.linear(LINEAR_CLASSES, normed)
        names = [*map(class_mlp_name, banks_in(self.trials[0])), NO_OBJECT_MLP]
        return torch.cat([self.mlp(name, normed) for name in names], -1)


@dataclass(frozen=True)
class QuerySets:
    """One bank of each of R trials."""

    heads: Stacked
    bank: int

    @property
    def start(self) -> Tensor:
        """[R, Q, D]"""
        return self.heads[start_name(self.bank)].expand(len(self.heads.trials), -1, -1)

    def positions(self, layers: int) -> Iterator[Tensor]:
        return (self.heads[position_name(self.bank, layer)] for layer in range(layers))

    def mask_mlp(self, normed: Tensor) -> Tensor:
        return self.heads.mlp(mask_mlp_name(self.bank), normed)

    def own_logits(self, normed: Tensor) -> Tensor:
        """Those of the bank's own classes and of no-object, which no later step changes."""
        heads, past = self.heads, past_no_object_name(self.bank)
        if LINEAR_CLASSES + ".weight" in heads.trials[0]:
            return heads.class_logits(normed)
        no_object = past if past + ".layers.0.weight" in heads.trials[0] else NO_OBJECT_MLP
        return torch.cat([heads.mlp(name, normed) for name in (class_mlp_name(self.bank), no_object)], -1)


def manipulate(raw: Tensor, own: range, delta: float) -> Tensor:
    """ECLIPSE's logit manipulation for queries [..., K+1] of the bank whose classes are `own`."""
    classes, no_object = raw[..., :-1], raw[..., -1:]
    foreign = torch.ones(classes.shape[-1], dtype=torch.bool, device=raw.device)
    foreign[own.start : own.stop] = False
    if delta > 0:
        no_object = torch.logit(delta * (classes.sigmoid() * foreign).sum(-1, keepdim=True).clamp(max=1), eps=1e-3)
    elif delta < 0:
        no_object = torch.logit(-delta * no_object.sigmoid(), eps=1e-3)
    return torch.cat([classes.masked_fill(foreign, FOREIGN_LOGIT), no_object], -1)


def random_linear(name: str, inputs: int, outputs: int, rng: torch.Generator) -> Tensors:
    """A linear layer with torch's default start."""
    bound = 1 / math.sqrt(inputs)
    shapes = {".weight": (outputs, inputs), ".bias": (outputs,)}
    return {name + part: torch.empty(shape).uniform_(-bound, bound, generator=rng) for part, shape in shapes.items()}


def random_mlp(name: str, width: int, outputs: int, rng: torch.Generator, inputs: int | None = None) -> Tensors:
    sizes = pairwise((inputs or width, width, width, outputs))
    layers = [random_linear(f"{name}.layers.{i}", *own, rng) for i, own in enumerate(sizes)]
    return layers[0] | layers[1] | layers[2]


def random_base_bank(sizes: Model, rng: torch.Generator) -> Tensors:
    queries = {name: torch.randn(sizes.queries, sizes.width, generator=rng) for name in (start_name(0), BASE_POSITIONS)}
    return queries | random_mlp(mask_mlp_name(0), sizes.width, sizes.mask_dim, rng)


def under(weights: Tensors, name: str, renamed: str | None = None) -> Tensors:
    """The tensors of one layer or MLP, optionally under another name."""
    return {(renamed or name) + key.removeprefix(name): t for key, t in weights.items() if key.startswith(name + ".")}
