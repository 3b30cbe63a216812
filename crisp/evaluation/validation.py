"""Scoring what was observed of a model's banks, as often as needed: under later class heads, and other settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from crisp.architectures import tracker_of
from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.task import Task
from crisp.evaluation.average_precision import Curves, Detections, Truth, evaluate
from crisp.evaluation.inference import windows_of
from crisp.evaluation.metrics import Record, step_record
from crisp.evaluation.observation import Observer
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.tally import mask_quality, track_measures
from crisp.evaluation.tracker import CUES, Slots, in_order
from crisp.model.banks import Stacked
from crisp.settings import Config, Tracker
from crisp.tensors import Tensors

_ROWS_AT_ONCE = 512


def record_after(earlier: list[Record], task: Task, curves: Curves) -> Record:
    step = task.steps[len(earlier)]
    ap = dict(zip(task.classes, curves.per_class(), strict=True))
    return step_record(earlier, step.classes, curves.summary(slice(step.labels.stop)), ap)


@dataclass(frozen=True)
class Tracks:
    """One bank's tracks in all V videos."""

    areas: Tensor
    """[V, Q]"""
    overlaps: Tensor
    """[V, Q, N]"""
    quality: Tensor
    """[V, Q]: a factor on their scores."""
    orders: Tensor | None = None
    """[frames, Q]: each track's query, where that changes from frame to frame."""


class Validation:
    """On one part of a task's videos."""

    def __init__(self, task: Task, part: str, config: Config, compute: Compute, cache: Cache) -> None:
        self.part, self.videos = part, task.parts[part].videos
        self.observe = Observer(part, task.parts[part], config, compute, cache)
        self._task, self._compute, self._truth = task, compute, Truth.of(task.parts[part], task.classes)
        lengths = [len(video.file_names) for video in self.videos]
        self._rows = lengths if tracker_of(config) else [len(windows_of(length, config)) for length in lengths]
        self._linked: dict[tuple[int, Tracker], tuple[Tensors, Tracks]] = {}

    @torch.no_grad()
    def raw_logits(self, weights: Tensors, tables: Sequence[Tensors]) -> list[Tensor]:
        """[rows, Q, K+1] for each bank, under the class heads of `weights`. A video has a row per window or frame."""
        heads, device, dtype = Stacked([weights]), self._compute.device, self._compute.dtype
        parts = [table[f"{self.part}.states"].split(_ROWS_AT_ONCE) for table in tables]
        return [torch.cat([heads.class_logits(x.to(device, dtype)[:, None])[:, 0].cpu() for x in own]) for own in parts]

    def curves(self, raw: list[Tensor], tables: Sequence[Tensors], config: Config) -> Curves:
        banks, counts = [self._tracks(table, tracker_of(config)) for table in tables], torch.tensor(self._rows)
        rows = torch.arange(len(counts)).repeat_interleave(counts)
        linked = [x if own.orders is None else in_order(x, own.orders) for x, own in zip(raw, banks, strict=True)]
        means = [x.new_zeros(len(counts), *x.shape[1:]).index_add_(0, rows, x) / counts[:, None, None] for x in linked]
        scores, labels, queries = rank(final_logits(means, self._task.steps, config.inference), config.inference.top_k)
        videos = torch.arange(len(queries))[:, None].expand_as(queries)
        areas, overlaps, quality = (
            torch.cat([getattr(own, name) for own in banks], 1)[videos, queries]
            for name in ("areas", "overlaps", "quality")
        )
        columns = (videos, labels, scores.double() * quality, areas, overlaps)
        return evaluate(self._truth, Detections(*(column.flatten(0, 1).numpy() for column in columns)))

    def _tracks(self, table: Tensors, tracker: Tracker | None) -> Tracks:
        own = {name.removeprefix(f"{self.part}."): tensor for name, tensor in table.items()}
        if not tracker:
            return Tracks(own["areas"], own["overlaps"], torch.ones_like(own["areas"]))
        # All trials have the base's table, and every later step scores an earlier bank again.
        if (id(table), tracker) not in self._linked:
            self._linked[id(table), tracker] = table, self._link(own, tracker)
        return self._linked[id(table), tracker][1]

    def _link(self, table: Tensors, tracker: Tracker) -> Tracks:
        videos, first = [], 0
        for true, length in zip(table["true"], self._rows, strict=True):
            frames, first = slice(first, first + length), first + length
            orders = Slots(tracker).follow({name: table[name][frames] for name in CUES if name in table})
            areas, overlaps = track_measures(in_order(table["counts"][frames], orders), true)
            quality = torch.ones_like(areas)
            if tracker.mask_scores:
                quality = mask_quality(in_order(table["sureness"][frames], orders).double().sum(0))
            videos.append((areas[None], overlaps[None], quality[None], orders))
        return Tracks(*map(torch.cat, zip(*videos, strict=True)))
