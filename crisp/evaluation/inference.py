"""From frames to tracks: encode a window, decode its queries, and link them to those of the window before."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from crisp.architectures import ARCHITECTURES
from crisp.compute import Compute, exactly, full
from crisp.model.banks import QuerySets
from crisp.model.embeddings import embed
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors

_STATE_WEIGHT = 0.1
_FRAMES_AT_ONCE = 40


@dataclass(frozen=True)
class Window:
    frames: range
    before: int
    """How many of its first frames the window before also has."""
    after: int

    def fresh(self, features: Features, embeddings: Tensor) -> list[tuple[int, Tensor, Tensor]]:
        """The frames that no earlier window had, each with its row of embeddings [1 or frames, ...] and its mask
        features [h, w, M]."""
        rows = embeddings.expand(len(self.frames), *embeddings.shape[1:])
        return list(zip(self.frames, rows, features.masks.flatten(0, 1), strict=True))[self.before :]


def windows_of(length: int, config: Config) -> list[Window]:
    return windows(length, config.inference.window, ARCHITECTURES[config.architecture].per_frame)


def windows(length: int, limit: int, per_frame: bool = False) -> list[Window]:
    """One window for a video within the limit; else nearly equal ones that share a few frames with their neighbours.

    Single frames are linked by a tracker, so their windows share none and are only a few frames long.
    """
    shared, limit = (0, min(limit, _FRAMES_AT_ONCE)) if per_frame else (min(5, max(1, limit // 4)), limit)
    count = max(1, -(-(length - shared) // (limit - shared)))
    starts = [index * (length - shared) // count for index in range(count + 1)]
    return [
        Window(range(starts[i], starts[i + 1] + shared), shared if i else 0, shared if i < count - 1 else 0)
        for i in range(count)
    ]


class Follower:
    """Follows the queries of R sets through one video, so that query q is the same track in every window."""

    def __init__(self, network: Network, sets: QuerySets, compute: Compute) -> None:
        self._network, self._sets, self._compute = network, sets, compute
        self._tail: tuple[Tensor, Tensor] | None = None

    def advance(self, features: Features, window: Window) -> Tensors:
        """The final normed `states` and the mask `embeddings` in the next window, as [1, R, Q, .] in order of track.

        For single frames they are [frames, R, Q, .] and unlinked, beside the other cues that a tracker reads.
        """
        with self._compute.autocast():
            decoded = self._network.decoder(features, self._sets)
            states, embeddings = full(decoded.normed[-1]), decoded.embeddings[-1]
            if features.still:
                return self._cues(features, states, embeddings) | {"embeddings": embeddings}
            if self._tail:
                order = _link(
                    *self._tail, states[0], embeddings[0] @ features.masks[0, : window.before].flatten(0, 2).T > 0
                )
                states, embeddings = (x.take_along_dim(order[None, ..., None], 2) for x in (states, embeddings))
            if window.after:
                self._tail = states[0], embeddings[0] @ features.masks[0, -window.after :].flatten(0, 2).T > 0
        return {"states": states, "embeddings": embeddings}

    def _cues(self, features: Features, states: Tensor, embeddings: Tensor) -> Tensors:
        cues = {"states": states, "confidence": full(self._sets.own_logits(states)).softmax(-1)[..., :-1].amax(-1)}
        if features.stages:
            cues["objects"], cues["appearance"] = embed(self._sets, features, states, embeddings)
        return {name: tensor.to(self._compute.low or tensor.dtype) for name, tensor in cues.items()}


def _link(old_states: Tensor, old_masks: Tensor, states: Tensor, masks: Tensor) -> Tensor:
    """[R, Q]: the query that continues each track. Masks [R, Q, pixels] on the shared frames decide; the states settle
    duplicates, and objects that are out of sight just then."""
    with exactly(states.device):
        before, now = old_masks.to(states.dtype), masks.to(states.dtype)
        shared = before @ now.mT
        iou = shared / (before.sum(-1)[..., None] + now.sum(-1)[:, None] - shared).clamp(min=1)
        alike = F.normalize(old_states, dim=-1) @ F.normalize(states, dim=-1).mT
    gains = (iou + _STATE_WEIGHT * alike).nan_to_num().cpu().numpy()
    return torch.from_numpy(np.stack([linear_sum_assignment(gain, maximize=True)[1] for gain in gains])).to(
        states.device
    )
