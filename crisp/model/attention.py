"""Multi-head attention for sets of queries, under the weight names of torch's own module."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Numbers of scores per head: enough to pay for a call of their own, and few enough to keep.
_HEAD_BY_HEAD = range(2**14, 2**23)
_SCORES_AT_ONCE = 2**21


def attend_by_head(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Fused attention's result for inputs [B, heads, n, C], a few heads at a time so that the scores stay in cache.

    The CPU's fused kernel computes gradients for keys and values even when they are frozen, and is slow in bfloat16.
    """
    heads = max(1, _SCORES_AT_ONCE // bias[0].numel())
    mixed = [
        torch.baddbmm(own, queries, keys.mT).softmax(-1) @ values
        for own, *clip in zip(bias, q * q.shape[-1] ** -0.5, k.contiguous(), v.contiguous(), strict=True)
        for queries, keys, values in zip(*(x.split(heads) for x in clip), strict=True)
    ]
    return torch.cat(mixed).view(q.shape)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, extra: Tensor | None = None
    ) -> Tensor:
        """Inputs [B, n, D]. `bias` [B, queries, keys] is added to the scores, `extra` to the projected values."""
        weights, biases = self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3)
        q, k, v = map(F.linear, (query, key, value), weights, biases)
        if extra is not None:
            v = v + extra.to(v.dtype)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (q, k, v))
        fused_is_slow = q.is_cpu and not k.requires_grad and (q.requires_grad or q.dtype.itemsize == 2)
        if bias is not None and fused_is_slow and bias[0].numel() in _HEAD_BY_HEAD:
            mixed = attend_by_head(q, k, v, bias)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, None if bias is None else bias[:, None])
        return self.out_proj(mixed.transpose(1, 2).flatten(2))
