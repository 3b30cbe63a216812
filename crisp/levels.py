"""What a config means up to each level, and its hash. All reuse of work rests on these two functions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crisp.data.task import load_task
from crisp.evaluation.ranking import bank_deltas
from crisp.files import file_digest
from crisp.memo import while_unchanged
from crisp.methods import METHODS
from crisp.model.weights import locate_weights
from crisp.seeds import digest
from crisp.settings import LEVELS, Config, Level, changed, declared, lookup

LEVEL_OF: dict[str, Level] = {name: level for name, level, _ in declared(Config)}
_contents = while_unchanged(file_digest)


def effective(config: Config) -> Config:
    """The config with the settings that its method overrides."""
    fixed = METHODS[config.method].fixed
    return changed(config, fixed) if fixed else config


def resolve(config: Config) -> dict[str, tuple[Level, Any]]:
    """All that a result depends on, by dotted key, with the level at which it first does.

    Settings that nothing reads are left out, and files stand for their contents.
    """
    config = effective(config)
    method, task, tree = METHODS[config.method], load_task(config), config.model_dump(mode="json")
    facts: dict[str, tuple[Level, Any]] = {name: (level, lookup(tree, name)) for name, level in LEVEL_OF.items()}
    weights = locate_weights(config.model)
    facts["model.weights"] = ("pretrain", weights and _contents(weights, files=[weights]))
    if config.text_encoder and (file := Path(config.text_encoder.weights)).is_file():
        facts["text_encoder.weights"] = ("base", _contents(file, files=[file]))
    if not config.base.uses_prompts:  # It stays even for a trial without prompts, whose pack may have some.
        facts |= {name: ("pack", value) for name, (_, value) in facts.items() if name.startswith("text_encoder.")}
    facts["inference.delta_new"] = ("score", bank_deltas(config.inference, len(task.steps))[1:])
    unread = tuple(f"{name}." for name in (*method.unread, *_unread(config, len(task.steps))))
    facts = {name: fact for name, fact in facts.items() if fact[0] != "run" and not f"{name}.".startswith(unread)}
    facts |= {
        "data.train": ("base", task.train.digest),
        "data.valid": ("pack", task.valid.digest),
        "scenario (step 0)": ("base", task.steps[0].classes),
        "scenario": ("pack", [step.classes for step in task.steps]),
        "method (step 0)": ("base", method.heads),
        "method": ("pack", method.steps),
    }
    if not method.freezes:  # Trials that each change the whole network have no work to share.
        facts |= {name: ("pack", value) for name, (level, value) in facts.items() if level == "trial"}
    return facts


def key(config: Config, level: Level) -> str:
    """Equal for two configs exactly if their results are the same up to and including `level`."""
    return keys(config)[level]


def keys(config: Config) -> dict[Level, str]:
    facts = resolve(config)
    return {
        level: digest({name: value for name, (own, value) in facts.items() if own in LEVELS[: depth + 1]})[:20]
        for depth, level in enumerate(LEVELS)
    }


def model_facts(config: Config) -> dict[str, Any]:
    """What it takes, beside a trial's own files, to put its model together when the data is no longer at hand."""
    task = load_task(config)
    ids = {name: number for number, name in task.train.categories.items() if name in task.classes}
    return {"base": key(config, "base"), "class_ids": ids}


def differences(one: Config, other: Config) -> dict[str, Level]:
    """The keys in which two configs really differ, and the level of each."""
    first, second = resolve(one), resolve(other)
    return {name: fact[0] for name, fact in (first | second).items() if first.get(name) != second.get(name)}


def _unread(config: Config, steps: int) -> Iterator[str]:
    """Settings that other settings have switched off, or that `resolve` replaces by what they lead to."""
    yield from ("data", "class_order", "tracker")
    if not config.pretrain.iterations:
        yield "pretrain"
    if steps == 1:
        yield from ("incremental", "inference.delta_base", "inference.delta_new")
    if config.clips.frames == 1:
        yield from ("clips.reach", "clips.departed_objects")
    for section, recipe in (("base", config.base), ("incremental", config.incremental)):
        if not recipe.prompts:
            yield from (f"{section}.prompt_match", f"{section}.prompt_entry")
        if not recipe.loss.isc:
            yield f"{section}.isc_similarity"
    if not config.incremental.loss.ic:
        yield "incremental.ic_target"
    init = config.incremental.init
    if init.method != "pca":
        yield from ("incremental.init.select", "incremental.init.align", "incremental.init.sign")
    if init.method == "mean":
        yield from ("incremental.init.scale", "incremental.init.seed")
