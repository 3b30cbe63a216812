"""Areas and overlaps of predicted tracks, counted frame by frame."""

import numpy as np
import torch
from torch import Tensor

from crisp.data.masks import mean_area
from crisp.data.videos import Video
from crisp.evaluation.upsampling import Geometry, full_logits


class Tally:
    """Pixel counts of R * Q predicted tracks in one video, so that no mask outlives its frame."""

    def __init__(self, video: Video, trials: int, queries: int, device: torch.device) -> None:
        self._video = video
        self.areas = torch.zeros(trials, queries, len(video.file_names), dtype=torch.long, device=device)
        self._shared = torch.zeros(trials * queries, len(video.tracks), dtype=torch.long, device=device)
        self._true = torch.zeros(len(video.tracks), dtype=torch.long, device=device)

    def add(self, frame: int, embeddings: Tensor, plane: Tensor, geometry: Geometry) -> None:
        video = self._video
        present = [n for n, track in enumerate(video.tracks) if track.masks[frame]]
        planes = [np.ones(geometry.original, np.uint8), *(video.mask(video.tracks[n], frame) for n in present)]
        # float32 counts exactly up to 2**24 pixels, which is twice a 4K frame.
        dtype = torch.float32 if video.height * video.width <= 2**24 else torch.float64
        truth = torch.from_numpy(np.stack(planes)).to(plane.device).flatten(1).to(dtype)
        counts = self._shared.new_zeros(len(embeddings), len(truth))
        for rows, resized in full_logits(embeddings, plane, geometry):
            counts[rows] = (resized.gt_(0).flatten(1).to(dtype) @ truth.T).long()
        self.areas[..., frame] = counts[:, 0].view(self.areas.shape[:2])
        self._shared[:, present] += counts[:, 1:]
        self._true[present] += truth[1:].sum(1).long()

    def mean_areas(self) -> Tensor:
        return torch.from_numpy(mean_area(self.areas.cpu().numpy()))

    def overlaps(self, width: int) -> Tensor:
        union = self.areas.sum(-1).view(-1, 1) + self._true - self._shared
        iou = (self._shared.double() / union.clamp(min=1)).unflatten(0, self.areas.shape[:2]).cpu()
        return torch.nn.functional.pad(iou, (0, width - iou.shape[-1]))
