"""The coordinator with real Optuna, on packs that report made-up curves instead of training."""

import math

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from crisp.evaluation.metrics import METRICS
from crisp.training.events import StepDone
from sweeper.folder import Folder
from sweeper.results.status import Status
from sweeper.search.coordinator import Coordinator
from sweeper.search.record import Record
from sweeper.search.studies import studies_of
from sweeper.spec.reading import read_spec
from tests.helpers import spec_file

LR = {"incremental.lr": {"low": 1e-5, "high": 1, "log": True}}
LENGTH = "incremental.iterations_per_class"


def quality(config):
    """Best at a rate of 0.01."""
    return 10 - abs(math.log10(config.incremental.lr) + 2)


def falling(config, step):
    """Every trial starts at 90 and ends far below, so that any earlier value would beat any final one."""
    value = 90 if step == 0 else 40 / step + quality(config) + config.inference.delta_new
    return dict.fromkeys(METRICS, 0.0) | {"step": step, "map": value, "forgetting": config.incremental.lr}


def start(tmp_path, *layers):
    spec, folder = read_spec(spec_file(tmp_path / "spec.yaml", *layers)), Folder(tmp_path)
    folder.mark("finished")
    return Coordinator(studies_of(spec), Record(folder.record), folder, lambda trial: None)


def play(coordinator, job, diverges=lambda config: False, steps=3):
    members = {member.id: member for member in coordinator.members(job)}
    for step in range(steps):
        live = {trial.id: members[trial.id].config for trial in job.live}
        lost = {number: "step 1, iteration 1" for number, config in live.items() if step and diverges(config)}
        records = {number: falling(config, step) for number, config in live.items() if number not in lost}
        if live:
            coordinator.step_done(job, StepDone(step, records, lost))
    return list(members.values())


def sweep(tmp_path, *layers, **options):
    coordinator, packs = start(tmp_path, *layers), []
    while job := coordinator.next_job(1):
        packs.append(play(coordinator, job, **options))
        coordinator.job_ended(job)
    assert coordinator.finished
    return Status(Folder(tmp_path)).as_json(), packs


@pytest.mark.parametrize("pruner", ["median", "halving"])
@pytest.mark.parametrize("share", [1, 8])
def test_pruning_on_falling_curves(pruner, share, tmp_path):
    settings = {"search": LR, "incremental.lr": 1e-9, "sweep": {"trials": 24, "pruner": pruner, "share": share}}
    status, packs = sweep(tmp_path, settings, diverges=lambda config: config.incremental.lr > 0.2)
    trials, merit = status["trials"], {member.id: quality(member.config) for pack in packs for member in pack}
    pruned = [trial for trial in trials if trial["state"] == "pruned"]
    assert len(pruned) >= 5
    assert all(len(trial["steps"]) == 2 for trial in pruned)
    assert (trials[0]["baseline"], trials[0]["state"], trials[0]["params"]) == (
        True,
        "complete",
        {"incremental.lr": 1e-9},
    )
    assert status["studies"][0]["best"] == max((t["id"] for t in trials if t["state"] != "diverged"), key=merit.get)
    study = optuna.load_study(
        study_name="default", storage=JournalStorage(JournalFileBackend(str(tmp_path / "studies.log")))
    )
    assert study.best_trial.user_attrs["id"] == status["studies"][0]["best"]
    assert [stored.values is None for stored in study.trials] == [trial["state"] != "complete" for trial in trials]


def test_a_trial_that_ended_early_is_never_best_even_by_forgetting(tmp_path):
    settings = {"search": LR, "sweep": {"trials": 12, "objective": "forgetting"}}
    status, _ = sweep(tmp_path, settings, diverges=lambda config: config.incremental.lr < 1e-3)
    assert any(trial["state"] == "diverged" and len(trial["steps"]) == 1 for trial in status["trials"])
    assert status["studies"][0]["best"] == 0


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_informed_samplers_close_in(sampler, tmp_path):
    _, packs = sweep(tmp_path, {"search": LR, "sweep": {"trials": 32, "sampler": sampler, "rounds": 4}})
    first, *_, last = ([quality(member.config) for member in pack] for pack in packs)
    assert list(map(len, packs)) == [8] * 4
    assert sorted(last)[4] > sorted(first)[4]
    assert max(last) > 9.8


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid", "gp"])
@pytest.mark.parametrize(("own", "expected"), [(1e-3, 8), (0.5, 9)], ids=["baseline inside", "baseline outside"])
def test_no_point_is_tried_twice_and_a_used_up_space_ends(sampler, own, expected, tmp_path):
    # `align` is not read by `mean`, so each rate has three points with `pca` and one with `mean`.
    search = {
        "incremental.lr": [1e-3, 1e-2],
        "incremental.init": {"method": ["pca", "mean"], "align": ["mean_norm", "none", "spectrum"]},
    }
    status, _ = sweep(tmp_path, {"search": search, "incremental.lr": own, "sweep": {"sampler": sampler, "share": 3}})
    assert len(status["trials"]) == expected


def test_lists_steps_and_integers_as_search_values(tmp_path):
    search = {"inference.delta_new": [0.5], "clips.short_sides": [[32], [32, 48]], "incremental.pool": [None, 2]}
    search |= {
        "incremental.decay_at": {"low": 0.1, "high": 0.35, "step": 0.1},
        LENGTH: {"low": 1, "high": 4, "step": 2},
    }
    status, packs = sweep(tmp_path, {"search": search, "sweep.sampler": "grid"})
    values = {key: {str(trial["params"][key]) for trial in status["trials"][1:]} for key in search}
    assert len(status["trials"]) == 25
    assert values["incremental.decay_at"] == {"0.1", "0.2", "0.3"}
    assert values[LENGTH] == {"1", "3"}
    assert all(len({(m.config.incremental.pool, *m.config.clips.short_sides) for m in pack}) == 1 for pack in packs)


def test_extending_repeats_no_draw_and_adds_studies(tmp_path):
    settings = {"search": LR, "sweep.sampler": "random", "compare": {"scenario": ["2-1"]}}
    first, _ = sweep(tmp_path, settings, {"sweep.trials": 5})
    more, _ = sweep(
        tmp_path,
        settings,
        {"sweep.trials": 10, "compare": {"scenario": ["2-1", [["red_triangle"], ["cyan_square"], ["lime_pentagon"]]]}},
    )
    assert more["trials"][:5] == first["trials"]
    assert [trial["id"] for trial in more["trials"]] == list(range(20))
    assert (
        len({trial["params"]["incremental.lr"] for trial in more["trials"] if trial["study"] == "scenario=2-1"}) == 10
    )
    assert sum(trial["baseline"] for trial in more["trials"]) == 2


def test_several_objectives_give_the_pareto_front(tmp_path):
    status, _ = sweep(
        tmp_path, {"search": LR, "sweep": {"trials": 24, "objective": ["map", "forgetting"], "pruner": "median"}}
    )
    study = optuna.load_study(
        study_name="default", storage=JournalStorage(JournalFileBackend(str(tmp_path / "studies.log")))
    )
    assert status["studies"][0]["best"] is None
    assert sorted(status["studies"][0]["pareto"]) == sorted(trial.user_attrs["id"] for trial in study.best_trials)
    assert 1 < len(study.best_trials) < 24


def test_packs_group_trials_by_length(tmp_path):
    _, packs = sweep(
        tmp_path,
        {"search": LR | {LENGTH: {"low": 1, "high": 60}}, "sweep": {"trials": 30, "share": 8, "sampler": "random"}},
    )
    lengths = sorted(sorted(member.config.incremental.iterations_per_class for member in pack) for pack in packs)
    assert sorted(map(len, lengths)) == [7, 7, 8, 8]
    assert [n for own in lengths for n in own] == sorted(n for own in lengths for n in own)


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"trials": 40}, [20, 20]),
        ({"trials": 132}, [44] * 3),
        ({"trials": 40, "rounds": 9}, [8] * 5),
        ({"trials": 140, "rounds": 2}, [35] * 4),
        ({"trials": 300, "sampler": "tpe"}, [50] * 6),
        ({"trials": 40, "sampler": "random"}, [40]),
    ],
)
def test_rounds_are_as_many_as_asked_but_never_tiny_and_packs_never_huge(settings, sizes, tmp_path):
    _, packs = sweep(tmp_path, {"search": LR, "sweep": settings})
    assert list(map(len, packs)) == sizes


def test_the_last_trials_rescore_the_leaders(tmp_path):
    status, packs = sweep(
        tmp_path, {"search": LR | {"inference.delta_new": {"low": 0, "high": 0.01}}, "sweep.trials": 32}
    )
    rescoring, trained = packs[-1], sorted(status["trials"][:24], key=lambda trial: -trial["steps"][-1]["map"])
    assert len(rescoring) == 8
    assert {member.donor.name for member in rescoring} == {str(trial["id"]) for trial in trained[:3]}


def test_a_journal_cut_short_resumes_with_the_same_packs(tmp_path):
    settings = {"search": LR, "sweep": {"trials": 8, "share": 4}}
    coordinator = start(tmp_path, settings)
    members = play(coordinator, coordinator.next_job(1), steps=2)
    journal = tmp_path / "studies.log"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert {trial["state"] for trial in Status(Folder(tmp_path)).as_json()["trials"]} == {"waiting"}
    status, packs = sweep(tmp_path, settings)
    assert packs[0] == members
    assert [trial["state"] for trial in status["trials"]] == ["complete"] * 8


def test_failing_packs_stop_the_sweep_and_the_next_run_tries_them_again(tmp_path):
    settings = {"search": LR, "sweep": {"trials": 20, "share": 2}}
    coordinator = start(tmp_path, settings)
    while job := coordinator.next_job(1):
        coordinator.job_failed(job, "KeyError: 'bug'")
    status = Status(Folder(tmp_path)).as_json()
    assert "KeyError: 'bug'" in coordinator.error
    assert [(trial["state"], trial["error"]) for trial in status["trials"]] == [("failed", "KeyError: 'bug'")] * 4
    assert status["studies"][0]["best"] is None
    status, _ = sweep(tmp_path, settings)
    assert [(trial["state"], trial["error"]) for trial in status["trials"]] == [("complete", None)] * 20


def test_a_sweep_whose_last_pack_is_cut_short_is_not_finished(tmp_path):
    coordinator = start(tmp_path, {"search": LR, "sweep.trials": 4})
    play(coordinator, job := coordinator.next_job(1), steps=2)
    coordinator.job_ended(job)
    assert (coordinator.finished, coordinator.counts) == (False, (0, 4))
