"""Users' own losses, initialisers and methods."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
import torch

from crisp.errors import InputError
from crisp.levels import key, keys
from sweeper.search.studies import studies_of
from sweeper.spec.reading import read_spec
from tests.helpers import COMMAND, identical, micro, run_pack, spec_file, status_of, succeeds, write_videos
from tests.processes import ROOT, until
from tests.test_company import EXACT
from tests.test_search import play, start

EXAMPLE = ROOT / "examples" / "spread.py"
SPREAD = {"plugins": [EXAMPLE], "method": "spread_out"}
HEADER = "import torch\nfrom crisp.plugins import *\n"


def plugin(tmp_path, source):
    (tmp_path / "mine.py").write_text(HEADER + source)
    return {"plugins": [tmp_path / "mine.py"]}


def test_what_is_written_for_one_trial_runs_in_packs(tmp_path):
    settings = [{}, {"custom.spread.weight": 0}, {"custom.spread.margin": 0.9}, {"custom.jitter.noise": 0}]
    pack = run_pack([micro(EXACT, SPREAD, own) for own in settings], tmp_path)
    (alone,) = run_pack([micro(EXACT, SPREAD, settings[2])], tmp_path, "alone")
    torch.testing.assert_close(alone.banks, pack[2].banks, atol=1e-6, rtol=0)
    assert not any(identical(pack[0].banks, other.banks) for other in pack[1:])


def test_its_source_is_part_of_the_key_and_the_base_is_shared(tmp_path):
    copy, config = shutil.copy(EXAMPLE, tmp_path / "copy.py"), micro(SPREAD)
    assert keys(micro(SPREAD, {"plugins": [copy]})) == keys(config) == keys(micro(SPREAD, {"custom.spread.weight": 1}))
    copy.write_text(EXAMPLE.read_text().replace(".mean()", ".sum()"))
    assert key(micro(SPREAD, {"plugins": [copy]}), "pack") != key(config, "pack")
    assert key(config, "base") == key(micro({"method": "eclipse"}), "base")


def test_a_study_leaves_out_the_settings_of_additions_that_it_does_not_use():
    studies = studies_of(read_spec(EXAMPLE.with_suffix(".yaml"), ["text_encoder=null", "data.generate.videos=60"]))
    assert [list(study.space.distributions) for study in studies] == [
        ["incremental.lr"],
        ["incremental.lr", "custom.spread.weight", "custom.jitter.noise"],
    ]
    assert studies[1].baseline == {"incremental.lr": 2e-3, "custom.spread.weight": 1, "custom.jitter.noise": 0.3}


@pytest.mark.parametrize("like", ["crisp", "mib"])
def test_a_method_adds_tensors_of_its_own_and_freezes_others(like, tmp_path):
    source = f"""
NAME = "sem_seg_head.predictor.custom.centre."
@loss()
def pull(view, settings):
    return (view.states[-1] - view.weights[NAME + str(view.step.index)]).square().mean()
grow = lambda weights, step, settings, generator: {{NAME + str(step.index): torch.zeros(32)}}
mine = method("{like}", losses=[pull], grow=grow, keeps="^backbone|custom")
"""
    (trial,) = run_pack([micro(plugin(tmp_path, source), {"method": "mine"})], tmp_path)
    for step, changed in enumerate(trial.banks, 1):
        assert changed[f"sem_seg_head.predictor.custom.centre.{step}"].any()
        assert sum("custom" in name or "backbone" in name for name in changed) == 1


MEDDLE = "@loss()\ndef meddle(view, _):\n    view.weights['backbone.stem.conv1.weight'].data += 1\n    return 0\n"


@pytest.mark.parametrize(
    "source",
    [
        MEDDLE + "mine = method('crisp')",
        MEDDLE + "mine = method('ft', keeps='stem')",
        "mine = method('crisp', grow=lambda old, *_: {name: 0 * t for name, t in old.items() if 'query_feat' in name})",
    ],
)
def test_changing_what_was_declared_frozen_is_an_error(source, tmp_path):
    with pytest.raises(InputError, match=r"declares (it )?frozen"):
        run_pack([micro(plugin(tmp_path, source), {"method": "mine"})], tmp_path)
    assert not list(tmp_path.glob("*/banks"))


@pytest.mark.parametrize(
    ("source", "settings", "expected"),
    [
        ("\n1 / 0", {}, "line 4 raises ZeroDivisionError"),
        ("def f(:", {}, "SyntaxError"),
        ("dice = loss()(None)", {}, "that name is taken"),
        ("crisp = method('ft')", {}, "that name is taken"),
        ("mine = method('clip')", {"method": "mine"}, "Give one of: crisp"),
        ("mine = method('ft')", {"method": "mien"}, "Did you mean mine?"),
        ("pull = loss()(None)", {"custom.pull.wieght": 1}, "Did you mean custom.pull.weight?"),
        ("pull = loss()(None)", {"custom.pul.weight": 1}, "Did you mean pull?"),
        ("pull = loss()(None)", {"search": {"custom.pull.weight": {"low": -1, "high": 1}}}, "custom.pull.weight is -1"),
        ("", {"incremental.init.method": "jitter"}, "Give one of: pca"),
    ],
)
def test_mistakes_are_found_by_plan(source, settings, expected, tmp_path, refused):
    assert expected in refused("plan", spec_file(tmp_path / "spec.yaml", plugin(tmp_path, source), settings))


def test_an_edit_in_mid_sweep_stops_it(tmp_path):
    settings = {"search": {"incremental.lr": [1, 2, 3]}, "sweep": {"share": 2, "sampler": "grid"}}
    coordinator = start(tmp_path, plugin(tmp_path, ""), settings)
    play(coordinator, coordinator.next_job(1))
    plugin(tmp_path, "pull = loss()(None)")
    assert coordinator.next_job(1) is None
    assert "plugins has changed while the sweep ran" in coordinator.error


def test_the_example_through_run_resume_and_export(family, tmp_path, refused):
    own, out = shutil.copy(EXAMPLE, tmp_path / "spread.py"), tmp_path / "out"
    settings = {"plugins": ["spread.py"], "method": "spread_out", "incremental.iterations_per_class": 100}
    settings |= {"search": {"custom.spread.weight": [0.1, 10]}, "sweep.sampler": "grid"}
    command = [*COMMAND, "run", spec_file(tmp_path / "spec.yaml", settings), "--out", out]
    driver = family.start(*command)
    until(lambda: list(out.glob("shared/*/tracks*.safetensors")), watching=driver)
    driver.send_signal(signal.SIGTERM)
    family.finish(driver, 143)
    family.run(*command)
    assert [(own["state"], len(own["placements"])) for own in status_of(out)["trials"]] == [("complete", 2)] * 3
    succeeds("export", out, "--to", tmp_path / "model")

    own.write_text(f"{EXAMPLE.read_text()}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    _, data = write_videos(tmp_path, videos=1)
    predict = ["predict", tmp_path / "model", data["train"], "--frames", data["frames"], "--out", tmp_path / "out.json"]
    subprocess.run([sys.executable, "-m", "sweeper", *predict], check=True)
    assert json.loads((tmp_path / "out.json").read_text())
    assert not (tmp_path / "ran").exists()
    assert "plugins has changed" in refused(*command[len(COMMAND) :])
