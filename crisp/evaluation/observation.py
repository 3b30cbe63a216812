"""Watching a bank of each trial on labelled videos, once.

A frozen bank's masks and states never change. So its *table*, of states, areas and overlaps with the true tracks,
serves every later step and every score-only setting without another look at the videos. Where a tracker links frames,
the table holds each frame's queries unlinked.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import load_frames
from crisp.data.videos import Video, Videos
from crisp.evaluation.inference import Follower, Window, windows_of
from crisp.evaluation.tally import count_pixels, sureness, track_measures
from crisp.evaluation.upsampling import Geometry
from crisp.model.banks import QuerySets, Stacked
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.prefetch import ahead
from crisp.settings import Config
from crisp.tensors import Tensors

# Queries times keys of cross-attention in one pass of the decoder.
_SCORES_AT_ONCE = 2**26


def tables_of(videos: list[Tensors]) -> list[Tensors]:
    """Each trial's table, from what an observer yielded."""
    trials = len(next(iter(videos[0].values())))
    return [{name: torch.cat([video[name][row] for video in videos]) for name in videos[0]} for row in range(trials)]


class Observer:
    """Its tensors in a table are named after its part of the videos."""

    def __init__(self, part: str, videos: Videos, config: Config, compute: Compute, cache: Cache) -> None:
        self._part, self._config, self._compute, self._cache = part, config, compute, cache
        self._videos = [(video, windows_of(len(video.file_names), config)) for video in videos.videos]
        self._most_tracks = videos.most_tracks

    def __call__(self, network: Network, trials: list[Tensors], bank: int) -> Iterator[Tensors]:
        """What one bank of each trial makes of each video, from a single pass of the encoder.

        For whole clips that is `states` [R, windows, Q, D], `areas` [R, 1, Q] and `overlaps` [R, 1, Q, N]. For single
        frames it is the tracker's cues, `counts` and `sureness`, all [R, frames, Q, ...], and `true` [R, 1, N].
        """
        heads = Stacked(trials)
        queries = QuerySets(heads, bank).start.shape[1]
        jobs = [(video, window) for video, own in self._videos for window in own]
        frames = ahead(self._load, jobs, self._compute.loaders)
        for video, own in self._videos:
            geometry = self._geometry(video)
            size = max(1, _SCORES_AT_ONCE // (len(own[0].frames) * math.prod(geometry.padded) // 64 * queries + 1))
            groups = (
                [heads] if size >= len(trials) else [Stacked(trials[i : i + size]) for i in range(0, len(trials), size)]
            )
            followers = [Follower(network, QuerySets(group, bank), self._compute) for group in groups]
            # Keeping a long video's windows would make memory grow with its length, which windows exist to prevent.
            cache, seen = Cache(0) if own[1:] else self._cache, defaultdict[str, list[Tensor]](list)
            for window in own:
                encode = partial(network.encode, next(frames), geometry.padded, self._compute)
                with torch.no_grad():
                    features = cache.features((self._part, video.id), encode, self._compute.device)
                    for name, tensor in self._watch(followers, video, window, features):
                        seen[name].append(tensor)
                del features
            table = self._table({name: torch.cat(own).cpu() for name, own in seen.items()}, network.per_frame)
            yield {f"{self._part}.{name}": tensor.transpose(0, 1) for name, tensor in table.items()}

    def _watch(
        self, followers: list[Follower], video: Video, window: Window, features: Features
    ) -> Iterator[tuple[str, Tensor]]:
        """Named rows of the table, with the trials along their second axis."""
        sightings = [follower.advance(features, window) for follower in followers]
        cues = {name: torch.cat([own[name] for own in sightings], 1) for name in sightings[0]}
        embeddings, geometry = cues.pop("embeddings"), self._geometry(video)
        # A trial whose masks or cues are not finite must not pass for one that found nothing.
        finite = torch.stack([own.isfinite().flatten(2).all(-1) for own in (embeddings, *cues.values())]).all(0)
        cues["states"] = cues["states"].where(finite[..., None, None], torch.nan)
        yield from ((name, tensor.cpu()) for name, tensor in cues.items())
        for frame, own, plane in window.fresh(features, embeddings):
            counts, true = count_pixels(video, frame, own.flatten(0, 1), plane, geometry)
            yield "counts", counts.view(1, *own.shape[:2], -1)
            yield "true", true[None]
            if features.stages:
                yield "sureness", sureness(own.flatten(0, 1), plane, geometry).view(1, *own.shape[:2], -1)

    def _table(self, seen: Tensors, per_frame: bool) -> Tensors:
        further = (0, self._most_tracks - seen["true"].shape[-1])
        counts, true = F.pad(seen.pop("counts"), further), F.pad(seen.pop("true").sum(0), further)
        if per_frame:
            return seen | {"counts": counts, "true": true.expand(1, counts.shape[1], -1)}
        areas, overlaps = (
            own.unflatten(0, counts.shape[1:3])[None] for own in track_measures(counts.flatten(1, 2), true)
        )
        return seen | {"areas": areas, "overlaps": overlaps}

    def _geometry(self, video: Video) -> Geometry:
        return Geometry.of(video.height, video.width, self._config)

    def _load(self, job: tuple[Video, Window]) -> list[Tensor]:
        """A window's frames as a batch of one clip, or of none if its features are at hand."""
        video, window = job
        cached = (self._part, video.id) in self._cache
        return [] if cached else [load_frames(video, window.frames, self._geometry(video).scaled)]
