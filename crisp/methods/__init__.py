"""The continual methods, one file each."""

from dataclasses import replace

import torch

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.errors import InputError, suggest
from crisp.methods.combo import COMBO
from crisp.methods.comformer import COMFORMER
from crisp.methods.crisp import CRISP
from crisp.methods.eclipse import ECLIPSE
from crisp.methods.ft import FT
from crisp.methods.joint import JOINT
from crisp.methods.method import Method
from crisp.methods.mib import MIB
from crisp.model.banks import HEAD
from crisp.plugins import Variant, added, custom_settings
from crisp.settings import Config
from crisp.tensors import Tensors

METHODS: dict[str, Method] = {
    "crisp": CRISP,
    "eclipse": ECLIPSE,
    "ft": FT,
    "mib": MIB,
    "comformer": COMFORMER,
    "combo": COMBO,
    "joint": JOINT,
}


def method_of(config: Config, step: Step | None = None) -> Method:
    """The config's method, or the one that trains the given step of it."""
    variants = added(config, Variant)
    if clash := variants.keys() & METHODS.keys():
        raise InputError(f"A plugin adds the method {min(clash)}, and that name is taken. Rename it.")
    if config.method not in METHODS | variants:
        known = [*METHODS, *variants]
        hint = suggest(config.method, known) or f" Give one of {', '.join(known)}, or list its file under plugins."
        raise InputError(f"method is {config.method!r}, which is unknown.{hint}")
    method = METHODS.get(config.method) or _derived(config.method, variants[config.method])
    return METHODS[method.base] if step and step.index == 0 else method


def _derived(name: str, variant: Variant) -> Method:
    parents = [title for title, own in METHODS.items() if not own.rewrite]
    if variant.like not in parents:
        raise InputError(f"The method {name} is like {variant.like!r}. Give one of: {', '.join(parents)}.")
    parent = METHODS[variant.like]

    def grow(weights: Tensors, config: Config, step: Step, rng: torch.Generator, compute: Compute) -> Tensors:
        heads = parent.grow(weights, config, step, rng, compute)
        if not variant.grow:
            return heads
        copies = {key: tensor.detach().to("cpu", copy=True) for key, tensor in (weights | heads).items()}
        own = variant.grow(dict(copies), step, custom_settings(config)[name], rng)
        if stray := [key for key in own if key not in copies and not key.startswith(HEAD + "custom")]:
            raise InputError(f"The method {name} adds the tensor {stray[0]}. Start its name with {HEAD}custom.")
        return heads | own

    keeps = "|".join(filter(None, (parent.keeps, variant.keeps))) or None
    return replace(parent, steps=name, grow=grow, keeps=keeps, fixed={**parent.fixed, **variant.fixed})
