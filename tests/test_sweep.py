"""Whole sweeps through the command line, with real Ray, Optuna, W&B (offline) and CLIP."""

import ipaddress
import json
import re
import shutil
import subprocess
from statistics import fmean

import pytest

from crisp.evaluation.metrics import METRICS
from crisp.files import FORMAT, read_header
from sweeper.cli import main
from tests.helpers import COMMAND, LEARNING, crisp_sweep, spec_file, status_of
from tests.wandb_files import offline_runs

SWEEP = {
    "search": {"incremental.lr": [1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 1e30]},
    "compare": {"scenario": ["2-1", "2-2"]},
    "sweep": {"sampler": "grid", "pruner": "median"},
}


@pytest.fixture(scope="module")
def swept(learned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    spec = spec_file(folder / "spec.yaml", LEARNING, SWEEP, {"sweep.reuse": [learned]})
    return spec, folder / "out", crisp_sweep("run", spec, "--out", folder / "out")


def test_status_and_the_closing_table(swept):
    _, out, run = swept
    status = status_of(out)
    assert status["state"] == "finished"
    assert [(s["name"], s["compare"]) for s in status["studies"]] == [
        (f"scenario={s}", {"scenario": s}) for s in ("2-1", "2-2")
    ]
    assert [trial["id"] for trial in status["trials"]] == list(range(16))
    for study, steps in zip(status["studies"], (3, 2), strict=True):
        own = [trial for trial in status["trials"] if trial["study"] == study["name"]]
        complete = [trial for trial in own if trial["state"] == "complete"]
        assert [trial["baseline"] for trial in own] == [True] + [False] * 7
        assert all(len(trial["steps"]) == steps and set(METRICS) < set(trial["steps"][-1]) for trial in complete)
        assert study["pareto"][0] == study["best"] == max(complete, key=lambda trial: trial["steps"][-1]["map"])["id"]
        (diverged,) = [trial for trial in own if trial["state"] == "diverged"]
        assert diverged["params"] == {"incremental.lr": 1e30}
        assert re.match(r"step 1, iteration \d+", diverged["error"])
        assert any(trial["state"] == "pruned" for trial in own) == (steps == 3)
        assert re.search(rf"#1( baseline)? +{study['best']} ", run.stdout)
    assert run.stdout.count("baseline") == 2
    assert "trials done" in run.stderr


def test_the_folder_has_one_base_and_every_trials_banks(swept):
    _, out, _ = swept
    (base,) = out.glob("shared/*/base.safetensors")
    assert {path.name for path in (out / "splits").glob("*.json")} == {"valid.json", "test.json"}
    for trial in status_of(out)["trials"]:
        headers = list(map(read_header, [base, *sorted((out / "trials" / str(trial["id"])).glob("banks/*"))]))
        assert [header["step"] for header in headers] == [step["step"] for step in trial["steps"]]
        assert [header["parent"] for header in headers[1:]] == [header["digest"] for header in headers[:-1]]
        assert {header["format"] for header in headers} == {FORMAT}


def test_each_trial_has_its_wandb_run(swept):
    _, out, _ = swept
    for trial, run in zip(status_of(out)["trials"], offline_runs(out), strict=True):
        assert (run.run.run_group, run.run.tags[0], run.run.project) == (trial["study"], trial["state"], "crisp")
        assert run.config["incremental/lr"] == trial["params"]["incremental.lr"]
        logged = [(row["step"], row["map"], row.get("forgetting")) for row in run.history if "map" in row]
        assert logged == [(step["step"], step["map"], step["forgetting"]) for step in trial["steps"]]
        assert any("loss/dice" in row for row in run.history) == (len(trial["steps"]) > 1)
        assert trial["state"] == "complete" or run.summary["map"] is None


def test_a_trials_config_runs_alone_with_train(swept, tmp_path, capsys, refused):
    _, out, _ = swept
    trial = status_of(out)["trials"][0]
    arguments = ["train", str(out / "trials" / "0" / "config.yaml"), "--out", str(tmp_path), "--json"]
    arguments += ["--set", f"sweep.reuse={out}"]
    assert main(arguments) == 0
    steps = json.loads(capsys.readouterr().out)["steps"]
    assert steps[0] == trial["steps"][0]
    assert [step["classes"] for step in steps] == [step["classes"] for step in trial["steps"]]
    assert steps[-1]["map"] == pytest.approx(trial["steps"][-1]["map"], abs=2)
    assert "incremental.lr has changed from 0.005 to 0.1" in refused(*arguments, "--set", "incremental.lr=0.1")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model.queries=7", "model.queries has changed from 6 to 7"),
        ("data.generate.seed=1", "data.train has changed"),
        ("class_order=1", "scenario"),
        ("inference.top_k=3", "inference.top_k"),
        ("sweep.objective=ap50", "sweep.objective"),
        ("search.incremental.lr=[1, 2]", "search.incremental.lr"),
    ],
)
def test_a_change_that_would_mix_results_is_refused_by_key(change, named, swept, refused):
    spec, out, _ = swept
    before = {path: path.read_bytes() for path in (out / "spec.yaml", out / "studies.log", out / "sweep.json")}
    assert named in refused("run", spec, "--out", out, "--set", change)
    assert before == {path: path.read_bytes() for path in before}


def test_a_finished_sweep_can_be_moved_and_run_again(swept, tmp_path):
    _, out, _ = swept
    moved = shutil.copytree(out, tmp_path / "it's $moved", symlinks=True)
    assert main(["run", str(moved / "spec.yaml"), "--out", str(moved), "--set", "sweep.share=2"]) == 0
    assert status_of(moved) == status_of(out)
    assert len(offline_runs(moved)) == 16


def test_other_folders_and_later_formats_are_refused(swept, tmp_path, refused):
    spec, _, _ = swept
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in refused("run", spec, "--out", tmp_path)
    assert "holds no sweep" in refused("status", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    (tmp_path / "sweep.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert "Upgrade" in refused("status", tmp_path)


@pytest.mark.slow
def test_a_diverged_base_ends_the_study_with_status_1(tmp_path):
    settings = {"base.lr": 1e30, "search": {"incremental.lr": {"low": 1e-4, "high": 1}}, "wandb.mode": "disabled"}
    two_rounds = {"sweep": {"trials": 32, "rounds": 2}}
    crisp_sweep("run", spec_file(tmp_path / "spec.yaml", settings, two_rounds), "--out", tmp_path / "out", status=1)
    status = status_of(tmp_path / "out")
    assert (status["state"], status["studies"][0]["best"], len(status["trials"])) == ("failed", None, 16)
    assert all(trial["error"].startswith("step 0, iteration") and not trial["steps"] for trial in status["trials"])


def test_the_demo_learns_and_stays_on_loopback(tmp_path, isolated, strace):
    assert main(["plan", "demo"]) == 0  # Fetches CLIP, the one thing that needs the network.
    trace = [strace, "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "trace"]
    subprocess.run([*isolated, *trace, *COMMAND, "run", "demo", "--out", tmp_path / "out"], check=True, timeout=900)
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert addresses
    assert [own for own in addresses if not ipaddress.ip_address(own.removeprefix("::ffff:")).is_loopback] == []

    status = status_of(tmp_path / "out")
    base, *later = status["trials"][status["studies"][0]["best"]]["steps"]
    assert [trial["state"] for trial in status["trials"]] == ["complete"] * 16
    assert len(later) == 2
    assert later[-1]["map"] >= 25
    assert fmean(ap for name, ap in later[-1]["per_class"].items() if name not in base["classes"]) >= 15


def test_real_videos_in_a_search_and_at_the_papers_size(shared, tmp_path, capsys):
    folder = shared / "data" / "real-videos"
    data = {
        "train": str(folder / "train.json"),
        "valid": str(folder / "valid.json"),
        "frames": str(folder / "JPEGImages"),
    }
    search = {"incremental.loss.isc": {"low": 0.1, "high": 10}, "incremental.iterations_per_class": [1, 2]}
    spec = {"extends": "tiny", "data": data, "pretrain.iterations": 2, "base.iterations": 2, "sweep.trials": 4}
    spec |= {"incremental.iterations_per_class": 1, "search": search | {"incremental.init.align": ["spectrum", "none"]}}
    (tmp_path / "tiny.yaml").write_text(json.dumps(spec))
    crisp_sweep("run", tmp_path / "tiny.yaml", "--out", tmp_path / "tiny")
    for trial in status_of(tmp_path / "tiny")["trials"]:
        assert [step["classes"] for step in trial["steps"]][1:] == [
            ["large_mammal", "motorcyclist"],
            ["horse_rider", "cyclist"],
        ]

    small = {"batch": 1, "short_sides": [64], "test_short_side": 32}
    spec = {"extends": "r50", "data": data, "scenario": "6-2", "model.weights": None, "clips": small}
    (tmp_path / "r50.yaml").write_text(json.dumps(spec | {"base.iterations": 1, "incremental.iterations_per_class": 1}))
    assert main(["train", str(tmp_path / "r50.yaml"), "--out", str(tmp_path / "r50"), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["steps"]) == 2
    assert (tmp_path / "r50" / "banks" / "step-1.safetensors").stat().st_size < 10e6


def test_score_prints_points(shared, capsys, refused, tmp_path):
    case = sorted((shared / "golden" / "metrics").glob("*/expected.json"))[0].parent
    assert main(["score", str(case / "gt.json"), str(case / "predictions.json"), "--json"]) == 0
    expected = json.loads((case / "expected.json").read_text())["metrics"]["AP"]
    assert json.loads(capsys.readouterr().out)["map"] == pytest.approx(100 * expected)
    assert "not a list of YouTube-VIS results" in refused("score", case / "gt.json", case / "gt.json")
    assert "Cannot read" in refused("score", case / "gt.json", tmp_path / "absent.json")
