"""Pretraining on generated shapes, which does for a small model what COCO does for the paper's."""

from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.data.generated import pretraining_videos
from crisp.data.scenarios import Step
from crisp.data.task import Task
from crisp.model.weights import starting_weights
from crisp.sections import changed
from crisp.seeds import seed_of
from crisp.settings import Base, Clips, Config
from crisp.training.loop import Loop
from crisp.training.setup import step_loop

MOST_VIDEOS = 1500


def pretraining_loop(config: Config, compute: Compute) -> Loop:
    """The step 0 of fine-tuning on other videos. It reads only settings of the level `pretrain`."""
    settings = config.pretrain
    plain = Config(
        method="ft",
        seed=seed_of("pretraining", settings.seed),
        model=config.model,
        points=config.points,
        clips=changed(Clips(), {"batch": settings.batch, "short_sides": [settings.size]}),
        base=changed(Base(), settings.model_dump(include=set(Base.model_fields))),
    )
    videos = pretraining_videos(min(settings.iterations * settings.batch, MOST_VIDEOS), settings.size, settings.seed)
    step = Step(0, tuple(videos.categories.values()))
    start = starting_weights(config.model, plain.seed)
    return step_loop([(plain, start)], ClipSampler(Task({"train": videos}, [step]), step, plain), step, compute)
