"""All that can be found wrong with a config before a device is taken."""

from pathlib import Path

import numpy as np

from crisp.data.task import check_task, load_task
from crisp.evaluation.average_precision import Detections, Truth, evaluate
from crisp.evaluation.metrics import Record
from crisp.evaluation.validation import record_after
from crisp.levels import effective
from crisp.memo import while_unchanged
from crisp.model.text import locate_text_weights
from crisp.model.weights import locate_weights, starting_weights
from crisp.settings import Config, Model


@while_unchanged
def _check_weights(sizes: str) -> None:
    starting_weights(Model.model_validate_json(sizes), seed=0)


def check_config(config: Config) -> list[Path]:
    """Raise an InputError for the first mistake in the data, the scenario or the weights.

    Returns the files of the weights that it needs, which are downloaded if they are missing.
    """
    check_task(load_task(config))
    weights = []
    if path := locate_weights(config.model):
        _check_weights(config.model.model_dump_json(), files=[path])
        weights.append(path)
    return weights + check_text_encoder(config)


def check_text_encoder(config: Config) -> list[Path]:
    config = effective(config)
    needed = config.base.uses_prompts or config.incremental.uses_prompts
    return [locate_text_weights(config.text_encoder)] if config.text_encoder and needed else []


def undefined_metrics(config: Config) -> set[str]:
    """The metrics that no model has at the last step, since that depends only on the true tracks."""
    task = load_task(config)
    truth, none = Truth.of(task.valid, task.classes), np.zeros(0, np.int64)
    curves = evaluate(truth, Detections(none, none, np.zeros(0), np.zeros(0), np.zeros((0, truth.most_tracks))))
    records: list[Record] = []
    for _ in task.steps:
        records.append(record_after(records, task, curves))
    return {name for name, value in records[-1].items() if value is None}
