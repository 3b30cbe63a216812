"""Semantic prompts: a learned token per class, passed with the class name through a frozen open_clip text encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crisp.compute import Compute, full
from crisp.downloads import downloaded, hub_file
from crisp.errors import InputError, suggest
from crisp.model.network import precast
from crisp.settings import TextEncoder

_HUB_FILE = "open_clip_model.safetensors"
_MOST_IN_A_ROW = 64
"""Texts. Attention costs the square of a row's length, which beyond this outweighs the tokens saved."""


def locate_text_weights(settings: TextEncoder) -> Path:
    """The encoder's weights file, downloaded into open_clip's cache if it is named by a tag."""
    import open_clip

    if open_clip.get_model_config(settings.name) is None:
        hint = suggest(settings.name, open_clip.list_models())
        raise InputError(f"text_encoder.name is {settings.name!r}, which open_clip does not list.{hint}")
    if source := open_clip.get_pretrained_cfg(settings.name, settings.weights):
        repository, download = source.get("hf_hub", "").rstrip("/"), partial(open_clip.download_pretrained, source)
        fetch = partial(hub_file, repository, _HUB_FILE, "text_encoder.weights", download)
        return downloaded(f"{settings.name}-{settings.weights}", fetch)
    if not Path(settings.weights).is_file():
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(settings.name))
        raise InputError(f"text_encoder.weights is {settings.weights!r}. Give a file, or one of: {tags}.")
    return Path(settings.weights)


class PromptEncoder:
    def __init__(self, settings: TextEncoder, compute: Compute) -> None:
        import open_clip

        path = locate_text_weights(settings)
        with torch.no_grad(), _NoRandomStart():
            model = open_clip.create_model(settings.name, str(path), force_custom_text=True, weights_only=True)
        self._tower: Any = model.text.eval().requires_grad_(False).to(compute.device, compute.dtype)
        self._tokenizer = open_clip.get_tokenizer(settings.name)
        self._compute = compute
        tables = [module for module in self._tower.modules() if isinstance(module, nn.Embedding)]
        self._embedding = max(tables, key=lambda table: table.num_embeddings)
        precast(self._tower, compute, tuple({type(m) for m in self._tower.modules() if hasattr(m, "in_proj_weight")}))

    @property
    def token_width(self) -> int:
        return self._embedding.embedding_dim

    def tokenise(self, names: Sequence[str]) -> Tensor:
        """[K, context length] ids of "X name.", whose X the learned token replaces."""
        return self._tokenizer([f"X {name}." for name in names])

    def __call__(self, tokens: Tensor, context: Tensor, width: int) -> Tensor:
        """Prompts [R, K, width] from ids [K, n] and learned tokens [R, K, token width], in one pass."""
        # Tokenisers differ in whether a start token precedes the X.
        one, other = self._tokenizer(["X", "Y"])
        slot = int((one != other).nonzero()[0])
        causal = getattr(self._tower, "attn_mask", None) is not None
        shortcut: Any = nullcontext()
        if causal and self._tower.pool_type == "argmax" and self._tower.cls_emb is None:
            ends = tokens.argmax(1)
            tokens = tokens[:, : int(ends.max()) + 1]
            if len(tokens) <= _MOST_IN_A_ROW:
                shortcut = _only_needed_tokens(self._tower.transformer, slot, ends, context.device)

        def insert(_module: nn.Module, _inputs: Any, embedded: Tensor) -> Tensor:
            return embedded.select_scatter(context.flatten(0, 1), 1, slot)

        with self._embedding.register_forward_hook(insert), shortcut, self._compute.autocast():
            pooled = self._tower(tokens.to(context.device).repeat(len(context), 1))
        pooled = pooled[0] if isinstance(pooled, tuple) else pooled
        return F.adaptive_avg_pool1d(full(pooled), width).unflatten(0, context.shape[:2])


@contextmanager
def _only_needed_tokens(transformer: Any, start: int, ends: Tensor, device: torch.device) -> Iterator[None]:
    """Make a causal transformer read each trial's K texts as one row, under a mask that keeps them apart.

    The row holds the `start` tokens that all texts begin with just once, and nothing beyond their `ends` [K]. The
    output is right at the ends, which is all that is pooled.
    """
    places = torch.arange(int(ends.max()) + 1)
    needed = places <= ends[:, None]
    needed[1:, :start] = False
    text, place = needed.nonzero().T
    visible = (place <= place[:, None]) & ((text == text[:, None]) | (place < start))
    last = (place == ends[text]).nonzero()[:, 0]
    text, place, visible, last = (tensor.to(device) for tensor in (text, place, visible, last))

    def join(_module: nn.Module, inputs: Any, _options: Any) -> Any:
        return (inputs[0].unflatten(0, (-1, len(ends)))[:, text, place],), {"attn_mask": visible}

    def part(_module: nn.Module, _inputs: Any, rows: Tensor) -> Tensor:
        return rows[:, last].flatten(0, 1)[:, None].expand(-1, len(places), -1)

    with transformer.register_forward_pre_hook(join, with_kwargs=True), transformer.register_forward_hook(part):
        yield


class _NoRandomStart(torch.overrides.TorchFunctionMode):
    """Skips the random fills of weights that a checkpoint is about to overwrite."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@lru_cache(maxsize=2)
def prompt_encoder(settings: TextEncoder, compute: Compute) -> PromptEncoder:
    return PromptEncoder(settings, compute)
