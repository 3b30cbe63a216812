"""Sections of settings: declaring them, and reading, changing and checking them by dotted key."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from crisp.errors import InputError, suggest

Level = Literal["pretrain", "base", "pack", "trial", "score", "run"]
LEVELS: tuple[Level, ...] = get_args(Level)


def setting(default: Any, description: str, level: Level | None = None, **limits: Any) -> Any:
    """A field. Without a level of its own it has that of the section around it."""
    return Field(default, description=description, json_schema_extra={"level": level} if level else None, **limits)


class Settings(BaseModel):
    """A frozen section that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        validate_default=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _switch_is_no_number(cls, value: Any, info: Any) -> Any:
        kind = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("this is not a switch, so true and false do not apply")
        return value


S = TypeVar("S", bound=Settings)


def declared(section: type[Settings], prefix: str = "", level: Level = "run") -> Iterator[tuple[str, Level, FieldInfo]]:
    """Every setting under a section: its dotted key, its level and its field."""
    for name, field in section.model_fields.items():
        extra: Any = field.json_schema_extra or {}
        key, own = prefix + (field.alias or name), extra.get("level", level)
        kinds = (field.annotation, *get_args(field.annotation))
        inner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)
        if inner:
            yield from declared(inner, key + ".", own)
        else:
            yield key, own, field


def lookup(tree: Any, key: str) -> Any:
    """The value at a dotted key of nested dicts; None under a section that is null."""
    for name in key.split("."):
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def merge(below: Any, above: Any) -> Any:
    """Nested dicts merged key by key, with `above` winning. A key of `above` may be dotted."""
    if not isinstance(above, Mapping):
        return above
    merged = dict(below) if isinstance(below, Mapping) else {}
    for key, value in above.items():
        name, dot, rest = str(key).partition(".")
        merged[name] = merge(merged.get(name), {rest: value} if dot else value)
    return merged


def changed(settings: S, values: Mapping[str, Any]) -> S:
    """A checked copy with the given dotted keys set."""
    return checked(type(settings), merge(settings.model_dump(), values))


def checked(section: type[S], tree: Any, prefix: str = "") -> S:
    """Build settings from nested dicts, or raise one message about the first thing wrong. Keys follow `prefix`."""
    try:
        return section.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error, [key for key, _, _ in declared(section, prefix)], prefix)) from None


def _explain(error: ValidationError, keys: list[str], prefix: str) -> str:
    # A misspelt key is also what makes the right one missing.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    places = [prefix + ".".join(map(str, problem["loc"])) for problem in problems]
    known = {".".join(key.split(".")[:depth]) for key in keys for depth in range(1, key.count(".") + 2)}
    if problems[0]["type"] == "extra_forbidden":
        return f"{places[0]} is not a setting.{suggest(places[0], known) or ' Remove it.'}"
    # pydantic appends the branch of a union to the place, and reports each branch on its own.
    key = max((name for name in known if f"{places[0]}.".startswith(f"{name}.")), key=len, default=places[0])
    mine = [problem for problem, place in zip(problems, places, strict=True) if f"{place}.".startswith(f"{key}.")]
    reasons = "; or ".join(dict.fromkeys(problem["msg"].removeprefix("Value error, ") for problem in mine))
    received = problems[0]["input"]
    value = "" if isinstance(received, dict) else f" is {received!r:.80}"
    return f"{key or 'The spec'}{value}: {reasons}."
