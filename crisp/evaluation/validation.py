"""Validation in two halves: observing a bank once, and scoring what was observed as often as needed.

A frozen bank's masks and states never change. So its *table*, of states, areas and overlaps with the true tracks,
serves every later step and every score-only setting without another look at the videos.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import load_frames, padded_size, scaled_size
from crisp.data.task import Task
from crisp.data.videos import Video, Videos
from crisp.evaluation.average_precision import Curves, Detections, Truth, evaluate
from crisp.evaluation.inference import Follower, Window, windows
from crisp.evaluation.metrics import Record, step_record
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.tally import Tally
from crisp.evaluation.upsampling import Geometry
from crisp.model.banks import QuerySets, Stacked
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.prefetch import ahead
from crisp.settings import Config, Inference
from crisp.tensors import Tensors

# Queries times keys of cross-attention in one pass of the decoder.
_SCORES_AT_ONCE = 2**26


def tables_of(videos: list[Tensors]) -> list[Tensors]:
    """Each trial's table, from what `Validation.observe` yielded."""
    joined = {name: torch.cat([video[name] for video in videos], 1) for name in videos[0]}
    return [{name: rows[trial] for name, rows in joined.items()} for trial in range(len(joined["states"]))]


def record_after(earlier: list[Record], task: Task, curves: Curves) -> Record:
    step = task.steps[len(earlier)]
    ap = dict(zip(task.classes, curves.per_class(), strict=True))
    return step_record(earlier, step.classes, curves.summary(slice(step.labels.stop)), ap)


class Validation:
    def __init__(self, task: Task, videos: Videos, config: Config, compute: Compute, cache: Cache) -> None:
        self._task, self._videos, self._config, self._compute, self._cache = task, videos, config, compute, cache
        self._truth = Truth.of(videos, task.classes)
        self._windows = [windows(len(video.file_names), config.inference.window) for video in videos.videos]

    def observe(self, network: Network, trials: list[Tensors], bank: int) -> Iterator[Tensors]:
        """What one bank of each trial makes of each video, from a single pass of the encoder.

        That is `states` [R, windows, Q, D], `areas` [R, 1, Q] and `overlaps` [R, 1, Q, most tracks].
        """
        heads = Stacked(trials)
        jobs = [
            (video, window) for video, own in zip(self._videos.videos, self._windows, strict=True) for window in own
        ]
        frames = ahead(lambda job: None if job[0].id in self._cache else self._load(*job), jobs, self._compute.loaders)
        for video, own in zip(self._videos.videos, self._windows, strict=True):
            tally = Tally(video, len(trials), QuerySets(heads, bank).start.shape[1], self._compute.device)
            geometry = self._geometry(video)
            keys = len(own[0].frames) * geometry.padded[0] * geometry.padded[1] // 64
            size = max(1, _SCORES_AT_ONCE // (keys * tally.areas.shape[1]))
            groups = (
                [heads] if size >= len(trials) else [Stacked(trials[i : i + size]) for i in range(0, len(trials), size)]
            )
            followers = [Follower(network, QuerySets(group, bank), self._compute) for group in groups]
            states = [self._watch(network, followers, video, window, next(frames), tally) for window in own]
            yield {
                "states": torch.stack(states, 1),
                "areas": tally.mean_areas()[:, None],
                "overlaps": tally.overlaps(self._truth.most_tracks)[:, None],
            }

    @torch.no_grad()
    def raw_logits(self, weights: Tensors, tables: Sequence[Tensors]) -> list[Tensor]:
        """[V, Q, K+1] for each bank, under the class heads of `weights` and averaged over a video's windows."""
        heads, counts = Stacked([weights]), torch.tensor(list(map(len, self._windows)))
        videos = torch.arange(len(counts)).repeat_interleave(counts)
        each = [heads.class_logits(table["states"].to(self._compute.device)[:, None])[:, 0].cpu() for table in tables]
        return [x.new_zeros(len(counts), *x.shape[1:]).index_add_(0, videos, x) / counts[:, None, None] for x in each]

    def score(self, raw: list[Tensor], tables: Sequence[Tensors], settings: Inference, earlier: list[Record]) -> Record:
        """The record of the step after `earlier`."""
        scores, labels, queries = rank(final_logits(raw, self._task.steps, settings), settings.top_k)
        videos = torch.arange(len(queries))[:, None].expand_as(queries)
        areas, overlaps = (
            torch.cat([table[name] for table in tables], 1)[videos, queries] for name in ("areas", "overlaps")
        )
        columns = (videos, labels, scores.double(), areas, overlaps)
        curves = evaluate(self._truth, Detections(*(column.flatten(0, 1).numpy() for column in columns)))
        return record_after(earlier, self._task, curves)

    @torch.no_grad()
    def _watch(
        self,
        network: Network,
        followers: list[Follower],
        video: Video,
        window: Window,
        frames: Tensor | None,
        tally: Tally,
    ) -> Tensor:
        """Add a window's masks to the tally, and return its states [R, Q, D]."""
        geometry = self._geometry(video)
        encode = partial(self._encode, network, frames, geometry)
        # Keeping a long video's windows would make memory grow with its length, which windows exist to prevent.
        linked = window.before or window.after
        features = encode() if linked else self._cache.features(video.id, encode, self._compute.device)
        followed = [follower.advance(features, window) for follower in followers]
        states, embeddings = (torch.cat(parts) for parts in zip(*followed, strict=True))
        for frame, plane in list(zip(window.frames, features.masks[0], strict=True))[window.before :]:
            logits = embeddings.flatten(0, 1).to(plane.dtype) @ plane.flatten(0, 1).T
            tally.add(frame, logits.unflatten(1, plane.shape[:2]), geometry)
        # A trial whose masks are not finite must not pass for one that found nothing.
        return states.where(embeddings.isfinite().all(-1, keepdim=True), torch.nan).cpu()

    def _geometry(self, video: Video) -> Geometry:
        scaled = scaled_size(video, self._config.clips.test_short_side, self._config.clips.max_long_side)
        return Geometry(scaled, padded_size([scaled], self._config.model.size_divisor), (video.height, video.width))

    def _load(self, video: Video, window: Window) -> Tensor:
        return load_frames(self._videos, video, window.frames, self._geometry(video).scaled)

    def _encode(self, network: Network, frames: Tensor | None, geometry: Geometry) -> Features:
        assert frames is not None
        with self._compute.autocast():
            return network.encode([frames], geometry.padded, self._compute)
