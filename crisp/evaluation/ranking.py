"""From final query states to a video's results. This is all that the score-only settings touch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crisp.data.scenarios import Step
from crisp.model.banks import manipulate
from crisp.settings import Inference


def bank_deltas(settings: Inference, banks: int) -> list[float]:
    later = settings.delta_new if isinstance(settings.delta_new, list) else [settings.delta_new]
    return [settings.delta_base, *later, *later[-1:] * banks][:banks]


def final_logits(raw: Sequence[Tensor], steps: Sequence[Step], settings: Inference) -> Tensor:
    """[..., all queries, K+1] from each bank's raw logits [..., Q, K+1]. A lone bank is not manipulated."""
    if len(raw) == 1:
        return raw[0]
    banks = zip(raw, steps, bank_deltas(settings, len(raw)), strict=False)
    return torch.cat([manipulate(logits, step.labels, delta) for logits, step, delta in banks], -2)


def rank(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best (query, class) pairs of logits [..., Q, K+1]: scores, labels and queries [..., k], by falling score."""
    classes = logits.shape[-1] - 1
    scores, pairs = logits.softmax(-1)[..., :classes].flatten(-2).sort(dim=-1, descending=True, stable=True)
    return scores[..., :top_k], pairs[..., :top_k] % classes, pairs[..., :top_k] // classes
