"""Making a folder ready for a run: refusing a spec that no longer fits it, and writing what describes the sweep."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crisp.data.annotations import as_document
from crisp.data.videos import Videos
from crisp.errors import InputError
from crisp.files import copy, write_text
from crisp.levels import FILE_KEYS, key
from crisp.settings import Config
from sweeper.folder import Folder
from sweeper.search.record import Record
from sweeper.search.studies import Study, study_of
from sweeper.spec.models import Spec
from sweeper.spec.reading import to_yaml


def refuse_changes(before: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    # A key that only one side reads is mostly the consequence of another's change, so those come last.
    keys = [name for name in before if name in now and before[name] != now[name]] + sorted(before.keys() ^ now.keys())
    if keys:
        name = keys[0]
        hashed = name in FILE_KEYS or name.startswith("search.")
        values = "" if hashed else f" from {json.dumps(before.get(name)):.80} to {json.dumps(now.get(name)):.80}"
        others = f" (and {', '.join(keys[1:8])})" if keys[1:] else ""
        raise InputError(
            f"Since {folder} was started, {name} has changed{values}{others}, so new results would not compare with "
            "its old ones. Undo the change, or give another --out."
        )


@contextmanager
def opened(spec: Spec, studies: list[Study], folder: Folder, rewrite_spec: bool = True) -> Iterator[Record]:
    """Hold the folder, new or resumed, for this spec."""
    with folder.claimed():
        if not folder.exists:
            folder.mark("stopped")
        record = Record(folder.record)
        _check_resumable(spec, studies, record, folder)
        if rewrite_spec:
            _describe(spec, studies, folder)
        take_over(spec.sweep.reuse, [study.config for study in studies], folder)
        yield record


def _check_resumable(spec: Spec, studies: list[Study], record: Record, folder: Folder) -> None:
    current = {study.name: study for study in studies}
    for entry in record.searches:
        refuse_changes(entry.identity, (current.get(entry.name) or study_of(spec, entry.compare)).identity, folder.path)


def _describe(spec: Spec, studies: list[Study], folder: Folder) -> None:
    write_text(folder.spec, to_yaml(spec))
    # Studies with other data than the first have splits of their own.
    tasks = {study.task.valid.digest: study.task for study in studies if not study.config.data.valid}
    for digest, task in tasks.items():
        place = folder.path / "splits" / (digest[:12] if digest != _first_split(tasks, folder) else "")
        for part, videos in task.parts.items():
            if part in ("valid", "test") and not (place / f"{part}.json").exists():
                _write_split(videos, place, part)


def _first_split(digests: Iterable[str], folder: Folder) -> str:
    """The digest of the validation videos whose splits lie at the top of the folder."""
    if "split" not in (manifest := folder.read()):
        folder.mark(manifest["state"], error=manifest["error"], split=next(iter(digests)))
    return folder.read()["split"]


def take_over(earlier: Iterable[Path], configs: list[Config], folder: Folder) -> None:
    """Copy the pretraining and bases of earlier sweeps whose keys are those of one of the configs."""
    wanted = {key(config, level) for config in configs for level in ("pretrain", "base")}
    for other in earlier:
        for path in (path for name in wanted for path in (other / "shared" / name).glob("*.safetensors")):
            if not (target := folder.path / path.relative_to(other)).exists():
                copy(path, target)


def _write_split(videos: Videos, place: Path, part: str) -> None:
    for video in videos.videos:
        for name, image in () if isinstance(video.frames, Path) else video.frames.items():  # Generated ones.
            (place / "frames" / name).parent.mkdir(parents=True, exist_ok=True)
            image.save(place / "frames" / name)
    write_text(place / f"{part}.json", json.dumps(as_document(videos)))
