"""Specs as people write them, and one clear message for each mistake."""

import json
import re
from pathlib import Path

import pytest

from sweeper.cli import main
from sweeper.search.studies import studies_of
from sweeper.spec.reading import read_spec, to_yaml
from tests.helpers import spec_file, write_videos


def test_extends_merges_by_key_and_replaces_tables_whole(tmp_path, monkeypatch):
    (tmp_path / "parents").mkdir()
    (tmp_path / "parents" / "a.yaml").write_text("extends: demo\ndata: {train: t.json, frames: {train: f}}\n")
    (tmp_path / "b.yaml").write_text("extends: parents/a.yaml\nbase.lr: 1e-2\nsearch: {seed: [1, 2]}\n")
    monkeypatch.chdir(tmp_path / "parents")
    spec = read_spec("../b.yaml", ["data.valid=v #1: x.json", "clips.flip=off", "search.base.lr=[1e-3]", "scenario=4"])
    assert (spec.base.lr, spec.base.iterations) == (0.01, read_spec("tiny").base.iterations)
    assert spec.search == {"seed": [1, 2], "base.lr": [0.001]}
    assert (spec.data.train, spec.data.frames) == (tmp_path / "parents/t.json", {"train": tmp_path / "parents/f"})
    assert spec.data.valid == tmp_path / "parents" / "v #1: x.json"
    assert (spec.clips.flip, spec.scenario) == (False, "4")
    assert read_spec("demo", ["search={}"]).search == {}
    assert "incremental.loss.ic" not in read_spec("demo", ["search.incremental.loss.ic=null"]).search


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_as_editors_save_it(encoding, tmp_path):
    text = "extends: tiny\r\nincremental:\r\n  lr: 1e-4\r\n"
    text += "scenario: [[no, naïve], [=1+1]]\r\ndata: {train: ~/ä b.json}\r\n"
    (tmp_path / "spec.yaml").write_bytes(text.encode(encoding))
    spec = read_spec(tmp_path / "spec.yaml")
    assert (spec.incremental.lr, spec.scenario) == (1e-4, [["no", "naïve"], ["=1+1"]])
    assert spec.data.train == Path.home().resolve() / "ä b.json"
    (tmp_path / "again.yaml").write_text(to_yaml(spec), encoding="utf-8")
    assert read_spec(tmp_path / "again.yaml") == spec


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"incremental.loss.iscc": 1},
            r"incremental\.loss\.iscc is not a setting\. Did you mean incremental\.loss\.isc\?",
        ),
        ({"incremental.lr": -1}, r"incremental\.lr is -1: .*greater than 0"),
        ({"incremental.lr": True}, r"incremental\.lr is True: .*not a switch"),
        ({"incremental.queries": "many"}, r"incremental\.queries is 'many': .*integer.*per_class"),
        ({"model.heads": 5}, r"heads \(5\) must divide width"),
        ({"model.weights": "absent.pkl"}, r"absent\.pkl, which is not a file"),
        ({"text_encoder.name": "ViT-B32"}, r"Did you mean ViT-B-32\?"),
        ({"text_encoder.weights": "openia"}, r"one of: openai"),
        ({"scenario": "20-4"}, r"20 classes in step 0 .* has 4"),
        ({"data.generate": None}, r"data\.train is not set"),
        ({"search": {"incremental.lrr": [1]}}, r"Did you mean incremental\.lr\?"),
        ({"search": {"incremental.lr": {"low": 2, "high": 1}}}, r"low 2 above high 1"),
        (
            {"search": {"incremental.lr": {"low": 2, "hihg": 3}}},
            r"search\.incremental\.lr, hihg .* Did you mean high\?",
        ),
        ({"search": {"incremental.loss.ic": {"low": 0, "high": 1, "log": True}}}, r"log range"),
        ({"search": {"incremental.decay_at": {"low": 0, "high": 2}}}, r"incremental\.decay_at is 2"),
        ({"search": {"incremental.iterations_per_class": {"low": 1, "high": 2.5}}}, r"iterations_per_class is 2\.5"),
        ({"search": {"incremental.init.align": ["mean"]}}, r"align is 'mean'.*mean_norm"),
        ({"search": {"incremental.lr": 0.1}}, r"Give a list of values, or a range"),
        ({"search": {"scenario": ["2-1", "2-2"]}}, r"Move it under compare"),
        ({"search": {"seed": [1]}, "compare": {"seed": [2]}}, r"both search and compare"),
        ({"search": {"incremental.lr": {"low": 1, "high": 2}}, "sweep.sampler": "grid"}, r"without a step"),
        ({"compare": {"scenario": ["2-1", "9-1"]}}, r"scenario 9-1"),
        ({"sweep.objective": "ap_large"}, r"ap_large is undefined"),
        ({"sweep.objective": "forgetting", "scenario": "4"}, r"forgetting is undefined"),
        ({"resources.cpus": 100_000}, r"Lower resources\.cpus"),
    ],
    ids=str,
)
def test_a_mistake_is_refused_before_anything_is_written(settings, expected, tmp_path, refused):
    assert re.search(expected, refused("run", spec_file(tmp_path / "spec.yaml", settings), "--out", tmp_path / "out"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seed: 1\nseed: 2\n", r'line 2.*duplicate key "seed"'),
        ("base.lr: 1\nbase: {lr: 2}\n", r"gives base\.lr twice"),
        ("base:\n\tlr: 1\n", r"line 2"),
        ("- a\n", r"key: value"),
        ("extends: spec.yaml\n", r"extends itself"),
        ("extends: tiyn\n", r"Did you mean tiny\?"),
        ("seed: !!python/object/apply:os.getpid []\n", r"not valid YAML"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30)), r"expands"),
        ("seed: &a [*a]\n", r"expands"),
    ],
)
def test_broken_yaml(text, expected, tmp_path, refused):
    (tmp_path / "spec.yaml").write_text(text)
    assert re.search(expected, refused("plan", tmp_path / "spec.yaml"))


def spoil_first_track(**changes):
    return lambda document: document["annotations"][0].update(changes)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (spoil_first_track(segmentations=[None]), r"video 1, track 1: it has 1 masks, and the video 4 frames"),
        (spoil_first_track(segmentations=[None, {"size": [48, 48], "counts": [5]}] * 2), r"video 1, track 1, frame 1"),
        (spoil_first_track(video_id=999), r"no such video"),
        (spoil_first_track(category_id=999), r"no id 999"),
        (lambda document: document.pop("annotations"), r"has no labels"),
        (lambda document: document.pop("videos"), r"at videos, field required"),
        (lambda document: document["videos"][1].update(id=1), r"video id 1 twice"),
        (
            lambda document: document["videos"][0].update(file_names=["x.png"] * 4),
            r"4 of the 120 frames.*x\.png.*frames",
        ),
        (
            lambda document: document["categories"].append({"id": 9, "name": "owl"}),
            r"Step 3 introduces owl, which 0 of",
        ),
    ],
)
def test_broken_annotations(spoil, expected, tmp_path, refused):
    document, data = write_videos(tmp_path)
    spoil(document)
    (tmp_path / "train.json").write_text(json.dumps(document))
    assert re.search(expected, refused("plan", spec_file(tmp_path / "spec.yaml", {"data": data})))


def test_plan_shows_steps_packs_and_what_prevents_sharing(tmp_path, capsys):
    search = {"incremental": {"lr": {"low": 1e-4, "high": 1}, "loss.isc": [1, 2]}, "base.lr": [1e-3, 1e-2]}
    search |= {"incremental.queries": [2, 3], "inference.top_k": [1, 5]}
    spec = spec_file(tmp_path / "spec.yaml", {"search": search, "compare": {"method": ["crisp", "eclipse"]}})
    assert main(["plan", str(spec), "--measure"]) == 0
    _, crisp, eclipse = capsys.readouterr().out.split("Study ")
    assert re.search(r"0 +3 +\d+ +\d+ +red_triangle, cyan_square", crisp)
    assert "2 rounds in 2 packs of up to 32 trials" in crisp
    assert "base.lr prevents sharing: each of its values needs its own base" in crisp
    assert "incremental.queries prevents sharing: each of its values needs its own packs" in crisp
    assert "inference.top_k is score-only" in crisp
    assert "incremental.lr " not in crisp
    assert "isc is not read" in eclipse and "isc is not read" not in crisp
    assert re.search(r"[\d.e-]+ device-hours .* peak memory [\d.]+ GB, disk [\d.e-]+ GB", crisp)


def test_a_key_that_only_another_searched_key_switches_on_stays_in_the_study(tmp_path):
    search = {"incremental.init.method": ["mean", "pca"], "incremental.init.scale": {"low": 1, "high": 2}}
    (study,) = studies_of(
        read_spec(spec_file(tmp_path / "spec.yaml", {"incremental.init.method": "mean", "search": search}))
    )
    assert set(study.space.distributions) == set(search)
