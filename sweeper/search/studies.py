"""The studies that a spec asks for, each checked as far as it can be without training."""

import json
import math
import random
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from optuna.distributions import distribution_to_json

from crisp.data.task import Task
from crisp.errors import InputError
from crisp.levels import FILE_KEYS, differences, effective, resolve, task_of
from crisp.methods import method_of
from crisp.preflight import check_config, undefined_metrics
from crisp.sections import LEVELS, Level, changed, lookup
from crisp.settings import Config
from sweeper.search.space import Point, Space, choices, entries
from sweeper.spec.models import ROW, ROWS, Spec, Sweep

MAX_STUDIES = 1000
MAX_GRID = 1_000_000
_RANDOM_PROBES = 12


@dataclass(frozen=True)
class Study:
    name: str
    compare: Point
    config: Config
    """The baseline's."""
    sweep: Sweep
    space: Space
    """Without the searched keys that this study does not read."""
    levels: dict[str, Level | None]
    """Each searched key with the earliest level that it changes; None if it changes nothing here."""
    identity: dict[str, Any]
    """By key, all that must stay the same for later trials to compare with earlier ones."""
    trials: int
    shares: bool
    """Whether its trials can share a pack at all."""
    files: frozenset[Path]
    """Those of the weights and plugins that its trials may need."""
    confirms: str | None = None
    """The name of the search that this study reruns. It then has no sampler or pruner, and scores the test split."""
    points: tuple[Point, ...] = ()
    """What it reruns, the baseline first."""

    @property
    def inputs(self) -> list[Path]:
        """Its annotation files, and a frame of each."""
        data, videos = self.config.data, [video for part in self.task.parts.values() for video in part.videos[:1]]
        frames = [own.frames / own.file_names[0] for own in videos if isinstance(own.frames, Path)]
        named = (data.train, data.valid, data.test, data.stills, data.categories)
        return [path for path in named if isinstance(path, Path)] + frames

    @property
    def task(self) -> Task:
        return task_of(self.config)

    @property
    def baseline(self) -> Point:
        """The spec's own values, or what its method and plugins take where it has none."""
        given, filled = (own.model_dump(mode="json") for own in (self.config, effective(self.config)))
        return {key: lookup(filled if lookup(given, key) is None else given, key) for key in self.space.distributions}

    @property
    def altered(self) -> str | None:
        """A key whose file has changed since the study was made."""
        now = json.loads(json.dumps({key: value for key, (_, value) in resolve(self.config).items()}))
        return next((key for key in FILE_KEYS if key in now and now[key] != self.identity.get(key)), None)

    def at(self, point: Point) -> Config:
        return changed(self.config, point)


def studies_of(spec: Spec) -> list[Study]:
    compared = {key: entry for key, entry in spec.compare.items() if key != ROWS}
    table = {
        key: choices("compare", key, entry, spec.config) for key, entry in entries("compare", compared, spec.config)
    }
    table = ({ROW: list(spec.rows)} if spec.rows else {}) | table
    if (count := math.prod(map(len, table.values()))) > MAX_STUDIES:
        raise InputError(f"compare makes {count:,} studies, and the limit is {MAX_STUDIES:,}. List fewer values.")
    return [study_of(spec, dict(zip(table, values, strict=True))) for values in product(*table.values())]


def study_of(spec: Spec, compare: Point) -> Study:
    name = ",".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in compare.items())
    spec = spec.in_row(compare[ROW]) if ROW in compare else spec
    config = changed(spec.config, {key: value for key, value in compare.items() if key != ROW})
    space = Space.of(spec.search, config)
    for key in space.distributions:
        if key in compare:
            raise InputError(f"{key} is under both search and compare. Keep it under one.")
        if key.partition(".")[0] in ("data", "scenario"):
            raise InputError(f"search.{key} would rank trials that solve different tasks. Move it under compare.")
    extremes = space.extremes()
    # Whether a key is read can depend on the others, so each is also varied away from the baseline.
    rng = random.Random(0)
    points: list[Point] = [{}] + [
        {key: value} for key, values in extremes.items() for value in values if not isinstance(value, float)
    ]
    points = points[:100] + [
        {key: rng.choice(values) for key, values in extremes.items()} for _ in range(_RANDOM_PROBES)
    ]
    probes = [changed(config, point) for point in {json.dumps(point): point for point in points}.values()]
    identity: dict[str, Any] = {}
    files = frozenset(path for probe in probes for path in check_config(probe))
    for probe in probes:
        identity = {key: value for key, (_, value) in resolve(probe).items()} | identity
    levels = {key: _level(key, values, probes) for key, values in extremes.items()}
    identity |= {f"search.{key}": distribution_to_json(own) for key, own in space.distributions.items()}
    identity["sweep.objective"] = spec.sweep.objectives
    space = space.only({key for key, level in levels.items() if level})
    _check_sweep(spec.sweep, config, space)
    # The baseline may lie outside the space, as one more point.
    trials = int(min(spec.sweep.trials, space.size + 1)) if space.distributions else 1
    shares, identity = method_of(config).freezes, json.loads(json.dumps(identity))
    return Study(name or "default", compare, config, spec.sweep, space, levels, identity, trials, shares, files)


def _level(key: str, values: list[Any], probes: list[Config]) -> Level | None:
    for probe in probes:
        if found := [level for v in values[:20] for level in differences(probe, changed(probe, {key: v})).values()]:
            return min(found, key=LEVELS.index)
    return None


def _check_sweep(sweep: Sweep, config: Config, space: Space) -> None:
    if undefined := [name for name in sweep.objectives if name in undefined_metrics(config)]:
        raise InputError(
            f"sweep.objective {undefined[0]} is undefined at the last step: the scenario has one step, or the "
            "validation videos hold no track that it counts. Choose another objective."
        )
    if sweep.sampler == "grid" and space.size > MAX_GRID:
        size = "a range without a step" if math.isinf(space.size) else f"{space.size:,} points"
        raise InputError(
            f"sweep.sampler grid takes at most {MAX_GRID:,} points, and search has {size}. "
            "Give every range a coarse step, or choose another sampler."
        )
