"""The search space: from a spec's `search` to Optuna distributions, and between Optuna's values and settings."""

import json
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic.fields import FieldInfo

from crisp.errors import InputError, suggest
from crisp.plugins import additions, custom_settings
from crisp.sections import changed, checked, declared, lookup
from crisp.settings import Config
from sweeper.spec.models import Range

Point = dict[str, Any]
"""From dotted keys to the values of settings."""


def _fields(config: Config) -> dict[str, FieldInfo]:
    """Every setting by dotted key, those of the config's plugins included."""
    sections = {"": Config} | {f"custom.{name}.": own.settings for name, own in additions(config.plugins).items()}
    return {key: field for prefix, own in sections.items() for key, _, field in declared(own, prefix)}


def entries(table: str, tree: Mapping[str, Any], config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted keys of `search` or `compare` with their entries, also where they are written as nested sections."""
    fields = _fields(config)
    for name, entry in tree.items():
        key = f"{prefix}{name}"
        section = any(own.startswith(key + ".") for own in fields)
        if section and isinstance(entry, dict):
            yield from entries(table, entry, config, key + ".")
        elif section or key in fields:
            yield key, entry
        else:
            raise InputError(f"{table} names {key}, which is not a setting.{suggest(key, fields) or ' Remove it.'}")


def choices(table: str, key: str, entry: Any, config: Config) -> list[Any]:
    """A list's values as the setting itself spells them, each once."""
    if not isinstance(entry, list) or not entry:
        forms = "a list of values" + (", or a range such as {low: 1, high: 5}" if table == "search" else "")
        raise InputError(f"{table}.{key} is {entry!r:.80}. Give {forms}.")
    try:
        configs = [changed(config, {key: value}) for value in entry]
        for own in configs if key.startswith("custom.") else ():
            custom_settings(own)
        values = [lookup(own.model_dump(mode="json"), key) for own in configs]
    except InputError as error:
        raise InputError(f"Under {table}, {error}") from None
    return list({json.dumps(value): value for value in values}.values())


@dataclass(frozen=True)
class Space:
    distributions: dict[str, BaseDistribution]

    @classmethod
    def of(cls, search: Mapping[str, Any], config: Config) -> "Space":
        return cls({key: _distribution(key, entry, config) for key, entry in entries("search", search, config)})

    def only(self, keys: set[str]) -> "Space":
        return Space({key: own for key, own in self.distributions.items() if key in keys})

    def point(self, params: Mapping[str, Any]) -> Point:
        """The settings that Optuna's values stand for."""
        return {key: _decode(value) for key, value in params.items()}

    def params(self, point: Point) -> dict[str, Any]:
        """Optuna's values for those settings of a point that lie inside the space."""
        params = {key: _encode(value) for key, value in point.items() if key in self.distributions}
        return {key: value for key, value in params.items() if _contains(self.distributions[key], value)}

    def extremes(self) -> dict[str, list[Any]]:
        """Every choice of each list, and both ends of each range."""
        return {
            key: list(map(_decode, own.choices)) if isinstance(own, CategoricalDistribution) else [own.low, own.high]  # type: ignore[attr-defined]
            for key, own in self.distributions.items()
        }

    @property
    def size(self) -> float:
        """The number of points, which is infinite with a continuous range."""
        return math.prod(map(_count, self.distributions.values()))

    def grid(self, seed: int) -> Iterator[Point]:
        """All points of a finite space, shuffled so that a budget that ends early is not spent in one corner."""
        for index in random.Random(seed).sample(range(int(self.size)), int(self.size)):
            point = {}
            for key, own in self.distributions.items():
                index, position = divmod(index, int(_count(own)))
                point[key] = _nth(own, position)
            yield point


def _distribution(key: str, entry: Any, config: Config) -> BaseDistribution:
    if not isinstance(entry, dict):
        return CategoricalDistribution([_encode(value) for value in choices("search", key, entry, config)])
    try:
        span = checked(Range, entry)
    except InputError as error:
        raise InputError(f"In the range of search.{key}, {error}") from None
    if span.step and (span.high - span.low) / span.step > 1e12:
        raise InputError(f"search.{key} has over a trillion steps. Give a larger step, or none.")
    if span.low > span.high:
        raise InputError(f"search.{key} has low {span.low:g} above high {span.high:g}. Swap them.")
    if span.log and (span.low <= 0 or span.step):
        raise InputError(
            f"search.{key} is a log range, which needs a low above 0 and no step. Change one or the other."
        )
    choices("search", key, [span.low, span.high], config)
    step, types = span.step, _types(_fields(config)[key].annotation)
    if float in types:
        # Optuna warns about a high that is no whole number of steps away, so end at the last step that fits.
        high = round(span.low + step * math.floor((span.high - span.low) / step + 1e-9), 12) if step else span.high
        return FloatDistribution(span.low, high, span.log, step)
    if int not in types or (step or 1) % 1 or (span.log and span.low < 1):
        raise InputError(f"search.{key} cannot take that range. Give whole numbers or a list of choices.")
    low, stride = int(span.low), int(step or 1)
    return IntDistribution(low, int(span.high) - (int(span.high) - low) % stride, span.log, stride)


def _types(annotation: Any) -> set[Any]:
    return {annotation if isinstance(annotation, type) else None}.union(*map(_types, get_args(annotation)))


def _encode(value: Any) -> Any:
    """Optuna stores only scalars as choices, so a list or a section goes in as JSON text."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def _decode(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.12g}")  # Steps of 0.1 would otherwise give two spellings of 0.3.
    return json.loads(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _contains(distribution: BaseDistribution, value: Any) -> bool:
    try:
        return distribution._contains(distribution.to_internal_repr(value))
    except ValueError:
        return False


def _count(distribution: Any) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if distribution.single():
        return 1
    return round((distribution.high - distribution.low) / distribution.step) + 1 if distribution.step else math.inf


def _nth(distribution: Any, position: int) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return _decode(distribution.choices[position])
    return _decode(distribution.low + position * (distribution.step or 0))
