"""Annotation files and frames as people really have them."""

import json
import os
import random
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from crisp.data.annotations import read_annotations
from crisp.data.frames import read_frame
from crisp.data.masks import decode
from crisp.errors import InputError
from crisp.evaluation.results import score_results
from crisp.files import MAX_JSON_BYTES
from crisp.levels import keys
from sweeper.cli import main
from sweeper.spec.reading import read_spec
from tests.helpers import identical, micro, run_pack, spec_file, succeeds, tree, write_videos


@pytest.fixture(scope="module")
def formats(shared):
    return shared / "data" / "formats"


def test_cocovid_gives_the_tracks_of_the_same_video_in_youtube_vis(formats):
    (theirs,) = read_annotations(formats / "ytvis2019_train.json", formats / "categories" / "ytvis2019.json").videos
    (ours,) = read_annotations(formats / "cocovid_mmtracking.json").videos
    assert (ours.height, ours.width, len(ours.file_names)) == (theirs.height, theirs.width, 20)
    assert sorted(str((own.category, own.masks)) for own in ours.tracks) == sorted(
        str((own.category, own.masks)) for own in theirs.tracks
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["formats/coco_ids_from_zero.json", "coco-mini/instances.json"])
def test_still_images_are_videos_of_one_frame_with_cocos_own_masks(name, shared):
    theirs, ours = COCO(shared / "data" / name), read_annotations(shared / "data" / name)
    assert [video.id for video in ours.videos] == sorted(theirs.imgs)
    for video in ours.videos:
        for track, entry in zip(video.tracks, theirs.imgToAnns[video.id], strict=True):
            assert (track.category, track.crowd) == (theirs.cats[entry["category_id"]]["name"], entry["iscrowd"])
            assert (video.mask(track, 0) == theirs.annToMask(entry)).all()


def test_cvat_is_refused_with_boxes_only_and_read_with_masks(formats, tmp_path):
    with pytest.raises(InputError, match="boxes only"):
        read_annotations(formats / "cvat_coco_tracks.json")
    document = json.loads((formats / "cvat_coco_tracks.json").read_text())
    for entry in document["annotations"]:
        x, y, width, height = entry["bbox"]
        entry |= {"segmentation": [[x, y, x + width, y, x + width, y + height, x, y + height]], "iscrowd": 1}
    (tmp_path / "masks.json").write_text(json.dumps(document))
    (video,) = read_annotations(tmp_path / "masks.json").videos
    assert (len(video.file_names), len(video.tracks), any(own.crowd for own in video.tracks)) == (3, 15, False)
    assert sum(mask is not None for own in video.tracks for mask in own.masks) == len(document["annotations"])


def test_ovis_keeps_its_box_areas(formats):
    (video,) = read_annotations(formats / "ovis_train.json").videos
    assert len(video.tracks) == 10
    assert video.tracks[0].areas[0] > decode(video.tracks[0].masks[0]).sum() > 0


def test_the_official_files_say_what_to_do(formats, tmp_path, refused):
    _, data = write_videos(tmp_path)
    unlabelled = data | {"valid": formats / "ytvis2019_valid_unlabelled.json"}
    assert "Leave data.valid out" in refused("plan", spec_file(tmp_path / "spec.yaml", {"data": unlabelled}))
    bare = data | {"train": formats / "ytvis2019_train.json"}
    assert "no `categories`. Give them as data.categories" in refused(
        "plan", spec_file(tmp_path / "spec.yaml", {"data": bare})
    )
    bare["categories"] = formats / "categories" / "ytvis2019.json"
    assert "20 of the 20 frames" in refused("plan", spec_file(tmp_path / "spec.yaml", {"data": bare}))
    (tmp_path / "none.json").write_text("[]")
    assert "--categories" in refused("score", bare["train"], tmp_path / "none.json")
    succeeds("score", bare["train"], tmp_path / "none.json", "--categories", bare["categories"])


def renumbered(document, new_id):
    categories = [own | {"id": new_id(own["id"])} for own in reversed(document["categories"])]
    tracks = [own | {"category_id": new_id(own["category_id"]), "id": 0} for own in document["annotations"]]
    return document | {"categories": categories, "annotations": tracks}


def by_image(document):
    images = [
        {
            "id": 10 * video["id"] + frame,
            "file_name": name,
            "video_id": video["id"],
            "frame_id": frame,
            "height": 48,
            "width": 48,
        }
        for video in document["videos"]
        for frame, name in enumerate(video["file_names"])
    ]
    objects = [
        {
            "image_id": 10 * own["video_id"] + frame,
            "instance_id": own["id"],
            "category_id": own["category_id"],
            "segmentation": mask,
        }
        for own in document["annotations"]
        for frame, mask in enumerate(own["segmentations"])
        if mask
    ]
    return {"categories": document["categories"], "videos": [{"id": 1}], "images": images[::-1], "annotations": objects}


def test_ids_layouts_and_encodings_change_no_result(tmp_path):
    folder = tmp_path / "my däta"
    document, data = write_videos(folder)
    (clean,) = run_pack([config := micro({"data": data | {"valid": data["train"]}})], tmp_path / "clean")
    train = json.dumps(renumbered(document, lambda own: 7 * (own - 1)), indent=1).replace("\n", "\r\n")
    (folder / "a.json").write_bytes(train.replace("/000", "\\\\000").encode("utf-8-sig"))
    valid = renumbered(document, lambda own: 9 - own)
    valid["annotations"] = [own | {"id": number} for number, own in enumerate(valid["annotations"])]
    (folder / "b.json").write_bytes(json.dumps(by_image(valid)).encode("utf-16"))
    other = micro({"data": data | {"train": folder / "a.json", "valid": folder / "b.json"}})
    (awkward,) = run_pack([other], tmp_path / "awkward")
    assert (keys(other), awkward.records) == (keys(config), clean.records)
    assert identical(awkward.banks, clean.banks)


def test_names_and_numbers_as_other_programs_write_them(tmp_path):
    document, _ = write_videos(tmp_path, videos=2)
    document["categories"][0]["name"] = " gru\u0308nes\u00a0Dreieck"
    document["annotations"][0]["areas"][1] = float("nan")
    document["annotations"][0]["segmentations"][0]["size"] = ["48", 48.0]
    (tmp_path / "train.json").write_text(json.dumps(document))
    videos = read_annotations(tmp_path / "train.json")
    assert videos.categories[1] == "grünes Dreieck" == micro({"class_order": ["gru\u0308nes Dreieck "]}).class_order[0]
    assert videos.videos[0].tracks[0].areas[1] == 0
    assert videos.videos[0].mask(videos.videos[0].tracks[0], 0).sum() == document["annotations"][0]["areas"][0]


def test_frames_of_any_mode_are_read_as_they_look(tmp_path):
    grey = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey).rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    for mode in ("L", "P", "RGBA", "LA"):
        Image.fromarray(grey).convert(mode).save(tmp_path / f"{mode}.png")
    for path in tmp_path.iterdir():
        assert (np.array(read_frame(path)) == grey[..., None]).all(), path.name


def test_unreadable_frames_are_counted_by_plan_and_scaled_ones_are_fine(tmp_path, refused):
    _, data = write_videos(tmp_path)
    spec, frames = spec_file(tmp_path / "spec.yaml", {"data": data}), sorted(tmp_path.glob("frames/*/*"))
    whole = {path: path.read_bytes() for path in frames}

    def touched():
        (tmp_path / "train.json").write_text((tmp_path / "train.json").read_text() + " ")
        return spec

    for path, content in zip(
        frames[5:], (b"", b"<html>", whole[frames[7]][:200], whole[frames[8]] + b"\0"), strict=False
    ):
        path.write_bytes(content)
    assert f"3 of the 120 frames cannot be read; the first is 00002/00001.png, in {data['frames']}" in refused(
        "plan", spec
    )
    for path in frames:
        Image.new("L", (96, 96)).save(path, "jpeg")
    succeeds("train", touched(), "--out", tmp_path / "out")
    Image.new("L", (96, 48)).save(frames[0])
    assert "96 wide and 48 high" in refused("plan", touched())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model.width": 2**30}, "less than or equal to 4096"),
        ({"clips.batch": 10**12}, "less than or equal to"),
        ({"data.generate": {"videos": 100_000, "size": 4096}}, "at most 4 billion"),
        ({"search": {"seed": {"low": 0, "high": 1e300, "step": 1}}}, "trillion"),
        ({"search": {"seed": {"low": 0, "high": 10**7}}, "sweep.sampler": "grid"}, "at most 1,000,000 points"),
        ({"compare": {"seed": list(range(40)), "incremental.seed": list(range(40))}}, "the limit is 1,000"),
        ({"data.train": "a\0b"}, "is no path"),
    ],
    ids=lambda own: str(own)[:40],
)
def test_past_a_limit(settings, expected, tmp_path, refused):
    assert expected in refused("plan", spec_file(tmp_path / "spec.yaml", settings))


def test_an_enormous_file_or_frame_is_refused_unread(tmp_path, refused):
    document, data = write_videos(tmp_path)
    document["videos"][0]["height"] = 10**6
    (tmp_path / "train.json").write_text(json.dumps(document))
    assert "16384" in refused("plan", spec_file(tmp_path / "spec.yaml", {"data": data}))
    os.truncate(tmp_path / "train.json", MAX_JSON_BYTES + 1)
    assert "limit of 8 GB" in refused("plan", tmp_path / "spec.yaml")


ODD = [None, True, -1, 0, 1, 1.5, 10**30, float("nan"), float("inf"), "", "x", "\0", "\ud800", "~x/y", "a" * 5000]
ODD += [[], {}, [[]], [None], ["x", 1], {"a": 1}, {"low": 1, "high": 2}, [[1, 2, 3, 4, 5, 6, 7]], [10**30]]


def mutated(document, rng):
    """A copy with one or two values replaced or removed, anywhere."""
    copy = json.loads(json.dumps(document, default=str))
    for _ in range(rng.randint(1, 2)):
        node, key = copy, None
        while node:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.2:
                break
            node = node[key]
        if node and rng.random() < 0.15:
            del node[key]
        elif node:
            node[key] = json.loads(json.dumps(rng.choice(ODD)))
    return copy


ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))


def test_no_annotation_or_results_file_ends_in_a_traceback(tmp_path):
    rng, (document, _) = random.Random(0), write_videos(tmp_path, videos=2, frames=2)
    document["annotations"][0]["segmentations"] = [[[1, 1, 9, 1, 9, 9]], {"size": [48, 48], "counts": [4, 2300]}]
    results, files, read = (
        [own | {"score": 0.5} for own in document["annotations"]],
        (tmp_path / "a", tmp_path / "b"),
        0,
    )
    for _ in range(1500 * ROUNDS):
        pair = [rng.choice([document, by_image(document)]), results]
        which = rng.random() < 0.3
        pair[which] = mutated(pair[which], rng)
        for path, content in zip(files, pair, strict=True):
            path.write_text(json.dumps(content))
        with suppress(InputError):
            read += bool(score_results(*files))
    assert 100 < read / ROUNDS < 1400


def test_no_spec_ends_in_a_traceback(tmp_path, capsys):
    rng, (_, data) = random.Random(0), write_videos(tmp_path, videos=12, frames=1)
    tables = {"search": {"incremental.lr": {"low": 0.1, "high": 1, "step": 0.1}, "inference": {"top_k": [1, 2]}}}
    tables["compare"] = {"rows": {"a": {"method": "mib", "search": {}}}, "seed": [1]}
    whole = read_spec(spec_file(tmp_path / "spec.yaml", {"data": data})).model_dump(mode="json")
    statuses = set()
    for _ in range(300 * ROUNDS):
        spec = rng.choice([whole, whole | {"extends": "tiny"}, tree({"data": data}, tables), tables | {"data": data}])
        (tmp_path / "spec.yaml").write_text(json.dumps(tree() | mutated(spec, rng)))
        statuses.add(main(["plan", str(tmp_path / "spec.yaml")]))
        assert capsys.readouterr().err.count("\n") <= 1
    assert statuses == {0, 2}
