"""Validation in two halves: observing a bank once, and scoring what was observed as often as needed.

A frozen bank's masks and states never change. So its *table*, of states, areas and overlaps with the true tracks,
serves every later step and every score-only setting without another look at the videos.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import load_frames
from crisp.data.task import Task
from crisp.data.videos import Video
from crisp.evaluation.average_precision import Curves, Detections, Truth, evaluate
from crisp.evaluation.inference import Follower, Window, windows
from crisp.evaluation.metrics import Record, step_record
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.tally import Tally
from crisp.evaluation.upsampling import Geometry
from crisp.model.banks import QuerySets, Stacked
from crisp.model.network import Network
from crisp.prefetch import ahead
from crisp.settings import Config, Inference
from crisp.tensors import Tensors

# Queries times keys of cross-attention in one pass of the decoder.
_SCORES_AT_ONCE = 2**26


def tables_of(videos: list[Tensors]) -> list[Tensors]:
    """Each trial's table, from what `Validation.observe` yielded."""
    joined = {name: torch.cat([video[name] for video in videos], 1) for name in videos[0]}
    return [dict(zip(joined, own, strict=True)) for own in zip(*joined.values(), strict=True)]


def record_after(earlier: list[Record], task: Task, curves: Curves) -> Record:
    step = task.steps[len(earlier)]
    ap = dict(zip(task.classes, curves.per_class(), strict=True))
    return step_record(earlier, step.classes, curves.summary(slice(step.labels.stop)), ap)


class Validation:
    """On one part of a task's videos. Its tensors in a table are named after that part."""

    def __init__(self, task: Task, part: str, config: Config, compute: Compute, cache: Cache) -> None:
        self.part, self.videos = part, task.parts[part].videos
        self._task, self._config, self._compute, self._cache = task, config, compute, cache
        self._truth = Truth.of(task.parts[part], task.classes)
        self._windows = [windows(len(video.file_names), config.inference.window) for video in self.videos]

    def observe(self, network: Network, trials: list[Tensors], bank: int) -> Iterator[Tensors]:
        """What one bank of each trial makes of each video, from a single pass of the encoder.

        That is `states` [R, windows, Q, D], `areas` [R, 1, Q] and `overlaps` [R, 1, Q, most tracks].
        """
        heads, videos = Stacked(trials), list(zip(self.videos, self._windows, strict=True))
        queries = QuerySets(heads, bank).start.shape[1]
        frames = ahead(self._load, [(video, window) for video, own in videos for window in own], self._compute.loaders)
        for video, own in videos:
            tally = Tally(video, len(trials), queries, self._compute.device)
            keys = len(own[0].frames) * math.prod(self._geometry(video).padded) // 64
            size = max(1, _SCORES_AT_ONCE // (keys * queries))
            groups = (
                [heads] if size >= len(trials) else [Stacked(trials[i : i + size]) for i in range(0, len(trials), size)]
            )
            followers = [Follower(network, QuerySets(group, bank), self._compute) for group in groups]
            states = [self._watch(network, followers, video, window, next(frames), tally) for window in own]
            yield {
                f"{self.part}.states": torch.stack(states, 1),
                f"{self.part}.areas": tally.mean_areas()[:, None],
                f"{self.part}.overlaps": tally.overlaps(self._truth.most_tracks)[:, None],
            }

    @torch.no_grad()
    def raw_logits(self, weights: Tensors, tables: Sequence[Tensors]) -> list[Tensor]:
        """[V, Q, K+1] for each bank, under the class heads of `weights` and averaged over a video's windows."""
        heads, counts = Stacked([weights]), torch.tensor(list(map(len, self._windows)))
        videos = torch.arange(len(counts)).repeat_interleave(counts)
        states = [table[f"{self.part}.states"].to(self._compute.device) for table in tables]
        each = [heads.class_logits(own[:, None])[:, 0].cpu() for own in states]
        return [x.new_zeros(len(counts), *x.shape[1:]).index_add_(0, videos, x) / counts[:, None, None] for x in each]

    def curves(self, raw: list[Tensor], tables: Sequence[Tensors], settings: Inference) -> Curves:
        scores, labels, queries = rank(final_logits(raw, self._task.steps, settings), settings.top_k)
        videos = torch.arange(len(queries))[:, None].expand_as(queries)
        areas, overlaps = (
            torch.cat([table[f"{self.part}.{name}"] for table in tables], 1)[videos, queries]
            for name in ("areas", "overlaps")
        )
        columns = (videos, labels, scores.double(), areas, overlaps)
        return evaluate(self._truth, Detections(*(column.flatten(0, 1).numpy() for column in columns)))

    @torch.no_grad()
    def _watch(
        self,
        network: Network,
        followers: list[Follower],
        video: Video,
        window: Window,
        frames: list[Tensor],
        tally: Tally,
    ) -> Tensor:
        """Add a window's masks to the tally, and return its states [R, Q, D]."""
        geometry = self._geometry(video)
        # Keeping a long video's windows would make memory grow with its length, which windows exist to prevent.
        cache = Cache(0) if window.before or window.after else self._cache
        encode = partial(network.encode, frames, geometry.padded, self._compute)
        features = cache.features((self.part, video.id), encode, self._compute.device)
        followed = [follower.advance(features, window) for follower in followers]
        states, embeddings = (torch.cat(parts) for parts in zip(*followed, strict=True))
        for frame, plane in window.fresh(features):
            tally.add(frame, embeddings.flatten(0, 1), plane, geometry)
        # A trial whose masks are not finite must not pass for one that found nothing.
        return states.where(embeddings.isfinite().all(-1, keepdim=True), torch.nan).cpu()

    def _geometry(self, video: Video) -> Geometry:
        return Geometry.of(video.height, video.width, self._config)

    def _load(self, job: tuple[Video, Window]) -> list[Tensor]:
        """A window's frames as a batch of one clip, or of none if its features are at hand."""
        video, window = job
        cached = (self.part, video.id) in self._cache
        return [] if cached else [load_frames(video, window.frames, self._geometry(video).scaled)]
