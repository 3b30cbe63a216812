"""A model and data small enough to train a whole sequence in a fraction of a second."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import torch

from crisp.data.annotations import as_document
from crisp.data.generated import generated_videos
from crisp.layout import bank_file
from crisp.sections import checked, merge
from crisp.settings import Config, Generate
from crisp.tensors import load_tensors
from crisp.training.events import StepDone
from crisp.training.pack import Member, Pack
from sweeper.cli import main
from sweeper.folder import Folder
from sweeper.results.status import Status

COMMAND = [sys.executable, "-m", "sweeper"]
MICRO = {
    "data": {"generate": {"classes": 4, "videos": 30, "frames": 4, "size": 48}, "split": {"valid": 0.2}},
    "scenario": "2-1",
    "precision": "float32",
    "text_encoder": None,
    "model": {
        "weights": None,
        "backbone": {
            "stem_channels": 8,
            "blocks": [1, 1, 1, 1],
            "bottleneck_channels": [8, 8, 8, 8],
            "out_channels": [16, 16, 16, 16],
        },
        "width": 32,
        "mask_dim": 16,
        "heads": 2,
        "encoder_layers": 1,
        "encoder_ffn": 32,
        "encoder_points": 2,
        "decoder_layers": 2,
        "decoder_ffn": 32,
        "queries": 6,
    },
    "points": {"count": 48},
    "clips": {"batch": 2, "short_sides": [48], "test_short_side": 48},
    "base": {"iterations": 3, "lr": 1e-3},
    "incremental": {"iterations_per_class": 3, "lr": 1e-3, "queries": 3},
}
# Enough training for mAP to differ between trials.
LEARNING = {
    "data.generate.videos": 80,
    "model": {"width": 64, "backbone": {"stem_channels": 16, "out_channels": [32, 32, 32, 32]}},
    "clips.batch": 4,
    "pretrain": {"iterations": 300, "lr": 3e-3, "backbone_lr_factor": 1, "clip_norm": 1, "batch": 6, "size": 48},
    "base": {"iterations": 80, "lr": 1e-3, "clip_norm": 1},
    "incremental": {"iterations_per_class": 25, "lr": 5e-3},
}


def tree(*layers):
    merged = MICRO
    for layer in layers:
        tables = {name: layer[name] for name in ("search", "compare") if name in layer}
        merged = merge(merged, {key: value for key, value in layer.items() if key not in tables}) | tables
    return merged


def micro(*layers):
    return checked(Config, tree(*layers))


def spec_file(path, *layers):
    path.write_text(json.dumps(tree(*layers), default=str))
    return path


def run_pack(configs, root, name="pack"):
    """For each trial its folder, records, error, and the tensors of each step from 1 on."""
    members = [Member(number, config, root / f"{name}-{os.getpid()}-{number}") for number, config in enumerate(configs)]
    steps = [event for event in Pack(members, root, "cpu").run() if isinstance(event, StepDone)]
    return [outcome(member, steps) for member in members]


def outcome(member, steps):
    records = [step.records[member.id] for step in steps if member.id in step.records]
    return SimpleNamespace(
        folder=member.folder,
        records=records,
        error=next((step.diverged[member.id] for step in steps if member.id in step.diverged), None),
        banks=[load_tensors(bank_file(member.folder, record["step"]))[0] for record in records[1:]],
    )


def identical(one, other):
    if isinstance(one, list):
        return len(one) == len(other) and all(map(identical, one, other))
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def write_videos(folder, name="train.json", **settings):
    """Generated videos as a user's files. Returns the document and a spec's `data`."""
    videos = generated_videos(Generate(**MICRO["data"]["generate"] | settings))
    for file, image in (pair for video in videos.videos for pair in video.frames.items()):
        (folder / "frames" / file).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / "frames" / file)
    document = as_document(videos)
    (folder / name).write_text(json.dumps(document))
    return document, {"train": str(folder / name), "frames": str(folder / "frames")}


def crisp_sweep(*arguments, status=0, **options):
    """The command line in a process of its own."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def succeeds(*arguments):
    """The command line in this process."""
    assert main(list(map(str, arguments))) == 0


def status_of(folder):
    return json.loads(json.dumps(Status(Folder(folder)).as_json()))
