"""What earlier releases stored. Each folder under `stored/` was written by the release of its format, and stays."""

import json
import shutil
from pathlib import Path

import pytest

from crisp.files import FORMAT
from crisp.training.pack import Member, Pack
from sweeper import api
from sweeper.results.models import config_of
from tests.helpers import outcome, status_of, succeeds

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    folder = shutil.copytree(STORED / f"format-{request.param}", tmp_path / "stored")
    return folder, json.loads((folder / "expected.json").read_text())


def best_scores(model, folder):
    return [own["score"] for own in model.predict(folder / "sweep/splits/valid.json", folder / "sweep/splits/frames")]


def test_a_sweep_opens_resumes_and_exports(stored):
    folder, expected = stored
    sweep = folder / "sweep"
    succeeds("run", sweep / "spec.yaml", "--out", sweep)
    succeeds("report", sweep)
    status = status_of(sweep)
    assert {name: status[name] for name in expected["status"]} == expected["status"]
    assert best_scores(api.export(sweep, folder / "again"), folder) == pytest.approx(expected["scores"], abs=1e-4)


def test_its_base_and_banks_are_taken_without_training(stored):
    folder, expected = stored
    member = Member(0, config_of(folder / "sweep/trials/0"), folder / "sweep/trials/0")
    events = list(Pack([member], folder / "sweep", "cpu").run())
    steps = expected["status"]["trials"][0]["steps"]
    assert len(events) == len(steps)
    assert [own["map"] for own in outcome(member, events).records] == pytest.approx([own["map"] for own in steps])


def test_an_export_predicts(stored):
    folder, expected = stored
    assert best_scores(api.Model(folder / "export"), folder) == pytest.approx(expected["scores"], abs=1e-4)
