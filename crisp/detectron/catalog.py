"""A data set of detectron2's catalog as a YouTube-VIS document, so that no machine that trains needs the catalog."""

from pathlib import Path
from typing import Any

from crisp.detectron import require_detectron2
from crisp.errors import InputError, suggest


def catalog_document(name: str) -> dict[str, Any]:
    """Of videos as Mask2Former registers them, with a list of objects for each frame, or of still images.

    Frames are named by absolute paths.
    """
    require_detectron2("--dataset")
    from detectron2.data import DatasetCatalog, MetadataCatalog

    if name not in DatasetCatalog:
        remedy = suggest(name, DatasetCatalog.list()) or " Give the file that registers it as --plugin."
        raise InputError(f"detectron2's catalog has no data set {name}.{remedy}")
    try:
        records = DatasetCatalog.get(name)
    except (OSError, AssertionError) as error:
        raise InputError(f"detectron2 cannot load {name}: {error}. Check DETECTRON2_DATASETS.") from None
    metadata = MetadataCatalog.get(name)
    if not (classes := metadata.get("thing_classes")):
        raise InputError(f"The data set {name} has no thing_classes. Set them in detectron2's MetadataCatalog.")
    ids = {label: own for own, label in (metadata.get("thing_dataset_id_to_contiguous_id") or {}).items()}
    videos: list[dict[str, Any]] = []
    tracks: dict[tuple[Any, ...], dict[str, Any]] = {}
    for number, record in enumerate(records, 1):
        still = "file_names" not in record
        files, frames = [record["file_name"]] if still else record["file_names"], record.get("annotations", [])
        video = record.get("image_id" if still else "video_id")
        video = video if isinstance(video, int) else number
        names = [str(Path(file).absolute()) for file in files]
        videos.append({"id": video, "height": record.get("height"), "width": record.get("width"), "file_names": names})
        for frame, objects in enumerate([frames] if still else frames):
            for place, entry in enumerate(objects):
                label = entry["category_id"]
                head = {"video_id": video, "category_id": ids.get(label, label), "iscrowd": entry.get("iscrowd", 0)}
                key = video, place if still else entry["id"]
                track = tracks.setdefault(key, head | {"segmentations": [None] * len(files)})
                track["segmentations"][frame] = _as_json(entry.get("segmentation"))
    categories = [{"id": ids.get(label, label), "name": own} for label, own in enumerate(classes)]
    return {"categories": categories, "videos": videos, "annotations": list(tracks.values())}


def _as_json(mask: Any) -> Any:
    """pycocotools gives compressed runs as bytes."""
    return (
        mask | {"counts": mask["counts"].decode()} if isinstance(mask, dict) and type(mask["counts"]) is bytes else mask
    )
