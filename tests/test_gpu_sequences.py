"""Whole sequences on CUDA, and all GPU tests on a pretended device where there is no real one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crisp.files import read_header
from crisp.layout import bank_file
from crisp.training.events import StepDone
from crisp.training.pack import Member, Pack
from tests.helpers import micro, spec_file, succeeds, write_videos
from tests.test_backbones import SWIN
from tests.test_gpu import DEVICES
from tests.test_systems import SYSTEMS

SHORT = {"base.iterations": 2, "incremental.iterations_per_class": 2}
CASES = {"-".join(system.values()): system for system in SYSTEMS} | {
    "clip": {"text_encoder": {}},
    "swin": {"model.backbone": SWIN},
    "pretraining": {"pretrain": {"iterations": 2, "batch": 2, "size": 48}},
    "pool-windows": {"incremental.pool": 1, "inference.window": 3},
}


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("case", CASES)
def test_it_trains_exports_and_predicts(device, precision, case, tmp_path):
    _, data = write_videos(tmp_path, videos=20)
    spec = spec_file(tmp_path / "spec.yaml", SHORT, {"data": data, "precision": precision}, CASES[case])
    succeeds("train", spec, "--out", tmp_path / "out")
    succeeds("export", tmp_path / "out", "--to", tmp_path / "model")
    succeeds("predict", tmp_path / "model", min((tmp_path / "frames").iterdir()), "--out", tmp_path / "results.json")
    assert len(json.loads((tmp_path / "results.json").read_text())) == 10


@pytest.mark.parametrize("device", DEVICES[1:])
def test_a_pack_stops_and_goes_on_from_its_checkpoint(device, tmp_path):
    shared = {"precision": "auto", "text_encoder": {}, "scenario": "3-1", "base": {"prompts": False, "loss.isc": 0}}
    own = [{}, {"incremental": {"prompt_match": "layer", "init.align": "spectrum", "iterations_per_class": 3}}]
    members = [Member(n, micro(SHORT, shared, layer), tmp_path / str(n)) for n, layer in enumerate(own)]
    events = Pack(members, tmp_path, device).run()
    next(event for event in events if getattr(event, "activity", "") == "step 1")
    events.close()
    assert list(tmp_path.glob("checkpoints/*"))
    *_, last = (event for event in Pack(members, tmp_path, device).run() if isinstance(event, StepDone))
    assert (last.step, list(last.records), last.diverged) == (1, [0, 1], {})
    headers = [read_header(bank_file(member.folder, 1)) for member in members]
    assert [[point["iteration"] for point in header["losses"]] for header in headers] == [[1, 2], [1, 2, 3]]
    assert headers[0]["precision"] in ("bfloat16", "float16")


@pytest.mark.parametrize(
    "chosen",
    ["equal_the_cpus or checkpoint", pytest.param("not equal_the_cpus and not checkpoint", marks=pytest.mark.slow)],
)
def test_the_gpu_tests_pass_on_a_pretended_device(chosen, tmp_path):
    files = [__file__, Path(__file__).with_name("test_gpu.py")]
    command = [sys.executable, "-m", "tests.pretend_cuda", *files, "-k", chosen, "--basetemp", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
