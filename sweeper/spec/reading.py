"""Spec files: YAML 1.2, `extends`, relative paths and `--set`."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from crisp.errors import InputError, brief, suggest
from crisp.sections import Settings, checked, merge
from sweeper.spec.models import ROWS, Spec

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
_TABLES = ("search", "compare")
_PATHS = (
    "data.train",
    "data.valid",
    "data.test",
    "data.frames",
    "data.stills",
    "data.categories",
    "model.weights",
    "model.backbone.weights",
    "base.checkpoint",
    "plugins",
    "text_encoder.weights",
    "sweep.reuse",
)
_NAMED_WEIGHTS = (("model.weights", "coco"), ("model.backbone.weights", "auto"))
BUNDLED = {path.stem: path for path in sorted(Path(str(files("sweeper.search_spaces"))).glob("*.yaml"))}


def read_spec(name: str | Path, overrides: Sequence[str] = ()) -> Spec:
    """The spec in a file or of a bundled name, with `key=value` overrides."""
    tree = _read(_locate(str(name), Path.cwd()), ())
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {override} has no key=value form. Write, for example, --set incremental.lr=1e-3.")
        tree = _override(tree, key.strip(), text)
    return checked(Spec, tree)


def to_yaml(settings: Settings) -> str:
    return dump_yaml(settings.model_dump(mode="json"))


def dump_yaml(tree: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 4096
    yaml.dump(tree, text)
    return text.getvalue()


def _locate(name: str, folder: Path) -> Path:
    if name in BUNDLED:
        return BUNDLED[name]
    path = _absolute(name, folder)
    if not path.is_file():
        known = ", ".join(BUNDLED)
        raise InputError(f"There is no spec {name}. Give a file, or one of: {known}.{suggest(name, BUNDLED)}")
    return path


def _absolute(text: str, folder: Path) -> Path:
    try:
        path = (folder / Path(text).expanduser()).resolve()
        path.exists()  # Raises for a name that the system cannot have.
        return path
    except (ValueError, RuntimeError, OSError) as error:
        raise InputError(f"{text!r:.200} is no path ({str(error)[:80]}). Correct it.") from None


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path in children:
        raise InputError(f"{path} extends itself, by way of {children[-1]}. Remove one `extends`.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than a spec may be ({MAX_BYTES:,} bytes). Is it an annotation file?")
    own = _parse(path.read_bytes(), str(path))
    if not isinstance(own, dict):
        raise InputError(f"{path} does not hold `key: value` lines. Start it with, for example, `extends: tiny`.")
    if twice := [key for key, times in Counter(_leaves(own)).items() if times > 1]:
        raise InputError(f"{path} gives {twice[0]} twice, once dotted and once in its section. Keep one.")
    parents, tree = own.pop("extends", None) or [], dict[str, Any]()
    for parent in parents if isinstance(parents, list) else [parents]:
        tree = _layer(tree, _read(_locate(str(parent), path.parent), (*children, path)), path.parent)
    return _layer(tree, own, path.parent)


def _leaves(tree: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    for name, value in tree.items():
        yield from _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [f"{prefix}{name}"]


def _parse(text: bytes | str, place: str) -> Any:
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = brief(getattr(error, "problem", None) or error)
        raise InputError(
            f"{place}{f', line {mark.line + 1},' if mark else ''} is not valid YAML: {cause}. Correct it, "
            "with plain spaces after each colon and for indenting."
        ) from None
    # Aliases can make a small file stand for an enormous or endless tree.
    pending, count = [(value, 0)], 0
    while pending:
        item, depth = pending.pop()
        children = list(item.values()) if isinstance(item, dict) else item if isinstance(item, list) else []
        count += len(children)
        if count > MAX_VALUES or depth > 20:
            raise InputError(f"{place} expands to over {MAX_VALUES:,} values or 20 levels. Use fewer aliases or lists.")
        pending += [(child, depth + 1) for child in children]
    return value


def _layer(below: dict[str, Any], above: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Merge key by key, but replace `search` and `compare` whole."""
    above = {str(key): _anchored(value, str(key), folder) for key, value in above.items()}
    tables = {name: above.pop(name) or {} for name in _TABLES if name in above}
    return merge(below, above) | tables


def _override(tree: dict[str, Any], key: str, text: str) -> dict[str, Any]:
    literal = _is_path(key) and text not in ("", "null") and not text.startswith(("[", "{"))
    value = text if literal else _parse(text, f"--set {key}")
    value = [value] if literal and key in ("plugins", "sweep.reuse") else value
    table, _, entry = key.partition(".")
    if table in _TABLES and entry:
        if not isinstance(tree.get(table) or {}, dict):
            raise InputError(f"{table} does not hold `key: value` lines. Correct it.")
        entries = (tree.get(table) or {}) | {entry: _anchored(value, key, Path.cwd())}
        return tree | {table: {name: own for name, own in entries.items() if own is not None}}
    return _layer(tree, {key: value}, Path.cwd())


def _is_path(key: str) -> bool:
    return any(f"{key}.".startswith(f"{path}.") for path in _PATHS)


def _anchored(value: Any, key: str, folder: Path) -> Any:
    """The value with every path in it made absolute."""
    if key == f"compare.{ROWS}" and isinstance(value, dict):
        return {name: _anchored(own, "compare", folder) for name, own in value.items()}
    key = key.removeprefix("compare.").removeprefix("search.")
    if key == "data.categories" and isinstance(value, list):  # These are class names.
        return value
    if isinstance(value, dict):
        return {name: _anchored(own, f"{key}.{name}", folder) for name, own in value.items()}
    if isinstance(value, list):
        return [_anchored(own, key, folder) for own in value]
    if not isinstance(value, str) or not _is_path(key) or (key, value) in _NAMED_WEIGHTS:
        return value
    path = _absolute(value, folder)
    return value if key == "text_encoder.weights" and not path.is_file() else str(path)
