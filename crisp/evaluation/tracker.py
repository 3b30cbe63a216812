"""VISAGE's online tracker (arXiv 2312.04885), of which MinVIS's is the case without appearance or memory."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from crisp.compute import full
from crisp.settings import Tracker

Array = NDArray[Any]
CUES = ("states", "confidence", "objects", "appearance")


class Slots:
    """The tracks of one bank in one video. The first frame's queries become the slots, and none starts or ends."""

    def __init__(self, settings: Tracker) -> None:
        self._settings = settings
        self._memory: deque[tuple[Array, Array]] = deque(maxlen=settings.memory)

    def follow(self, cues: Mapping[str, Tensor]) -> Tensor:
        """[n, Q]: the query of each slot in the next n frames, from their `confidence` [n, Q] and their `objects` and
        `appearance` [n, Q, D], or without those their `states`."""
        alpha = self._settings.alpha
        shares = {"objects": 1 - alpha, "appearance": alpha} if "objects" in cues else {"states": 1.0}
        vectors = np.stack([full(cues[name]).nan_to_num().cpu().numpy() for name in shares], 1)
        confidence, weights = full(cues["confidence"]).nan_to_num().cpu().numpy(), list(shares.values())
        orders = []
        for own, sure in zip(vectors, confidence, strict=True):
            order = np.arange(len(sure))
            if self._memory:
                alike = np.tensordot(weights, _unit(self.read_out()) @ _unit(own).transpose(0, 2, 1), 1)
                order = linear_sum_assignment(np.nan_to_num(alike), maximize=True)[1]
            self._memory.appendleft((own[:, order], sure[order]))
            orders.append(order)
        return torch.from_numpy(np.stack(orders))

    def read_out(self) -> Array:
        """[cues, Q, D]: each slot's entries, weighed by their age and their confidence."""
        count = len(self._memory)
        ages = range(1, count + 1) if self._settings.favours == "oldest" else range(count, 0, -1)
        weights = [age / count + sure[:, None] for age, (_, sure) in zip(ages, self._memory, strict=True)]
        return np.asarray(sum(w * own for w, (own, _) in zip(weights, self._memory, strict=True)) / sum(weights))


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def in_order(tensor: Tensor, orders: Tensor) -> Tensor:
    """[n, Q, ...] with each frame's queries in the order of the slots."""
    return tensor[torch.arange(len(orders), device=tensor.device)[:, None], orders.to(tensor.device)]
