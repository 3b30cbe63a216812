"""VISAGE's two embeddings of a query (arXiv 2312.04885): what it is, and how it looks. Each bank has its heads."""

import torch
from torch import Tensor

from crisp.compute import full
from crisp.model.banks import HEAD, QuerySets, random_linear, random_mlp, under
from crisp.model.features import Features
from crisp.settings import NORM_GROUPS
from crisp.tensors import Tensors


def _name(bank: int) -> str:
    return HEAD + f"tracking.{bank}"


def first_heads(width: int, channels: list[int], rng: torch.Generator) -> Tensors:
    """The base's, over backbone stages with these channels."""
    heads = random_mlp(f"{_name(0)}.object", width, width, rng)
    heads |= random_mlp(f"{_name(0)}.appearance", width, width, rng, inputs=len(channels) * width)
    for stage, inputs in enumerate(channels):
        heads |= random_linear(f"{_name(0)}.projection.{stage}", inputs, width, rng)
        heads[f"{_name(0)}.norm.{stage}.weight"] = torch.ones(width)
        heads[f"{_name(0)}.norm.{stage}.bias"] = torch.zeros(width)
    return heads


def next_heads(weights: Tensors, bank: int) -> Tensors:
    return under(weights, _name(bank - 1), _name(bank))


def embed(sets: QuerySets, features: Features, normed: Tensor, mask_embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """The object and appearance embeddings [B, R, Q, D] of single frames' queries. Only the first sends its gradient
    into the detector."""
    heads, name, pooled = sets.heads, _name(sets.bank), []
    for index, stage in enumerate(features.stages):
        weight, bias, gain, shift = (
            heads[f"{name}.{layer}.{index}.{part}"] for layer in ("projection", "norm") for part in ("weight", "bias")
        )
        # All trials' projections are one product, and their norms one norm with more groups.
        # Pixels stay last throughout, since transposing these maps would cost more than making them.
        weights = weight.flatten(0, 1).expand(len(stage), -1, -1)
        projected = torch.baddbmm(bias.reshape(-1, 1), weights, stage.flatten(1, 3).mT)
        maps = torch.group_norm(full(projected), len(weight) * NORM_GROUPS, gain.flatten(), shift.flatten())
        with torch.no_grad():
            inside = (mask_embeddings @ features.masks_at(*stage.shape[2:4]).mT[:, None] > 0).to(maps.dtype)
            inside /= inside.sum(-1, keepdim=True) + 1e-6
        pooled.append((maps.unflatten(1, (len(weight), -1)) @ inside.mT).mT)
    return heads.mlp(f"{name}.object", normed), heads.mlp(f"{name}.appearance", torch.cat(pooled, -1))
