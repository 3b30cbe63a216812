"""The masked-attention decoder, over sets of queries. Banks and trials are both sets.

All sets share the keys and values of cross-attention, and self-attention never leaves a set.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crisp.compute import product_dtype
from crisp.model.adapters import adapted
from crisp.model.attention import Attention
from crisp.model.banks import QuerySets
from crisp.model.deformable import LEVELS
from crisp.model.features import Features
from crisp.model.positions import clip_code, image_code
from crisp.settings import Model

Injection = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From states [B, R, Q, D] to what self-attention adds to its values, before and after their projection."""


@dataclass(frozen=True)
class Decoded:
    """One tensor per stage: stage 0 comes before any layer, and the last is the answer."""

    states: list[Tensor]
    """[B, R, Q, D], before the final norm."""
    normed: list[Tensor]
    """[B, R, Q, D], which class heads read."""
    embeddings: list[Tensor]
    """[B, R, Q, M], whose dot product with the mask features is the mask logit."""


class CrossAttention(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        self.multihead_attn = Attention(sizes.width, sizes.heads)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, x: Tensor, position: Tensor, keys: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        return self.norm(x + self.multihead_attn((x + position).flatten(1, 2), keys, memory, bias).view_as(x))


class SelfAttention(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        self.self_attn = Attention(sizes.width, sizes.heads)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, x: Tensor, position: Tensor, inject: Injection | None) -> Tensor:
        placed, values, extra = (x + position).flatten(0, 1), x, None
        if inject:
            before, after = inject(x)
            values, extra = x + before, after.expand_as(x).flatten(0, 1)
        return self.norm(x + self.self_attn(placed, placed, values.flatten(0, 1), extra=extra).view_as(x))


class FeedForward(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        self.linear1 = nn.Linear(sizes.width, sizes.decoder_ffn)
        self.linear2 = nn.Linear(sizes.decoder_ffn, sizes.width)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.linear2(self.linear1(x).relu()))


class Decoder(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        layers = range(sizes.decoder_layers)
        self.transformer_cross_attention_layers = nn.ModuleList(CrossAttention(sizes) for _ in layers)
        self.transformer_self_attention_layers = nn.ModuleList(SelfAttention(sizes) for _ in layers)
        self.transformer_ffn_layers = nn.ModuleList(FeedForward(sizes) for _ in layers)
        self.decoder_norm = nn.LayerNorm(sizes.width)
        self.level_embed = nn.Embedding(LEVELS, sizes.width)

    def forward(self, features: Features, sets: QuerySets, inject: Injection | None = None) -> Decoded:
        depth = len(self.transformer_ffn_layers)
        levels = [self._level(features, index) for index in range(min(depth, LEVELS))]
        decoded = Decoded([], [], [])

        def predict(x: Tensor, last: bool = False) -> Tensor:
            decoded.states.append(x)
            decoded.normed.append(self.decoder_norm(adapted(sets.heads, x, decoded.normed[-1]) if last else x))
            decoded.embeddings.append(sets.mask_mlp(decoded.normed[-1]))
            return x

        x = predict(sets.start.expand(len(features.masks), -1, -1, -1))
        for layer, position in enumerate(sets.positions(depth)):
            keys, memory, mask_features = levels[layer % LEVELS]
            bias = _attention_bias(decoded.embeddings[-1], mask_features)
            x = self.transformer_cross_attention_layers[layer](x, position, keys, memory, bias)
            x = self.transformer_self_attention_layers[layer](x, position, inject)
            x = predict(self.transformer_ffn_layers[layer](x), layer == depth - 1)
        return decoded

    def _level(self, features: Features, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """A level's memory with and without its position code, and the mask features at its size: [B, T*H*W, .]."""
        level, embed = features.levels[index], self.level_embed.weight[index]
        _, frames, height, width, _ = level.shape
        code = image_code(height, width, embed) if features.still else clip_code(frames, height, width, embed)
        dtype = product_dtype(level)
        keys = level.to(dtype) + (code + embed).to(dtype)
        memory = level.to(dtype) + embed.to(dtype)
        return keys.flatten(1, 3), memory.flatten(1, 3), features.masks_at(height, width)


@torch.no_grad()
def _attention_bias(embeddings: Tensor, mask_features: Tensor) -> Tensor:
    """[B, R*Q, T*H*W]: -inf where a query's mask logit is negative, unless it is so in the whole clip; else 0."""
    logits = embeddings.flatten(1, 2) @ mask_features.mT
    blocked = logits < torch.where(logits.amax(-1, keepdim=True) < 0, -torch.inf, 0.0).to(logits.dtype)
    return logits.zero_().masked_fill_(blocked, -torch.inf)
