"""What a config means up to each level, and its hash. All reuse of work rests on these two functions."""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from crisp.architectures import ARCHITECTURES
from crisp.data.task import Task, load_task
from crisp.errors import InputError
from crisp.evaluation.ranking import bank_deltas
from crisp.files import file_digest
from crisp.memo import while_unchanged
from crisp.methods import METHODS, method_of
from crisp.model.weights import locate_backbone_weights, locate_weights
from crisp.plugins import INITIALISERS, Initialiser, added, custom_settings
from crisp.sections import LEVELS, Level, changed, declared, lookup
from crisp.seeds import digest
from crisp.settings import Base, Config

LEVEL_OF: dict[str, Level] = {name: level for name, level, _ in declared(Config)}
FILE_KEYS = (
    "data.train",
    "data.valid",
    "data.stills",
    "model.weights",
    "model.backbone.weights",
    "base.checkpoint",
    "plugins",
)
"""Those whose values stand for the contents of files."""
_file_digest = while_unchanged(file_digest)
_BACKBONE_READERS = {
    "stem_channels": ("resnet", "swin"),
    "blocks": ("resnet", "swin"),
    "bottleneck_channels": ("resnet",),
    "out_channels": ("resnet",),
    "window": ("swin",),
    "name": ("timm", "detectron2"),
    "options": ("timm", "detectron2"),
}


def effective(config: Config) -> Config:
    """The config with all that its method overrides or fills in."""
    method = method_of(config)
    if method.rewrite:
        return effective(changed(config, method.rewrite(config, load_task(config).steps)))
    values = {name: own for name, own in method.defaults.items() if attrgetter(name)(config) is None} | dict(
        method.fixed
    )
    if config.base.checkpoint:
        values |= {"model.weights": None, "model.backbone.weights": None, "pretrain.iterations": 0}
        values |= {
            "base": Base(checkpoint=config.base.checkpoint, iterations=0, prompts=False).model_dump(),
            "base.loss.isc": 0,
        }
    config = changed(config, values) if values else config
    if (start := config.incremental.init.method) not in (known := [*INITIALISERS, *added(config, Initialiser)]):
        raise InputError(f"incremental.init.method is {start!r}. Give one of: {', '.join(known)}.")
    custom = {name: own.model_dump() for name, own in custom_settings(config).items()}
    return config.model_copy(update={"custom": custom})


def task_of(config: Config) -> Task:
    """As the config's method sees it."""
    return load_task(effective(config))


def resolve(config: Config) -> dict[str, tuple[Level, Any]]:
    """All that a result depends on, by dotted key, with the level at which it first does.

    Settings that nothing reads are left out, and files stand for their contents.
    """
    config = effective(config)
    method, task, tree = method_of(config), load_task(config), config.model_dump(mode="json")
    facts: dict[str, tuple[Level, Any]] = {name: (level, lookup(tree, name)) for name, level in LEVEL_OF.items()}
    del facts["custom"]
    facts |= {
        f"custom.{name}.{key}": ("trial", value) for name, own in tree["custom"].items() for key, value in own.items()
    }
    facts |= {name: (LEVEL_OF[name], list(map(_contents, paths))) for name, paths in files_of(config).items()}
    if config.model.backbone.kind == "detectron2":  # A plugin may be what registers the backbone.
        facts["plugins"] = ("pretrain", facts["plugins"][1])
    if not config.base.uses_prompts:  # It stays even for a trial without prompts, whose pack may have some.
        facts |= {name: ("pack", value) for name, (_, value) in facts.items() if name.startswith("text_encoder.")}
    facts["inference.delta_new"] = ("score", bank_deltas(config.inference, len(task.steps))[1:])
    unread = tuple(f"{name}." for name in _unread(config, task))
    facts = {name: fact for name, fact in facts.items() if fact[0] != "run" and not f"{name}.".startswith(unread)}
    facts |= {
        "data.train": ("base", task.train.digest),
        "data.valid": ("pack", task.valid.digest),
        "scenario (step 0)": ("base", task.steps[0].classes),
        "scenario": ("pack", [step.classes for step in task.steps]),
        "method (step 0)": ("base", method.base),
        "method": ("pack", method.steps),
    }
    if "stills" in task.parts:
        facts["data.stills"] = ("base", task.parts["stills"].digest)
    if not method.freezes:  # Trials that each change the whole network have no work to share.
        facts |= {name: ("pack", value) for name, (level, value) in facts.items() if level == "trial"}
    return facts


def files_of(config: Config) -> dict[str, list[Path]]:
    """Of an effective config: the settings that name weights or plugins, with their files, downloaded if need be."""
    if (checkpoint := config.base.checkpoint) and not checkpoint.is_file():
        raise InputError(f"base.checkpoint names {checkpoint}, which is not a file. Check the path.")
    files = {
        "model.weights": locate_weights(config.model),
        "model.backbone.weights": locate_backbone_weights(config.model),
        "base.checkpoint": checkpoint,
    }
    if config.text_encoder and (file := Path(config.text_encoder.weights)).is_file():
        files["text_encoder.weights"] = file
    return {name: [path] if path else [] for name, path in files.items()} | {"plugins": config.plugins}


def _contents(path: Path) -> str:
    return _file_digest(path, files=[path])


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
    task = task_of(config)
    ids = {name: number for number, name in task.train.categories.items() if name in task.classes}
    return {"base": key(config, "base"), "class_ids": ids}


def differences(one: Config, other: Config) -> dict[str, Level]:
    """The keys in which two configs really differ, and the level of each."""
    first, second = resolve(one), resolve(other)
    return {name: fact[0] for name, fact in (first | second).items() if first.get(name) != second.get(name)}


def _unread(config: Config, task: Task) -> Iterator[str]:
    """Settings that other settings have switched off, or that `resolve` replaces by what they lead to."""
    yield from ("data", "class_order", *ARCHITECTURES[config.architecture].unread)
    yield from {name for method in METHODS.values() for name in method.reads} - set(method_of(config).reads)
    kind = config.model.backbone.kind
    yield from (f"model.backbone.{name}" for name, kinds in _BACKBONE_READERS.items() if kind not in kinds)
    if not config.pretrain.iterations:
        yield "pretrain"
    if len(task.steps) == 1:
        yield from ("incremental", "custom", "inference.delta_base", "inference.delta_new")
    if config.clips.frames == 1:
        yield from ("clips.reach", "clips.repeats", "clips.departed_objects")
    if "stills" not in task.parts:
        yield from ("clips.stills", "clips.rotation")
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
    if init.method not in ("pca", "random"):
        yield "incremental.init.scale"
    if init.method == "mean":
        yield "incremental.init.seed"
