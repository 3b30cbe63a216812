"""A trial's tracks drawn over a few validation frames."""

from dataclasses import replace

from PIL import Image

from crisp.data.task import load_task
from crisp.evaluation.drawing import drawn_frames
from crisp.evaluation.prediction import Predictor
from sweeper.folder import Folder
from sweeper.results.models import config_of, model_of
from sweeper.search.trials import Trial


def previews(folder: Folder, trial: Trial, videos: int, frames: int) -> list[list[Image.Image]]:
    """Evenly spaced frames of the videos that hold the most classes. On the CPU, since packs may hold every GPU."""
    config = config_of(folder.trial(trial.id))
    model = model_of(folder.path, folder.trial(trial.id), trial.facts, len(trial.steps))
    predictor, strips = Predictor(model, config, "cpu"), []
    richest = sorted(load_task(config).valid.videos, key=lambda own: -len(own.classes & set(model.classes)))
    for video in richest[:videos]:
        short = replace(video, file_names=video.file_names[:: max(1, len(video.file_names) // frames)][:frames])
        strips.append(list(drawn_frames(short, predictor(short))))
    return strips
