"""The sequence loop: for each step grow the model, train, validate, store and report. One trial is a pack of one."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.data.scenarios import Step
from crisp.data.task import load_task
from crisp.errors import InputError
from crisp.evaluation.metrics import Record
from crisp.evaluation.observation import tables_of
from crisp.evaluation.validation import Validation, record_after
from crisp.files import copy, read_header
from crisp.layout import bank_file, checkpoint_file, shared_file, table_file
from crisp.levels import effective, keys
from crisp.methods import method_of
from crisp.model.network import Network
from crisp.seeds import digest
from crisp.settings import Config
from crisp.tensors import Tensors, load_tensors, save_tensors
from crisp.training.base import Work, ensure_base, once
from crisp.training.checkpoints import run_resumably
from crisp.training.events import Diverged, Event, Progress, StepDone
from crisp.training.setup import step_loop
from crisp.training.step_files import NOTHING, Snapshot, load_step, save_step
from crisp.training.trainee import iterations_of


@lru_cache(maxsize=1)
def _pools(gigabytes: float, _compute: Compute) -> Cache:
    """One for the process, since the next pack with the same key cycles through the same batches."""
    return Cache(gigabytes)


@dataclass(frozen=True)
class Member:
    id: int
    config: Config
    folder: Path
    donor: Path | None = None
    """The folder of an earlier trial that differs only in score-only settings, whose steps need no second training."""


@dataclass
class Lineage:
    """The members that train alike, and their model so far."""

    key: str
    config: Config
    members: list[Member] = field(default_factory=list)
    model: Snapshot = NOTHING
    tables: list[Tensors] = field(default_factory=list)
    diverged: str | None = None

    def stored(self, step: int, view: str) -> Path | None:
        """A folder that already has this lineage's next step, observed on the videos of `view`."""
        for folder in (path for member in self.members for path in (member.folder, member.donor) if path):
            with suppress(InputError):  # A file that is missing or cut short is made again.
                bank, table = read_header(bank_file(folder, step)), read_header(table_file(folder, step))
                wanted = (self.key, self.model.digest, bank["digest"], view)
                if (bank["key"], bank["parent"], table["digest"], table["view"]) == wanted:
                    return folder
        return None


class Pack:
    """Trials with the same key at the level `pack`. Steps that are already on disk are rescored, not trained."""

    def __init__(self, members: Sequence[Member], root: Path, device: str | None = None, test: bool = False) -> None:
        """With `test`, each record also holds the record on the test videos, if there are any, under that name."""
        self._root = root
        self._config = config = effective(members[0].config)
        self._keys = keys(config)
        self._task = load_task(config)
        self._freezes = method_of(config).freezes
        self.compute = Compute.choose(config.precision, device)
        cache = Cache(config.cache.validation_gb if self._freezes else 0)
        parts = ["valid", "test"] if test and self._task.has_test else ["valid"]
        self._validations = [Validation(self._task, part, config, self.compute, cache) for part in parts]
        self._view = digest([self._task.parts[part].digest for part in parts])
        self._records: dict[tuple[int, str], list[Record]] = defaultdict(list)
        self._seconds = {"training": 0.0, "validation": 0.0}
        self._base = NOTHING
        lineages: dict[str, Lineage] = {}
        for member in members:
            own = keys(member.config)
            if own["pack"] != self._keys["pack"]:
                raise ValueError(f"Trials {members[0].id} and {member.id} cannot share a pack.")
            lineages.setdefault(own["trial"], Lineage(own["trial"], effective(member.config))).members.append(member)
        self._lineages = list(lineages.values())

    def drop(self, trials: Iterable[int]) -> None:
        """Take trials out, between two steps."""
        gone = set(trials)
        for lineage in self._lineages:
            lineage.members = [member for member in lineage.members if member.id not in gone]
        self._lineages = [lineage for lineage in self._lineages if lineage.members]

    def run(self) -> Generator[Event, None, None]:
        for step in self._task.steps:
            self._seconds = dict.fromkeys(self._seconds, 0.0)
            yield from self._later_step(step) if step.index else self._first_step()
            yield self._report(step)
            if not self._lineages:
                return

    @cached_property
    def _frozen_base(self) -> Network:
        return Network.frozen(self._config, self._base.weights, self.compute)

    def _first_step(self) -> Work:
        began = time.perf_counter()
        try:
            self._base = self._placed((yield from ensure_base(self._config, self._task, self._root, self.compute)))
        except Diverged as error:
            for lineage in self._lineages:
                lineage.diverged = str(error)
            return
        self._seconds["training"] += time.perf_counter() - began
        clips = self._config.clips
        view = [self._base.digest, self._view, clips.test_short_side, self._config.inference.window]
        path = shared_file(self._root, self._keys["base"], f"tracks-{digest(view)[:20]}")

        def observe() -> Work:
            (table,) = yield from self._observe(self._frozen_base, [self._base.weights], self._task.steps[0])
            save_tensors(path, table, {"digest": self._base.digest})

        yield from once(path, "validation of the base", observe)
        table, _ = load_tensors(path)
        for lineage in self._lineages:
            lineage.model, lineage.tables = self._base, [table]

    def _later_step(self, step: Step) -> Work:
        # All or none: rounding depends on the company, and a resumed pack must give the numbers of an unbroken one.
        if not all(lineage.stored(step.index, self._view) for lineage in self._lineages):
            yield from self._train(step)
        for lineage in self._lineages:
            if lineage.diverged:
                continue
            source = lineage.stored(step.index, self._view)
            assert source
            for member in lineage.members:
                for file in (bank_file, table_file) if member.folder != source else ():
                    copy(file(source, step.index), file(member.folder, step.index))
            lineage.model = self._placed(load_step(bank_file(source, step.index), lineage.model))
            table, _ = load_tensors(table_file(source, step.index))
            lineage.tables = [*lineage.tables, table] if self._freezes else [table]

    def _train(self, step: Step) -> Work:
        began = time.perf_counter()
        lineages, frozen = self._lineages, self._frozen_base if self._freezes else None
        trials = [(lineage.config, lineage.model.weights) for lineage in lineages]
        loop = step_loop(trials, ClipSampler(self._task, step, self._config), step, self.compute, frozen)
        if loop.pool:
            loop.cache = _pools(self._config.cache.pool_gb, self.compute).begin(
                (self._keys["pack"], self._base.digest, step.index)
            )
        company = digest([[lineage.key, lineage.model.digest] for lineage in lineages])
        checkpoint = checkpoint_file(self._root, company[:20])
        with closing(run_resumably(loop, checkpoint, self._config.checkpoint_seconds)) as iterations:
            for share in iterations:
                yield Progress(f"step {step.index}", share, self._overall(step, share))
        for lineage, trainee in zip(lineages, loop.trainees, strict=True):
            lineage.diverged = trainee.diverged and f"step {step.index}, {trainee.diverged}"
        sound = [(lineage, t) for lineage, t in zip(lineages, loop.trainees, strict=True) if not lineage.diverged]
        weights = [trainee.weights | trainee.result() for _, trainee in sound]
        self._seconds["training"] += time.perf_counter() - began
        if sound:
            network = frozen or Network.frozen(self._config, weights[0], self.compute)
            tables = yield from self._observe(network, weights, step)
            for (lineage, trainee), table in zip(sound, tables, strict=True):
                facts = {"step": step.index, "classes": step.classes, "key": lineage.key, "base": self._keys["base"]}
                facts |= {"precision": self.compute.precision, "losses": trainee.curve}
                folder = lineage.members[0].folder
                own = save_step(bank_file(folder, step.index), trainee.result(), lineage.model.digest, facts)
                save_tensors(table_file(folder, step.index), table, {"digest": own, "view": self._view})
        checkpoint.unlink(missing_ok=True)

    def _observe(self, network: Network, trials: list[Tensors], step: Step) -> Generator[Progress, None, list[Tensors]]:
        began = time.perf_counter()
        tables: list[Tensors] = [{} for _ in trials]
        for validation in self._validations:
            seen = []
            for video in validation.observe(network, trials, step.index if self._freezes else 0):
                seen.append(video)
                yield Progress(f"scoring step {step.index}", len(seen) / len(validation.videos), self._overall(step, 1))
            tables = [old | new for old, new in zip(tables, tables_of(seen), strict=True)]
        self._seconds["validation"] += time.perf_counter() - began
        return tables

    def _report(self, step: Step) -> StepDone:
        began = time.perf_counter()
        for lineage in self._lineages:
            for validation in self._validations:
                if not lineage.diverged:
                    self._score(lineage, validation, step)
        diverged = {member.id: own.diverged for own in self._lineages if own.diverged for member in own.members}
        self.drop(diverged)
        records = {}
        for member in (member for lineage in self._lineages for member in lineage.members):
            latest = {own.part: self._records[member.id, own.part][-1] for own in self._validations}
            records[member.id] = latest.pop("valid") | latest
        self._seconds["validation"] += time.perf_counter() - began
        return StepDone(step.index, records, diverged, self._seconds)

    def _score(self, lineage: Lineage, validation: Validation, step: Step) -> None:
        raw = validation.raw_logits(lineage.model.weights, lineage.tables)
        if not all(logits.isfinite().all() for logits in raw):
            iterations = iterations_of(lineage.config, step)
            lineage.diverged = f"step {step.index}, iteration {iterations}: the predictions are not finite"
            return
        for member in lineage.members:
            records = self._records[member.id, validation.part]
            records.append(record_after(records, self._task, validation.curves(raw, lineage.tables, member.config)))

    def _placed(self, model: Snapshot) -> Snapshot:
        return Snapshot(self.compute.place(model.weights), model.digest)

    def _overall(self, step: Step, share: float) -> float:
        later = len(self._task.classes) - len(self._task.steps[0].classes)
        return 1 - (len(self._task.classes) - step.first - share * len(step.classes)) / later if step.index else 0.0
