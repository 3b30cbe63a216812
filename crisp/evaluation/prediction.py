"""A trained model's results for any video, through the same steps as validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from crisp.compute import Compute
from crisp.data.clips import load_frames
from crisp.data.masks import Rle, encode
from crisp.data.videos import Video
from crisp.evaluation.inference import Follower, windows
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.upsampling import Geometry, full_logits
from crisp.model.banks import QuerySets, Stacked, banks_in
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.settings import Config
from crisp.trained import Trained


@dataclass(frozen=True)
class Prediction:
    category: str
    score: float
    masks: list[Rle]
    """One per frame, at the video's own size; empty where the object is absent."""


class Predictor:
    def __init__(self, model: Trained, config: Config, device: str | None = None) -> None:
        self.model, self._config = model, config
        self._compute = Compute.choose(config.precision, device)
        weights = self._compute.place(model.weights)
        self._network = Network.frozen(config.model, weights, self._compute)
        self._heads = Stacked([weights])

    @torch.no_grad()
    def __call__(self, video: Video) -> list[Prediction]:
        """By falling score."""
        geometry = Geometry.of(video.height, video.width, self._config)
        cut = windows(len(video.file_names), self._config.inference.window)

        def encoded() -> Iterator[Features]:
            for window in cut:
                yield self._network.encode(
                    [load_frames(video, window.frames, geometry.scaled)], geometry.padded, self._compute
                )

        # Which tracks win is known only after the last window. Encoding a long video twice keeps memory flat.
        whole = list(encoded()) if len(cut) == 1 else []
        banks = [
            Follower(self._network, QuerySets(self._heads, bank), self._compute)
            for bank in banks_in(self.model.weights)
        ]
        seen = [
            [bank.advance(features, w) for bank in banks] for w, features in zip(cut, whole or encoded(), strict=True)
        ]
        raw = [
            self._heads.class_logits(torch.stack([states for states, _ in own])).mean(0)[0]
            for own in zip(*seen, strict=True)
        ]
        scores, labels, queries = rank(
            final_logits(raw, self.model.steps, self._config.inference), self._config.inference.top_k
        )
        chosen, rows = queries.unique(return_inverse=True)
        masks = [[encode(np.zeros(geometry.original))] * len(video.file_names) for _ in chosen]
        for window, features, followed in zip(cut, whole or encoded(), seen, strict=True):
            embeddings = torch.cat([own[0] for _, own in followed])[chosen]
            for frame, plane in window.fresh(features):
                for some, logits in full_logits(embeddings, plane, geometry):
                    for row, mask in zip(some.tolist(), (logits > 0).cpu().numpy(), strict=True):
                        masks[row][frame] = encode(mask)
        ranked = zip(labels.tolist(), scores.tolist(), rows.tolist(), strict=True)
        return [Prediction(self.model.classes[label], score, masks[row]) for label, score, row in ranked]
