"""The `init` command: a commented spec for the user's own data."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crisp.data.annotations import read_annotations
from crisp.data.folders import with_frames
from crisp.data.videos import Videos
from crisp.errors import InputError
from crisp.files import write_text
from sweeper.spec.reading import BUNDLED, read_spec

_TEMPLATE = """\
# Check it with `crisp-sweep plan`, and start it with `crisp-sweep run`. Paths are relative to this file.
extends: {extends}  # r50 is the paper's model and schedule; tiny runs on a CPU.

data:
  train: {train}
  frames: {frames}  # The folder that the frame names start from.
  categories: {categories}  # Only for a file that lists no classes.
  # Without `valid`, these shares of each class's videos are set aside. Only `confirm` scores test.
  split: {{valid: 0.1, test: 0.1}}

# The number of classes in step 0, and in each later step; or a list of class names for each step.
scenario: {scenario}
method: crisp  # Or eclipse, ft, mib, comformer, combo, joint.
{model}
# Any setting, with a list of choices or a range. Trials share their work while only `incremental` differs.
search:
  incremental.loss.isc: {{low: 0.1, high: 10, log: true}}
  incremental.loss.ic: {{low: 0.1, high: 10, log: true}}
  incremental.iterations_per_class: {{low: {low}, high: {high}}}
  incremental.init.align: [mean_norm, spectrum, mean_shift, none]

# One study for each value, with the same budget.
# compare:
#   method: [crisp, eclipse]

sweep:
  trials: 64
  objective: map  # Or [map, forgetting] for a Pareto front.
"""


@dataclass(frozen=True)
class Sources:
    train: Path | None
    dataset: str | None
    frames: Path | None
    categories: Path | None
    extends: str
    config_file: Path | None
    weights: Path | None
    plugin: list[Path]


def write_starting_spec(path: Path, sources: Sources) -> Path:
    train, frames = sources.train, sources.frames
    if sources.dataset:
        train, frames = path.with_name(f"{path.stem}-train.json"), Path(path.absolute().anchor)
    for target in (path, train) if sources.dataset else (path,):
        if target and target.exists():
            raise InputError(f"{target} already exists. Give the spec another name.")
    iterations, model = read_spec(sources.extends).incremental.iterations_per_class, _model(sources)
    if sources.dataset and train:
        from crisp.detectron.catalog import catalog_document

        write_text(train, json.dumps(catalog_document(sources.dataset)))
    videos = read_annotations(train, sources.categories, "Give them as --categories") if train else None
    if train and videos:
        frames = frames or train.parent
        with_frames(videos, frames, train, "Set --frames")

    def spelt(value: Any) -> str:
        if isinstance(value, Path):
            near = value.absolute().is_relative_to(path.absolute().parent)
            return spelt(os.path.relpath(value, path.parent) if near else str(value.absolute()))
        return f"[{', '.join(map(spelt, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)

    text = _TEMPLATE.format(
        extends=sources.extends if sources.extends in BUNDLED else spelt(Path(sources.extends).expanduser()),
        train=spelt(train or "train.json"),
        frames=spelt(frames or "JPEGImages"),
        categories=spelt(sources.categories),
        scenario=spelt(_scenario(videos) if videos else "20-4"),
        model="".join(f"{key}: {spelt(value)}\n" for key, value in model.items()),
        low=max(1, iterations // 3),
        high=max(1, 2 * iterations),
    )
    write_text(path, text)
    return path


def _model(sources: Sources) -> dict[str, Any]:
    model: dict[str, Any] = {}
    if sources.plugin:
        from crisp.plugins import additions

        additions(sources.plugin)
        model["plugins"] = sources.plugin
    if sources.config_file:
        from crisp.detectron.configs import settings_from

        model |= settings_from(sources.config_file)
    return model | ({"model.weights": sources.weights} if sources.weights else {})


def _scenario(videos: Videos) -> str | list[list[str]]:
    """Half of the classes first and the rest in up to five steps, without those that no video holds."""
    counts = Counter(name for video in videos.videos for name in video.classes)
    if not (names := [name for name in videos.categories.values() if counts[name]]):
        raise InputError("The annotations have no labels. Give a labelled file.")
    base = (len(names) + 1) // 2
    new = max(1, -(-(len(names) - base) // 5))
    if len(names) == len(videos.categories):
        return f"{base}-{new}" if names[1:] else "1"
    return [names[:base], *(names[first : first + new] for first in range(base, len(names), new))]
