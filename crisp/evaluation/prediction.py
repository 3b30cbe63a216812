"""A trained model's results for any video, through the same steps as validation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from crisp.architectures import tracker_of
from crisp.compute import Compute
from crisp.data.clips import load_frames
from crisp.data.masks import Rle, encode
from crisp.data.videos import Video
from crisp.evaluation.inference import Follower, Window, windows_of
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.tally import mask_quality, sureness
from crisp.evaluation.tracker import Slots, in_order
from crisp.evaluation.upsampling import Geometry, full_logits
from crisp.model.banks import QuerySets, Stacked, banks_in
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.trained import Trained

Load = Callable[[Sequence[int]], Tensor]
"""From the numbers of frames to their RGB values [T, H, W, 3], at the size that the network reads."""


@dataclass(frozen=True)
class Prediction:
    category: str
    score: float
    masks: list[Rle]
    """One per frame, at the video's own size; empty where the object is absent."""


class Predictor:
    def __init__(self, model: Trained, config: Config, device: str | None = None) -> None:
        self.model, self._config, self._tracker = model, config, tracker_of(config)
        self._compute = Compute.choose(config.precision, device)
        weights = self._compute.place(model.weights)
        self._network = Network.frozen(config, weights, self._compute)
        self._heads = Stacked([weights])

    def __call__(self, video: Video) -> list[Prediction]:
        geometry = Geometry.of(video.height, video.width, self._config)
        return self.predict(partial(load_frames, video, size=geometry.scaled), len(video.file_names), geometry)

    @torch.no_grad()
    def predict(self, load: Load, length: int, geometry: Geometry) -> list[Prediction]:
        """By falling score."""
        cut, settings = windows_of(length, self._config), self._config.inference
        watch = partial(self._watch, load, cut, geometry)
        # Which tracks win is known only after the last window. Watching a long video twice keeps memory flat.
        whole = list(watch()) if len(cut) == 1 else []
        sums: list[Tensor] = []
        rows = 0
        for _, _, banks in whole or watch():
            logits = [
                self._heads.class_logits(own["states"].to(self._compute.dtype)[:, None]).sum((0, 1)) for own in banks
            ]
            sums, rows = list(map(torch.add, sums, logits)) if sums else logits, rows + len(banks[0]["states"])
        scores, labels, queries = rank(
            final_logits([own / rows for own in sums], self.model.steps, settings), settings.top_k
        )
        chosen, places = queries.unique(return_inverse=True)
        masks = [[encode(np.zeros(geometry.original))] * length for _ in chosen]
        rescores = self._tracker and self._tracker.mask_scores
        sure = torch.zeros(len(chosen), 2, dtype=torch.float64, device=chosen.device)
        for window, features, banks in whole or watch():
            embeddings = torch.cat([own["embeddings"] for own in banks], 1)[:, chosen]
            for frame, own, plane in window.fresh(features, embeddings):
                sure += sureness(own, plane, geometry) if rescores else 0
                for some, resized in full_logits(own, plane, geometry):
                    for row, mask in zip(some.tolist(), (resized > 0).cpu().numpy(), strict=True):
                        masks[row][frame] = encode(mask)
        scores = scores * mask_quality(sure)[places] if rescores else scores
        ranked = zip(labels.tolist(), scores.tolist(), places.tolist(), strict=True)
        found = [Prediction(self.model.classes[label], score, masks[row]) for label, score, row in ranked]
        return sorted(found, key=lambda own: -own.score)

    def _watch(
        self, load: Load, cut: list[Window], geometry: Geometry
    ) -> Iterator[tuple[Window, Features, list[Tensors]]]:
        """Each window with each bank's `states` and `embeddings` [1 or frames, Q, .], in order of track."""
        sets = [QuerySets(self._heads, bank) for bank in banks_in(self.model.weights)]
        banks = [(Follower(self._network, own, self._compute), self._tracker and Slots(self._tracker)) for own in sets]
        for window in cut:
            features, seen = self._network.encode([load(window.frames)], geometry.padded, self._compute), []
            for follower, slots in banks:
                cues = {name: tensor[:, 0] for name, tensor in follower.advance(features, window).items()}
                orders = slots.follow(cues) if slots else None
                seen.append(
                    {
                        name: cues[name] if orders is None else in_order(cues[name], orders)
                        for name in ("states", "embeddings")
                    }
                )
            yield window, features, seen
