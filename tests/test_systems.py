"""Every method and architecture on the real videos, named rows, the bundled specs and `init`."""

import json
import signal
from unittest.mock import patch

import pytest

from crisp.data.annotations import read_categories
from crisp.data.task import load_task
from crisp.evaluation.results import score_results
from crisp.methods import METHODS
from sweeper.cli import main
from sweeper.results.progress import Display
from sweeper.search.studies import studies_of
from sweeper.spec.reading import BUNDLED, read_spec
from tests.helpers import micro, run_pack, spec_file, succeeds, write_videos
from tests.test_search import LR, sweep

SYSTEMS = [{"method": name} for name in METHODS]
SYSTEMS += [{"method": method, "architecture": name} for name in ("visage", "minvis") for method in ("joint", "crisp")]


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda own: " ".join(own.values()))
def test_on_real_videos_it_runs_resumes_exports_and_predicts(system, shared, tmp_path, capsys):
    folder, valid = shared / "data" / "real-videos", tmp_path / "valid.json"
    document = json.loads((folder / "valid.json").read_text())
    document["videos"] = document["videos"][:2]
    document["annotations"] = [own for own in document["annotations"] if own["video_id"] <= document["videos"][1]["id"]]
    valid.write_text(json.dumps(document))
    data = {"train": folder / "train.json", "valid": valid, "frames": folder / "JPEGImages"}
    settings = {"data": data, "scenario": "6-2", "incremental.iterations_per_class": 2, "inference.top_k": 3, **system}
    config, out = micro(settings), tmp_path / "out"
    (unbroken,) = run_pack([config], tmp_path / "unbroken")
    train = ["train", str(spec_file(tmp_path / "spec.yaml", settings)), "--out", str(out), "--json"]

    def interrupt(_display, _pack, progress):
        if progress.activity == f"step {len(unbroken.records) - 1}" and progress.share >= 0.5:
            signal.raise_signal(signal.SIGINT)

    with patch.object(Display, "note", interrupt):
        assert main(train) == 130
    assert list(out.glob("checkpoints/*"))
    succeeds(*train)
    assert json.loads(capsys.readouterr().out)["steps"] == unbroken.records
    succeeds("export", out, "--to", tmp_path / "model")
    succeeds("predict", tmp_path / "model", valid, "--frames", data["frames"], "--out", tmp_path / "results.json")
    assert len(json.loads((tmp_path / "results.json").read_text())) == 6
    assert score_results(valid, tmp_path / "results.json")["map"] == pytest.approx(
        unbroken.records[-1]["map"], abs=0.05
    )


def test_named_rows_have_their_own_settings_search_and_budget(tmp_path, refused):
    rows = {
        "tuned v1.2": {"sweep.trials": 5},
        "plain": {"method": "eclipse", "search": {}},
        "MiB": {"method": "mib", "search": {"incremental.loss.distillation": [1, 2]}, "sweep": {"pruner": "none"}},
    }
    status, packs = sweep(tmp_path, {"search": LR, "compare": {"rows": rows, "seed": [1]}})
    assert [study["name"] for study in status["studies"]] == [f"row={name},seed=1" for name in rows]
    params = [[own["params"] for own in status["trials"] if own["study"] == s["name"]] for s in status["studies"]]
    assert list(map(len, params)) == [5, 1, 3]
    assert params[2][0] == {"incremental.loss.distillation": 200}
    assert {(own.config.method, own.config.seed) for pack in packs for own in pack} == {
        ("crisp", 1),
        ("eclipse", 1),
        ("mib", 1),
    }
    for row, expected in (
        ({"sweep.objective": "ar1"}, "whole sweep"),
        ({"methd": "ft"}, "In the row a"),
        (3, "needs a name"),
    ):
        assert expected in refused("plan", spec_file(tmp_path / "bad.yaml", {"compare": {"rows": {"a": row}}}))


def test_paths_in_rows_are_relative_to_the_spec(tmp_path):
    write_videos(tmp_path)
    rows = {"a.b": {"data": {"valid": "train.json"}, "data.frames": "frames"}}
    (study,) = studies_of(read_spec(spec_file(tmp_path / "spec.yaml", {"compare": {"rows": rows}})))
    assert (study.config.data.valid, study.config.data.frames) == (tmp_path / "train.json", tmp_path / "frames")


@pytest.fixture(scope="module")
def with_real_classes(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    document, _ = write_videos(folder, videos=150, frames=2)
    for path in (shared / "data" / "formats" / "categories").iterdir():
        classes = [own.model_dump() for own in read_categories(path)]
        tracks = [
            own | {"category_id": classes[n % len(classes)]["id"]} for n, own in enumerate(document["annotations"])
        ]
        (folder / path.name).write_text(json.dumps(document | {"categories": classes, "annotations": tracks}))
    return folder


@pytest.mark.parametrize("name", [name for name in BUNDLED if not name.startswith("demo")])
def test_each_bundled_spec_needs_only_the_datas_path(name, with_real_classes, shared, capsys):
    year = "ovis" if "ovis" in name else "ytvis2021" if "202" in name or "alpha" in name else "ytvis2019"
    # The COCO weights are a download of 170 MB, which a test should not need.
    settings = [f"data.train={with_real_classes / year}.json", "model.weights=null"]
    settings += [f"data.frames.train={with_real_classes / 'frames'}"]
    if name.startswith("visage"):
        coco = shared / "data" / "coco-mini"
        settings += [f"data.stills={coco / 'instances.json'}", f"data.frames.stills={coco / 'images'}"]
    succeeds("plan", name, *(f"--set={own}" for own in settings))
    printed = capsys.readouterr().out
    assert "changes nothing" not in printed
    assert ("whose baselines share 1 base" in printed) == (name not in ("ablation", "all-methods"))
    assert ("is score-only" in printed) == (
        name.startswith("ytvis") or name in ("crisp-vs-eclipse", "visage-alpha", "visage-memory")
    )


def test_init_writes_a_spec_that_plans(tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    document, _ = write_videos(tmp_path / "my {data}: é")
    options = ["--train", "my {data}: é/train.json", "--frames", "my {data}: é/frames", "--extends", "tiny"]
    succeeds("init", *options)
    succeeds("plan", "spec.yaml", "--set=text_encoder=null")
    assert read_spec("spec.yaml").scenario == "2-1"
    assert "already exists" in refused("init")
    document["categories"].insert(0, {"id": 0, "name": "background"})
    (tmp_path / options[1]).write_text(json.dumps(document))
    succeeds("init", tmp_path / "specs" / "other.yaml", *options)
    assert [len(step.classes) for step in load_task(read_spec("specs/other.yaml")).steps] == [2, 1, 1]
    assert "Set --frames" in refused("init", "third.yaml", *options[:2])
    succeeds("init", "blank.yaml")
    assert read_spec("blank.yaml").data.train == tmp_path / "train.json"
