import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco

from crisp.data.annotations import as_document, read_annotations
from crisp.data.batch import NO_OBJECT
from crisp.data.clips import ClipSampler
from crisp.data.masks import MaskError, decode, encode, read_track
from crisp.data.scenarios import plan_steps
from crisp.data.splits import FEWEST_TO_SPLIT, set_aside
from crisp.data.task import load_task
from crisp.data.videos import Track, Video, Videos
from crisp.errors import InputError
from crisp.layout import shared_file
from crisp.levels import key
from crisp.tensors import load_tensors
from tests.helpers import identical, micro, run_pack, write_videos

NAMES = list("abcdefg")


def runs_of(mask):
    flat = mask.T.ravel()
    edges = np.flatnonzero(np.diff(flat, prepend=0, append=1 - flat[-1]))
    return np.diff(edges, prepend=0).tolist()


@given(arrays(np.int8, (3, 7, 5), elements=st.integers(0, 1)), st.integers(1, 60))
def test_both_rle_forms_give_the_mask_and_its_area(small, scale):
    masks = small.repeat(scale, 1).repeat(scale, 2)
    size = list(masks.shape[1:])
    compressed, listed = list(map(encode, masks)), [{"size": size, "counts": runs_of(mask)} for mask in masks]
    for form in (compressed, listed):
        read, areas = read_track([None, *form], *size)
        assert areas.tolist() == [0, *masks.sum((1, 2))]
        for mask, rle in zip(masks, read[1:], strict=True):
            assert (decode(rle) == mask).all() if mask.any() else rle is None


def test_polygons_are_merged():
    squares = [[1, 1, 5, 1, 5, 5, 1, 5], [4, 4, 8, 4, 8, 8, 4, 8], [0, 0, 1, 1]]
    (rle,), areas = read_track([squares], 10, 12)
    assert areas.tolist() == [16 + 16 - 1] == [coco.area(rle)]


@pytest.mark.parametrize(
    "entry",
    [
        {"size": [4, 4], "counts": [3, 4]},
        {"size": [4, 4], "counts": [10, 10]},
        {"size": [4, 5], "counts": [10, 10]},
        {"size": [4, 4], "counts": "34"},
        {"size": [4, 4], "counts": "~~~"},
        {"size": [4, 4], "counts": "`"},
        {"size": [4, 4], "counts": [-1, 17]},
        {"size": [4, 4], "counts": "Oa0"},  # -1, 17
        {"size": [4, 4], "counts": "`PPPPPPP0"},  # 16, with more digits than pycocotools can read
        {"size": [4, 4]},
        {"size": [4, 4], "counts": []},
        [[0, 0, 1e12, 0, 3, 3]],
        [1, 2, 3, 4, 5, 6],
        "mask",
    ],
)
def test_a_broken_mask_is_refused_with_its_frame(entry):
    with pytest.raises(MaskError, match="frame 1"):
        read_track([None, entry], 4, 4)


def code_of(runs):
    """COCO's compression, for runs that pycocotools itself would not write."""
    digits = []
    for place, run in enumerate(runs):
        rest = run - (runs[place - 2] if place > 2 else 0)
        while not -16 <= rest < 16:
            digits.append(32 + rest % 32)
            rest //= 32
        digits.append(rest % 32)
    return "".join(chr(48 + digit) for digit in digits)


@given(st.lists(st.lists(st.integers(-3, 40) | st.integers(0, 2**24), max_size=7), min_size=1, max_size=4))
def test_runs_that_add_up_are_read_unless_one_is_negative(starts):
    tracks = [[*runs, 16384**2 - sum(runs)] for runs in starts]
    masks = [{"size": [16384, 16384], "counts": code_of(runs)} for runs in tracks]
    if broken := [frame for frame, runs in enumerate(tracks) if min(runs) < 0]:
        with pytest.raises(MaskError, match=f"frame {broken[0]}"):
            read_track(masks, 16384, 16384)
    else:
        areas = read_track(masks, 16384, 16384)[1].tolist()
        assert areas == [sum(runs[1::2]) for runs in tracks] == coco.area(masks).tolist()


def test_real_files_survive_a_round_trip(shared, tmp_path):
    videos = read_annotations(shared / "data" / "real-videos" / "train.json")
    assert (len(videos.videos), sum(len(video.tracks) for video in videos.videos)) == (21, 23)
    for track in (track for video in videos.videos for track in video.tracks):
        assert [coco.area(mask) if mask else 0 for mask in track.masks] == track.areas
    (tmp_path / "again.json").write_text(json.dumps(as_document(videos)))
    assert read_annotations(tmp_path / "again.json") == videos


def test_scenarios():
    def classes(scenario, order=None):
        return ["".join(step.classes) for step in plan_steps(NAMES, scenario, order)]

    assert classes("3-2") == ["abc", "de", "fg"]
    assert classes("4-2") == ["abcd", "ef", "g"]
    assert classes("7") == ["abcdefg"]
    assert classes("3-2", ["g", "a"]) == ["gab", "cd", "ef"]
    assert classes([["b"], ["g", "a"]]) == ["b", "ga"]
    assert classes("3-2", 1) == classes("3-2", 1) != classes("3-2", 2)
    assert sorted("".join(classes("3-2", 1))) == NAMES
    assert [step.labels for step in plan_steps(NAMES, "4-2", None)] == [range(4), range(4, 6), range(6, 7)]
    for scenario, order in (("20-4", None), ("7-1", None), ([["a"], ["a"]], None), ([["z"]], None), ("3-2", ["z"])):
        with pytest.raises(InputError):
            plan_steps(NAMES, scenario, order)


@given(st.lists(st.sets(st.sampled_from(NAMES), max_size=3), min_size=1, max_size=80), st.integers(0, 9))
def test_splits_partition_the_videos_and_leave_every_class_in_train(contents, seed):
    mask = encode(np.ones((2, 2)))
    videos = [Video(i, 2, 2, [f"{i}"], [Track(n, [mask], [4]) for n in sorted(own)]) for i, own in enumerate(contents)]
    parts = set_aside(Videos({}, videos), {"valid": 0.1, "test": 0.2}, seed)
    assert sorted(video.id for part in parts.values() for video in part.videos) == list(range(len(videos)))
    assert parts == set_aside(Videos({}, videos[::-1]), {"valid": 0.1, "test": 0.2}, seed)
    for name in set().union(*contents):
        count, kept = (sum(name in video.classes for video in own) for own in (videos, parts["train"].videos))
        assert kept == count if count < FEWEST_TO_SPLIT else kept > 0


def test_each_class_gives_its_share():
    mask = encode(np.ones((2, 2)))
    names = ["a"] * 50 + ["b"] * 3 + ["c"] * 2
    videos = [Video(i, 2, 2, [f"{i}"], [Track(name, [mask], [4])]) for i, name in enumerate(names)]
    parts = set_aside(Videos({}, videos), {"valid": 0.1, "test": 0.2}, 0)
    counts = {part: [sum(n in video.classes for video in own.videos) for n in "abc"] for part, own in parts.items()}
    assert counts == {"train": [35, 1, 2], "valid": [5, 1, 0], "test": [10, 1, 0]}


def test_masks_follow_their_frames_through_augmentation():
    config = micro({"clips": {"batch": 6, "short_sides": [40, 90]}})
    task = load_task(config)
    batches = list(map(ClipSampler(task, task.steps[0], config), range(5)))
    assert {clip.shape[1] for batch in batches for clip in batch.frames} == {40, 90}
    for batch in batches:
        for (clip, _, label), tube in zip(batch.index.T.tolist(), batch.masks, strict=True):
            frames = batch.frames[clip]
            inside = tube[:, : frames.shape[1], : frames.shape[2]]
            assert inside.sum() == tube.sum() > 0
            red, green, _ = frames[inside].float().median(0).values
            assert (red - green if label == 0 else green - red) > 120  # The first classes are red and cyan.
    again = ClipSampler(task, task.steps[0], config)(3)
    assert torch.equal(again.masks, batches[3].masks)


def test_crowds_are_no_targets_and_the_released_habits_give_no_object(tmp_path):
    document, data = write_videos(tmp_path)
    for track in document["annotations"]:
        track["iscrowd"] = int(track["category_id"] == 2)
    (tmp_path / "train.json").write_text(json.dumps(document))
    for others, expected in (("drop", {0}), ("no_object", {0, NO_OBJECT})):
        config = micro({"data": data, "clips": {"batch": 30, "other_objects": others}})
        task = load_task(config)
        batch = ClipSampler(task, task.steps[0], config)(0)
        assert set(batch.index[2].tolist()) == expected
        assert not batch.masks[batch.index[2] == NO_OBJECT].any()


@pytest.mark.parametrize("method", ["crisp", "ft", "combo"])
def test_no_label_of_another_steps_classes_reaches_training(method, tmp_path):
    document, data = write_videos(tmp_path)
    data["valid"] = data["train"]

    def trained(name, tracks):
        (tmp_path / f"{name}.json").write_text(json.dumps(document | {"annotations": tracks}))
        config = micro({"method": method, "data": data | {"train": tmp_path / f"{name}.json"}, "clips.batch": 6})
        (trial,) = run_pack([config], tmp_path / name)
        return [load_tensors(shared_file(tmp_path / name, key(config, "base"), "base"))[0], *trial.banks]

    clean = trained("clean", document["annotations"])
    everything = [encode(np.ones((48, 48)))] * 4
    for category in (3, 4):
        tracks = [
            t | {"segmentations": everything} if t["category_id"] == category else t for t in document["annotations"]
        ]
        spoiled = trained(f"spoiled-{category}", tracks)
        step = category - 2
        assert identical(spoiled[:step], clean[:step])
        assert not identical(spoiled[step], clean[step])

    # Later steps build on earlier ones, so for the labels of old classes it is the batches that must be the same.
    def batch(tracks):
        (tmp_path / f"{len(tracks)}.json").write_text(json.dumps(document | {"annotations": tracks}))
        config = micro({"data": data | {"train": tmp_path / f"{len(tracks)}.json"}, "clips.batch": 20})
        return ClipSampler(load_task(config), load_task(config).steps[2], config)(0)

    full, bare = batch(document["annotations"]), batch([t for t in document["annotations"] if t["category_id"] == 4])
    assert full.labels == bare.labels
    assert torch.equal(full.masks, bare.masks)


@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "1", "data.generate.classes": 1},
        {"clips.batch": 1, "data.generate.frames": 1},
        {"inference.top_k": 10_000, "model.queries": 1, "incremental.queries": 1},
        {"incremental.queries": 40, "clips": {"batch": 1, "frames": 1, "short_sides": [32], "test_short_side": 32}},
        {"base.iterations": 0, "incremental.iterations_per_class": 0},
        {"points.importance": 0, "model.decoder_layers": 1},
    ],
    ids=str,
)
def test_extreme_but_valid_settings_run(settings, tmp_path):
    (trial,) = run_pack([micro(settings)], tmp_path)
    assert trial.error is None
    assert trial.records[-1]["map"] is not None


def test_clips_without_any_object_train(tmp_path):
    document, data = write_videos(tmp_path, frames=30)
    for track in document["annotations"]:
        track["segmentations"][1:] = [None] * 29
    (tmp_path / "train.json").write_text(json.dumps(document))
    config = micro({"data": data})
    assert not len(ClipSampler(load_task(config), load_task(config).steps[1], config)(0).masks)
    assert run_pack([config], tmp_path)[0].error is None
