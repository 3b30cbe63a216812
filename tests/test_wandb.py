"""The real W&B client against a stand-in server, and the study in optuna-dashboard."""

import json
import shutil
import socket
from wsgiref.util import setup_testing_defaults

import pytest

from sweeper.cli import main
from sweeper.results import tracking
from tests.helpers import crisp_sweep, spec_file, status_of
from tests.wandb_files import offline_runs
from tests.wandb_server import Server

SWEEP = {"search": {"incremental.lr": {"low": 1e-4, "high": 1e-2}}, "sweep": {"trials": 6, "share": 3}}


@pytest.fixture
def server():
    own = Server()
    yield own
    own.shutdown()
    own.server_close()


def test_runs_have_flat_keys_a_class_table_banks_and_the_leaders_tracks(confirmed):
    status, runs = status_of(confirmed), offline_runs(confirmed)
    assert len(runs) == len(status["trials"]) + len(status["reruns"])
    for run in runs:
        assert not any("." in key or isinstance(value, dict) for key, value in run.config.items() if key != "_wandb")
        artifacts = {record.artifact.type: record.artifact for record in run.records if record.HasField("artifact")}
        assert sorted(entry.path for entry in artifacts["banks"].manifest.contents) == [
            "step-1.safetensors",
            "step-2.safetensors",
        ]
        assert any(key.startswith("ap_per_class") for row in run.history for key in row)
        assert any("test/map" in row for row in run.history) == (run.run.job_type == "confirm")
    drawn = [run.config["trial"] for run in runs if any(key.startswith("tracks") for row in run.history for key in row)]
    assert {study["best"] for study in status["studies"]} <= set(drawn)


def test_a_server_that_dies_midway_costs_nothing_and_sync_sends_each_trial_once(server, tmp_path):
    server.dies_after = 2
    online = {"env": server.environment}
    run = crisp_sweep("run", spec_file(tmp_path / "spec.yaml", SWEEP), "--out", tmp_path / "out", **online)
    assert "crisp-sweep sync" in run.stderr
    trials = status_of(tmp_path / "out")["trials"]
    assert [trial["state"] for trial in trials] == ["complete"] * 6
    moved, server.dies_after = (tmp_path / "out").rename(tmp_path / "moved"), None
    assert "6 of 6 trials are on W&B" in crisp_sweep("sync", moved, **online).stdout
    assert len(server.runs) == len(server.history) == sum(name.startswith("banks") for name in server.artifacts) == 6
    for trial, (_, lines) in zip(trials, sorted(server.history.items()), strict=True):
        assert [row["map"] for row in dict(lines).values() if "map" in row] == [step["map"] for step in trial["steps"]]
    before = len(server.operations)
    assert "6 of 6" in crisp_sweep("sync", moved, **online).stdout
    assert len(server.operations) == before


def test_a_server_that_does_not_answer_is_given_up_on(confirmed, tmp_path, monkeypatch, capsys, refused):
    out = shutil.copytree(confirmed, tmp_path / "out")
    for name in ("WANDB_API_KEY", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert "wandb login" in refused("sync", out)
    monkeypatch.setattr(tracking, "PATIENCE", 3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        assert main(["sync", str(out)]) == 1
    assert capsys.readouterr().out.startswith("0 of ")


def test_dashboard_saves_a_workspace_whose_panels_name_logged_keys(confirmed, server):
    assert "team/crisp" in crisp_sweep("dashboard", confirmed, env=server.environment).stdout
    (view,) = server.views
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    panels = [panel["config"] for section in sections for panel in section["panels"]]
    run = offline_runs(confirmed)[0]
    logged = {key for row in run.history for key in row}
    assert {name for panel in panels for name in panel.get("metrics", [])} - logged == set()
    assert [column["accessor"] for column in panels[0]["columns"]] == ["config:incremental/lr.value", "summary:map"]
    assert run.config["sweep"] in view["spec"]


def test_the_study_opens_in_optuna_dashboard(confirmed):
    import optuna_dashboard
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    application = optuna_dashboard.wsgi(JournalStorage(JournalFileBackend(str(confirmed / "studies.log"))))
    request = {"PATH_INFO": "/api/studies/0"}
    setup_testing_defaults(request)
    study = json.loads(b"".join(application(request, lambda *_: None)))
    first = status_of(confirmed)["studies"][0]
    assert study["name"] == first["name"]
    assert study["best_trials"][0]["values"] == [status_of(confirmed)["trials"][first["best"]]["steps"][-1]["map"]]
