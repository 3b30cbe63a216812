"""Areas and overlaps of predicted masks, counted frame by frame so that no mask outlives its frame."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from crisp.data.masks import mean_area
from crisp.data.videos import Video
from crisp.evaluation.upsampling import Geometry, full_logits


def count_pixels(
    video: Video, frame: int, embeddings: Tensor, plane: Tensor, geometry: Geometry
) -> tuple[Tensor, Tensor]:
    """For the masks of embeddings [n, M]: each one's area and its overlap with each true track [n, 1 + N], and the
    true tracks' own areas [N]."""
    present = [n for n, track in enumerate(video.tracks) if track.masks[frame]]
    planes = [np.ones(geometry.original, np.uint8), *(video.mask(video.tracks[n], frame) for n in present)]
    # float32 counts exactly up to 2**24 pixels, which is twice a 4K frame.
    dtype = torch.float32 if video.height * video.width <= 2**24 else torch.float64
    truth = torch.from_numpy(np.stack(planes)).to(plane.device).flatten(1).to(dtype)
    found = truth.new_zeros(len(embeddings) + 1, len(truth))
    found[-1] = truth.sum(1)
    for rows, resized in full_logits(embeddings, plane, geometry):
        found[rows] = resized.gt_(0).flatten(1).to(dtype) @ truth.T
    counts = found.new_zeros(len(found), 1 + len(video.tracks), dtype=torch.int32)
    counts[:, [0, *(n + 1 for n in present)]] = found.int()
    return counts[:-1], counts[-1, 1:]


def sureness(embeddings: Tensor, plane: Tensor, geometry: Geometry) -> Tensor:
    """[n, 2]: the sum of the probabilities inside each mask and the number of its pixels, at the network's size."""
    sums = torch.zeros(len(embeddings), 2, device=plane.device)
    for rows, logits in full_logits(embeddings, plane, replace(geometry, original=geometry.scaled)):
        inside = logits > 0
        sums[rows] = torch.stack([(logits.sigmoid_() * inside).sum((1, 2)), inside.count_nonzero((1, 2))], 1).float()
    return sums


def mask_quality(sums: Tensor) -> Tensor:
    """VISAGE's factor on a track's score, from its `sureness` [..., 2] summed over the frames."""
    return sums[..., 0] / (sums[..., 1] + 1e-6)


def track_measures(counts: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """Mean areas [Q] and IoUs [Q, N] of tracks, from their counts [frames, Q, 1 + N] and the true areas [N]."""
    total = counts.sum(0)
    union = total[:, :1] + true - total[:, 1:]
    return torch.from_numpy(mean_area(counts[..., 0].T.numpy())), total[:, 1:].double() / union.clamp(min=1)
