"""Which classes arrive at which step."""

from collections import Counter
from dataclasses import dataclass

from crisp.errors import InputError, suggest
from crisp.seeds import digest, seed_of
from crisp.settings import Config


@dataclass(frozen=True)
class Step:
    index: int
    classes: tuple[str, ...]
    """The classes that it introduces."""
    first: int = 0
    """The label of its first class. Labels count the classes in the order of their arrival."""

    @property
    def labels(self) -> range:
        return range(self.first, self.first + len(self.classes))

    def seed(self, config: Config) -> int:
        """Of its clips, draws and new heads."""
        return seed_of(config.seed, self.index, config.incremental.seed if self.index else 0)


def plan_steps(names: list[str], scenario: str | list[list[str]], order: int | list[str] | None) -> list[Step]:
    """The steps of a scenario over classes given in the order of their ids."""
    if isinstance(scenario, str):
        groups = _cut(_ordered(names, order), scenario)
    elif order is not None:
        raise InputError("class_order has no effect when scenario lists the classes. Remove one of the two.")
    elif not scenario or not all(scenario):
        raise InputError("scenario has a step without classes. Name at least one class in each step.")
    else:
        groups = scenario
        _check_names("scenario", [name for group in groups for name in group], names)
    return steps_of(groups)


def steps_of(groups: list[list[str]]) -> list[Step]:
    return [Step(index, tuple(group), sum(map(len, groups[:index]))) for index, group in enumerate(groups)]


def _ordered(names: list[str], order: int | list[str] | None) -> list[str]:
    if order is None:
        return names
    if isinstance(order, int):
        return sorted(names, key=lambda name: digest([order, name]))
    _check_names("class_order", order, names)
    return order + [name for name in names if name not in order]


def _cut(names: list[str], scenario: str) -> list[list[str]]:
    base, *rest = map(int, scenario.split("-"))
    if base > len(names) or (rest and base == len(names)):
        raise InputError(
            f"scenario {scenario} learns {base} classes in step 0{' and more later' if rest else ''}, but the data has "
            f"{len(names)} in all. Choose a smaller first number, or the scenario {len(names)} for a single step."
        )
    return [names[:base]] + [names[start : start + new] for new in rest for start in range(base, len(names), new)]


def _check_names(key: str, given: list[str], names: list[str]) -> None:
    for name, times in Counter(given).items():
        if name not in names:
            raise InputError(f"{key} names {name!r}, which is not a class of the training data.{suggest(name, names)}")
        if times > 1:
            raise InputError(f"{key} names {name!r} {times} times. Name each class once.")
