"""Joint training, the upper bound: one step over all classes, for as many iterations as the whole sequence has."""

from dataclasses import replace
from typing import Any

from crisp.data.scenarios import Step
from crisp.methods.ft import FT
from crisp.settings import Config
from crisp.training.trainee import iterations_of


def as_one_step(config: Config, steps: list[Step]) -> dict[str, Any]:
    classes = [name for step in steps for name in step.classes]
    iterations = sum(iterations_of(config, step) for step in steps)
    return {"method": "ft", "scenario": [classes], "class_order": None, "base.iterations": iterations}


JOINT = replace(FT, rewrite=as_one_step)
