"""The `predict` command."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from crisp.data.footage import read_footage, write_video
from crisp.errors import InputError
from crisp.evaluation.drawing import drawn_frames, drawn_size
from crisp.evaluation.prediction import Predictor
from crisp.files import replacing


def results_for(predictor: Predictor, source: Path, frames: Path | None, draw: Path | None) -> Iterator[dict[str, Any]]:
    """YouTube-VIS results. Classes have the ids that an annotation file gives their names, or else the model's own."""
    with tempfile.TemporaryDirectory(prefix="crisp-") as scratch:
        videos, rate = read_footage(source, frames, Path(scratch))
        ids = {name: number for number, name in videos.categories.items()} or predictor.model.class_ids
        if unlisted := [name for name in predictor.model.classes if name not in ids]:
            if len(unlisted) == len(predictor.model.classes):
                raise InputError(
                    f"{source} lists none of the model's classes, such as {unlisted[0]!r}. Rename its own."
                )
            print(
                f"{source} has no id for {', '.join(map(repr, unlisted))}, so those results are left out.",
                file=sys.stderr,
            )
        console = Console(stderr=True)
        for video in track(
            videos.videos, "Predicting", console=console, transient=True, disable=not console.is_terminal
        ):
            predictions = predictor(video)
            if draw:
                with replacing(draw if draw.suffix == ".mp4" else draw / f"{video.id}.mp4") as path:
                    write_video(path, drawn_frames(video, predictions), drawn_size(video), rate)
            for own in predictions:
                if own.category in ids:
                    names = {"video_id": video.id, "category_id": ids[own.category], "category": own.category}
                    yield names | {"score": own.score, "segmentations": own.masks}


def predict(predictor: Predictor, source: Path, out: Path, frames: Path | None, draw: Path | None) -> None:
    for target in filter(None, (out, draw)):
        if target.resolve() == source.resolve():
            raise InputError(f"{target} is the input, which would be lost. Give another name.")
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Give the name of a JSON file.")
    if draw and draw.suffix == ".mp4" and source.suffix.lower() == ".json":
        raise InputError(f"{source} can list many videos. Give --draw a folder.")
    with replacing(out) as path, path.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, result in enumerate(results_for(predictor, source, frames, draw)):
            file.write(",\n" * bool(number) + json.dumps(result))
        file.write("]\n")
