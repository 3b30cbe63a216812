"""The spec's JSON schema and the tables of its page, both made from the settings. As a module it prints those."""

import json
from itertools import groupby
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from crisp.sections import declared
from sweeper.spec.models import Spec

_LIMITS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤", "multiple_of": "multiple of"}


def json_schema() -> str:
    schema = Spec.model_json_schema()
    schema["properties"]["extends"] = {
        "type": ["string", "array"],
        "description": "Bundled names or paths to start from.",
    }
    schema["properties"]["scenario"]["anyOf"].append({"type": "integer", "minimum": 1})
    for section in (schema, *schema["$defs"].values()):
        section["patternProperties"] = {r"\.": {}}  # Any key may be dotted.
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


def tables() -> str:
    settings = sorted(declared(Spec), key=lambda own: "." in own[0])
    lines = [""]
    for section, own in groupby(settings, lambda own: own[0].partition(".")[0] if "." in own[0] else "Top level"):
        lines += [f"### {section}\n", "| Key | Default | Level | Meaning |", "|---|---|---|---|"]
        for key, level, field in own:
            default = (
                round(field.default, 4) if isinstance(field.default, float) and field.default > 0.1 else field.default
            )
            lines.append(f"| `{key}` | `{json.dumps(default)}` | {level} | {field.description}{_allowed(field)} |")
        lines.append("")
    return "\n".join(lines)


def _allowed(field: FieldInfo) -> str:
    kind: Any = field.annotation
    if get_origin(kind) is Literal:
        return f" One of {', '.join(f'`{own}`' for own in get_args(kind))}."
    limits = [
        f"{sign} {getattr(own, name):g}"
        for name, sign in _LIMITS.items()
        for own in field.metadata
        if hasattr(own, name)
    ]
    return f" ({', '.join(limits)})" if limits else ""


if __name__ == "__main__":
    print(tables(), end="")
