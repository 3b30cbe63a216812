"""What a config asks to be learned: its videos, split and checked, and its steps."""

from dataclasses import dataclass, replace
from pathlib import Path

from crisp.data.annotations import read_annotations
from crisp.data.folders import check_readable, with_frames
from crisp.data.generated import generated_videos
from crisp.data.scenarios import Step, plan_steps
from crisp.data.splits import FEWEST_TO_SPLIT, set_aside
from crisp.data.stills import renamed
from crisp.data.videos import Video, Videos
from crisp.errors import InputError
from crisp.memo import while_unchanged
from crisp.settings import Config, Data


@dataclass(frozen=True)
class Task:
    parts: dict[str, Videos]
    """`train`, `valid` and, if there are any, `test` and `stills`."""
    steps: list[Step]

    @property
    def train(self) -> Videos:
        return self.parts["train"]

    @property
    def valid(self) -> Videos:
        return self.parts["valid"]

    @property
    def has_test(self) -> bool:
        return "test" in self.parts and any(
            not video.classes.isdisjoint(self.classes) for video in self.parts["test"].videos
        )

    @property
    def classes(self) -> list[str]:
        """By label."""
        return [name for step in self.steps for name in step.classes]


def videos_of(videos: Videos, step: Step) -> list[Video]:
    """A step trains on the videos that hold one of its classes."""
    return [video for video in videos.videos if not video.classes.isdisjoint(step.classes)]


def load_parts(data: Data) -> dict[str, Videos]:
    return _load_parts(data.model_dump_json(), files=_files(data))


def check_frames(data: Data) -> None:
    _check_frames(data.model_dump_json(), files=_files(data))


def _files(data: Data) -> list[Path | None]:
    return [
        data.train,
        data.valid,
        data.test,
        data.stills,
        data.categories if isinstance(data.categories, Path) else None,
    ]


def load_task(config: Config) -> Task:
    parts = load_parts(config.data)
    return Task(parts, plan_steps(list(parts["train"].categories.values()), config.scenario, config.class_order))


def check_task(task: Task) -> None:
    for step in task.steps:
        if not videos_of(task.train, step):
            raise InputError(
                f"Step {step.index} introduces {', '.join(step.classes)}, which 0 of the {len(task.train.videos)} "
                "training videos hold. Add such videos, or choose another scenario or class_order."
            )
    if not any(not t.crowd and t.category in task.classes for video in task.valid.videos for t in video.tracks):
        raise InputError(
            "No validation video holds a class of the scenario. Give a data.valid with the class names of data.train; "
            f"without one, a class needs {FEWEST_TO_SPLIT} training videos for one to be set aside."
        )


@while_unchanged
def _check_frames(settings: str) -> None:
    check_readable(load_parts(Data.model_validate_json(settings)).values())


@while_unchanged
def _load_parts(settings: str) -> dict[str, Videos]:
    data = Data.model_validate_json(settings)
    if data.train:
        whole = _read(data, "train", data.train)
    elif data.generate:
        whole = generated_videos(data.generate)
    else:
        raise InputError("data.train is not set. Give an annotation file, and its frames as data.frames.")
    given = {part: _read(data, part, path) for part, path in (("valid", data.valid), ("test", data.test)) if path}
    shares = {} if data.valid else {"valid": data.split.valid, "test": 0.0 if data.test else data.split.test}
    parts = set_aside(whole, {part: share for part, share in shares.items() if share}, data.split.seed) | given
    if data.train_on == "all":
        everything = [video for part in (whole, *given.values()) for video in part.videos]
        parts["train"] = whole.only(replace(video, id=number) for number, video in enumerate(everything))
    if data.stills:
        parts["stills"] = renamed(_read(data, "stills", data.stills), data.rename, whole.categories)
    return parts


def _read(data: Data, part: str, path: Path) -> Videos:
    videos = read_annotations(path, data.categories)
    if not any(video.tracks for video in videos.videos):
        aside = f"Leave data.{part} out, so that part of train is set aside."
        raise InputError(
            f"data.{part} ({path}) has no labels. {aside if part in ('valid', 'test') else 'Give a labelled file.'}"
        )
    folder = data.frames.get(part) if isinstance(data.frames, dict) else data.frames  # type: ignore[call-overload]
    if folder is None:
        raise InputError(
            f"data.frames gives no folder for data.{part}. Name the folder that its frame names start from."
        )
    return with_frames(videos, folder, path, "Set data.frames")
