"""Annotation files of any size, with masks of realistic complexity."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco

HEIGHT, WIDTH = 720, 1280


def blob(rng: np.random.Generator, centre: Any, radius: float) -> dict[str, Any]:
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outline = centre + radius * rng.uniform(0.85, 1.15, (24, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    (rle,) = coco.frPyObjects([outline.ravel().tolist()], HEIGHT, WIDTH)
    return {"size": [HEIGHT, WIDTH], "counts": rle["counts"].decode()}


def document(videos: int, frames: int, classes: int, tracks: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "categories": [{"id": number, "name": f"class {number}"} for number in range(1, classes + 1)],
        "videos": [
            {"id": v, "height": HEIGHT, "width": WIDTH, "file_names": [f"{v}/{f}.jpg" for f in range(frames)]}
            for v in range(videos)
        ],
        "annotations": tracks,
    }


def annotations(videos: int, frames: int, classes: int) -> dict[str, Any]:
    """Two tracks a video."""
    rng = np.random.default_rng(0)
    masks = [blob(rng, rng.uniform(200, 600, 2), rng.uniform(60, 200)) for _ in range(500)]
    tracks = [
        {
            "video_id": video,
            "category_id": video % classes + 1,
            "segmentations": [masks[n] for n in rng.integers(500, size=frames)],
        }
        for video in range(videos)
        for _ in range(2)
    ]
    return document(videos, frames, classes, tracks)


def data_set(folder: Path, videos: int, frames: int, classes: int) -> dict[str, Path]:
    """With frames on disk. Returns a spec's `data`."""
    content = annotations(videos, frames, classes)
    for video in content["videos"]:
        first, *others = (folder / name for name in video["file_names"])
        first.parent.mkdir(parents=True)
        if video["id"]:
            first.write_bytes((folder / "0" / first.name).read_bytes())
        else:
            Image.new("RGB", (WIDTH, HEIGHT), "teal").save(first)
        for path in others:
            os.link(first, path)
    (folder / "train.json").write_text(json.dumps(content))
    return {"train": folder / "train.json", "frames": folder}
