"""Where a new bank's queries start: CRISP's PCA initialisation (Alg. 1) and its alternatives."""

import numpy as np
import torch
from torch import Tensor

from crisp.seeds import rng_of
from crisp.settings import QueryInit


def principal_components(old: Tensor) -> tuple[Tensor, Tensor]:
    """Unit components [n, D] of the rows of `old` and their singular values, falling, in float64.

    The sign of a component makes the largest entry of its column of U positive, as in scikit-learn 1.3.
    """
    rows = old.double()
    u, singular, components = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return components * u.gather(0, u.abs().argmax(0, keepdim=True)).sign().T, singular


def new_queries(banks: list[Tensor], count: int, init: QueryInit, seed: int = 0) -> Tensor:
    """[count, D] starting states for the bank after `banks`, the first of which is the base."""
    old = torch.cat(banks).cpu().double()
    rng = rng_of("queries", init.seed, seed)
    if init.method == "mean":
        queries = banks[0].mean(0).repeat(count, 1)
    elif init.method == "random":
        queries = init.scale * torch.from_numpy(rng.standard_normal((count, old.shape[1])))
    else:
        queries = _aligned(*_directions(old, count, init.select, rng), old, init)
    return queries.to(banks[0])


def _directions(old: Tensor, count: int, select: str, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    components, singular = principal_components(old)
    # Stored queries are float32 at best, so variance below their rounding is none.
    usable = int((singular > 1e-6 * old.norm()).sum())
    order = {"top": np.arange(usable), "bottom": np.arange(usable)[::-1], "random": rng.permutation(usable)}[select]
    taken = torch.from_numpy(order[:count].copy())
    directions, strengths = components[taken], singular[taken]
    while len(directions) < count:
        fresh = torch.from_numpy(rng.standard_normal(old.shape[1]))
        if len(directions) < len(fresh):  # Beyond D directions, none is orthogonal to the rest.
            fresh = fresh - directions.T @ (directions @ fresh)
        directions = torch.cat([directions, (fresh / fresh.norm())[None]])
    # A fill-up direction has no variance of its own; it counts as the weakest component, not as a zero query.
    weakest = float(strengths.min()) if usable else 1.0
    return directions, torch.cat([strengths, strengths.new_full((count - len(strengths),), weakest)])


def _aligned(directions: Tensor, strengths: Tensor, old: Tensor, init: QueryInit) -> Tensor:
    directions = init.sign * init.scale * directions
    length = old.norm(dim=1).mean()
    match init.align:
        case "mean_norm":
            return directions * length
        case "spectrum":
            return directions * (length * strengths / strengths.mean())[:, None]
        case "mean_shift":
            return old.mean(0) + directions * (old - old.mean(0)).square().sum(1).mean().sqrt()
        case "none":
            return directions
