"""From a sweep to a model, and using that model."""

import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from pycocotools import mask as coco

from crisp.data.annotations import read_annotations
from crisp.data.folders import with_frames
from crisp.data.footage import FRAMES_PER_SECOND, write_video
from crisp.data.task import load_task
from crisp.evaluation.results import score_results
from sweeper import api
from sweeper.spec.reading import read_spec
from tests.helpers import LEARNING, identical, spec_file, status_of, succeeds, write_videos

STUDY = "incremental.prompts=true"


@pytest.fixture(scope="module")
def exported(confirmed, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "model"
    succeeds("export", confirmed, "--study", STUDY, "--to", out)
    return out


@pytest.fixture(scope="module")
def valid(confirmed):
    path = confirmed / "splits" / "valid.json"
    return path, confirmed.parent / "frames"


def test_the_export_is_the_confirmed_winner_with_its_origin(confirmed, exported):
    metrics, status = json.loads((exported / "metrics.json").read_text()), status_of(confirmed)
    winner = status["trials"][status["confirmation"]["studies"][0]["winner"]]
    assert sorted(path.name for path in exported.iterdir()) == ["config.yaml", "metrics.json", "model.safetensors"]
    assert (metrics["provenance"]["trial"], metrics["steps"]) == (winner["id"], winner["steps"])
    assert metrics["classes"] == ["<b>", "=1+1", "$x_ & é$", "plain"]
    assert metrics["provenance"]["digests"]["data.train"] == load_task(read_spec(exported / "config.yaml")).train.digest
    assert read_spec(exported / "config.yaml").incremental.lr == winner["params"]["incremental.lr"]


def test_choosing(confirmed, exported, tmp_path, refused):
    assert "several studies" in refused("export", confirmed, "--to", tmp_path / "a")
    assert "already holds files" in refused("export", confirmed, "--trial", 0, "--to", exported)
    assert "does not exist" in refused("export", confirmed, "--trial", 999, "--to", tmp_path / "a")
    assert "the least is" in refused(
        "export", confirmed, "--study", STUDY, "--max-forgetting", -1, "--to", tmp_path / "a"
    )
    least = min(trial["steps"][-1]["forgetting"] for trial in status_of(confirmed)["trials"] if trial["study"] == STUDY)
    api.export(confirmed, tmp_path / "a", study=STUDY, max_forgetting=least)
    assert json.loads((tmp_path / "a" / "metrics.json").read_text())["steps"][-1]["forgetting"] == least


@pytest.mark.parametrize("window", [100, 2])
def test_predict_and_score_give_the_trials_map_without_sweep_ray_or_clip(window, exported, valid, tmp_path):
    path, frames = valid
    expected = json.loads((exported / "metrics.json").read_text())["steps"][-1]["map"]
    model = shutil.copytree(exported, tmp_path / "model")
    text = (model / "config.yaml").read_text()
    (model / "config.yaml").write_text(
        text.replace(str(frames.parent), "/gone").replace("text_encoder: null", "text_encoder: {}")
    )
    code = "import sys; sys.modules.update(ray=None, open_clip=None, optuna=None, wandb=None); import sweeper.__main__"
    arguments = [
        "predict",
        model,
        path,
        "--frames",
        frames,
        "--out",
        tmp_path / "results.json",
        f"--set=inference.window={window}",
    ]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert expected > 10
    assert score_results(path, tmp_path / "results.json")["map"] == pytest.approx(
        expected, abs=0.05 if window == 100 else 8
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert {result["category_id"] for result in results} == {10, 20, 30, 40}
    assert all(
        mask["size"] == [48, 48] and isinstance(mask["counts"], str) for own in results for mask in own["segmentations"]
    )


def test_a_file_without_labels_gets_its_own_class_ids(exported, valid, tmp_path):
    document = json.loads(valid[0].read_text())
    del document["annotations"]
    for category in document["categories"]:
        category["id"] = 100 - category["id"]
    (tmp_path / "unlabelled.json").write_text(json.dumps(document))
    model = api.Model(exported)
    ours, theirs = model.predict(*valid), model.predict(tmp_path / "unlabelled.json", valid[1])
    assert [result | {"category_id": 100 - result["category_id"]} for result in ours] == theirs


def test_a_video_file_and_a_folder_of_frames(exported, valid, tmp_path, refused):
    video = with_frames(read_annotations(valid[0]), valid[1], valid[0], "").videos[0]
    images = [video.image(frame).resize((98, 74)) for frame in range(4)]
    (tmp_path / "frames").mkdir()
    for number, image in zip((8, 9, 10, 11), images, strict=True):
        image.save(tmp_path / "frames" / f"frame{number}.PNG")
    write_video(tmp_path / "it's.mp4", images, (74, 98), FRAMES_PER_SECOND)
    best = []
    for source in ("frames", "it's.mp4"):
        succeeds(
            "predict", exported, tmp_path / source, "--out", tmp_path / "out.json", "--draw", tmp_path / "drawn.mp4"
        )
        best.append(json.loads((tmp_path / "out.json").read_text())[:3])
        with av.open(tmp_path / "drawn.mp4") as drawn:
            assert len(list(drawn.decode(video=0))) == 4
    assert best[0][0]["segmentations"][0]["size"] == [74, 98]
    ious = [np.diag(coco.iou(best[0][0]["segmentations"], other["segmentations"], [0] * 4)).min() for other in best[1]]
    assert max(ious) > 0.8
    assert "as a video" in refused("predict", exported, exported / "config.yaml", "--out", tmp_path / "bad.json")
    assert "--frames" in refused("predict", exported, valid[0], "--out", tmp_path / "bad.json")
    assert "would be lost" in refused("predict", exported, valid[0], "--out", valid[0])
    assert "not an export" in refused("predict", tmp_path, valid[0], "--out", tmp_path / "bad.json")
    assert "do not fit" in refused(
        "predict", exported, valid[0], "--out", tmp_path / "bad.json", "--set=model.queries=9"
    )
    assert not (tmp_path / "bad.json").exists()


def test_train_repeats_the_trial_refits_it_and_exports(exported, learned, tmp_path, capsys):
    succeeds("train", exported / "config.yaml", "--out", tmp_path / "again", "--json", f"--set=sweep.reuse=[{learned}]")
    steps, expected = (
        json.loads(capsys.readouterr().out)["steps"],
        json.loads((exported / "metrics.json").read_text())["steps"],
    )
    assert steps[0] == expected[0]
    assert steps[-1]["map"] == pytest.approx(expected[-1]["map"], abs=3)
    assert api.export(tmp_path / "again", tmp_path / "model").classes == api.Model(exported).classes
    everything = load_task(read_spec(exported / "config.yaml", ["data.train_on=all"]))
    assert len({video.file_names[0] for video in everything.train.videos}) == 120


@pytest.mark.parametrize("method", ["crisp", "ft"])
def test_an_export_learns_further_classes_without_the_old_data(method, learned, tmp_path, refused, capsys):
    first = spec_file(
        tmp_path / "first.yaml", LEARNING, {"scenario": [["red_triangle", "cyan_square"]], "method": method}
    )
    succeeds("train", first, "--out", tmp_path / "kept", "--set", f"sweep.reuse=[{learned}]")
    old = api.export(tmp_path / "kept", tmp_path / "model")
    document, data = write_videos(tmp_path / "new", videos=80, seed=5)
    document["annotations"] = [track for track in document["annotations"] if track["category_id"] == 3]
    document["categories"][2]["id"], document["categories"] = 1, document["categories"][2:3]
    (tmp_path / "new" / "train.json").write_text(
        json.dumps(document | {"annotations": [t | {"category_id": 1} for t in document["annotations"]]})
    )
    further = ["train", spec_file(tmp_path / "new.yaml", LEARNING, {"data": data}), "--from"]
    capsys.readouterr()
    succeeds(*further, tmp_path / "model", "--out", tmp_path / "taught", "--json")
    assert json.loads(capsys.readouterr().out)["steps"][-1]["per_class"]["lime_pentagon"] > 10
    taught = api.Model(tmp_path / "taught")._predictor.model
    assert taught.class_ids == {"red_triangle": 1, "cyan_square": 2, "lime_pentagon": 3}
    backbone = {name: tensor for name, tensor in old._predictor.model.weights.items() if name.startswith("backbone")}
    assert identical(backbone, {name: taught.weights[name] for name in backbone}) == (method == "crisp")
    assert "no class that the model lacks" in refused(*further, tmp_path / "taught", "--out", tmp_path / "more")


@pytest.mark.slow
def test_the_python_interface_runs_a_sweep(tmp_path):
    spec = spec_file(tmp_path / "spec.yaml", {"search": {"incremental.lr": [1e-2]}, "wandb.mode": "disabled"})
    code = "import sys; from sweeper import api; print(api.run(*sys.argv[1:], ['seed=1']).shape[0])"
    printed = subprocess.run(
        [sys.executable, "-c", code, spec, tmp_path / "out"], check=True, capture_output=True, text=True
    )
    assert printed.stdout.split()[-1] == "6"
    table = api.results(tmp_path / "out")
    assert table[table.step == 2]["map"].tolist() == [
        own["steps"][-1]["map"] for own in status_of(tmp_path / "out")["trials"]
    ]
