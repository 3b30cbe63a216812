"""Models that were trained elsewhere, in the layout of CRISP's authors or of Mask2Former."""

from collections.abc import Sequence
from pathlib import Path

import torch

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.methods.eclipse import PARTS_OFF
from crisp.model.weights import exactly_like, read_checkpoint, starting_weights
from crisp.sections import changed
from crisp.settings import Config
from crisp.tensors import Tensors
from crisp.training.setup import grown


def imported_weights(path: Path, config: Config, steps: Sequence[Step]) -> Tensors:
    """The checkpoint, which must be exactly the config's model after these steps. Prompts serve only the training of
    their own step, so they are left out, along with any text encoder."""
    config = changed(config, PARTS_OFF | {"model.weights": None, "model.backbone.weights": None})
    wanted = starting_weights(config.model, 0)
    for step in steps:
        wanted |= grown(wanted, config, step, Compute(torch.device("cpu")))
    found = {name: tensor for name, tensor in read_checkpoint(path).items() if "sem_prompter." not in name}
    return exactly_like(wanted, found, path)
