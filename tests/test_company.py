"""A trial's result does not depend on who else is in its pack, nor on how the work is cut up."""

from itertools import islice

import pytest
import torch

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.clips import ClipSampler
from crisp.data.task import load_task
from crisp.layout import bank_file, shared_file
from crisp.levels import effective, key
from crisp.model import banks
from crisp.model.network import Network
from crisp.model.weights import starting_weights
from crisp.training import checkpoints
from crisp.training.draws import draw
from crisp.training.events import Progress, StepDone
from crisp.training.memory import Portions
from crisp.training.pack import Member, Pack
from crisp.training.setup import step_loop
from crisp.training.step_files import load_step
from tests.helpers import LEARNING, identical, micro, outcome, run_pack

EXACT = {"precision": "float64", "incremental.iterations_per_class": 20}
UNLIKE = {
    "incremental": {
        "lr": 3e-3,
        "clip_norm": 5,
        "prompt_match": "layer",
        "prompt_entry": "after",
        "isc_similarity": "dot",
        "ic_target": "identity",
        "loss": {"class": 1, "dice": 2, "no_object": 0.3},
        "init.align": "mean_shift",
    }
}
PLAIN = {"incremental": {"prompts": False, "loss": {"isc": 0, "ic": 0}, "init.method": "mean"}}
SHORT = {"incremental.iterations_per_class": 7}
ABSURD = {"incremental.lr": 1e30}


def assert_agree(one, other):
    assert len(one.banks) == len(other.banks) == 2
    torch.testing.assert_close(one.banks, other.banks, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("own", "common"),
    [({}, {}), (UNLIKE, {}), (PLAIN, {}), ({}, {"architecture": "visage"})],
    ids=["crisp", "unlike", "ten equal queries", "visage"],
)
def test_alone_in_a_pack_elsewhere_in_it_and_beside_trials_that_end(own, common, tmp_path):
    exact = EXACT | common
    trial = micro(exact, own)
    others = [micro(exact, other, {"incremental.loss.bce": 4}) for other in (UNLIKE, PLAIN, {})]
    (alone,) = run_pack([trial], tmp_path, "alone")
    assert_agree(alone, run_pack([trial, *others], tmp_path, "first")[0])
    assert_agree(alone, run_pack([*others, trial], tmp_path, "last")[-1])
    absurd, beside, short = run_pack([micro(exact, ABSURD), trial, micro(exact, SHORT)], tmp_path, "rough")
    assert_agree(alone, beside)
    assert_agree(short, run_pack([micro(exact, SHORT)], tmp_path, "short")[0])
    assert absurd.error.startswith("step 1, iteration ")
    assert len(absurd.records) == 1


def test_company_changes_nothing_through_real_clip(tmp_path):
    clip = [EXACT, {"text_encoder": {}, "base": {"prompts": False, "loss.isc": 0}, "scenario": "3-1"}]
    (alone,) = run_pack([micro(*clip)], tmp_path, "alone")
    *_, beside = run_pack([micro(*clip, ABSURD), micro(*clip, PLAIN), micro(*clip)], tmp_path)
    assert alone.banks[0][banks.context_name(1)].shape == (1, 512)
    torch.testing.assert_close(alone.banks, beside.banks, atol=1e-6, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_absurd_settings_cost_only_their_own_trials(precision, tmp_path):
    absurd = [ABSURD, {"incremental.lr": 1e300}, {"incremental.loss.dice": 1e300}, {"incremental.init.scale": 1e300}]
    *lost, sound = run_pack([micro({"precision": precision}, own) for own in (*absurd, {})], tmp_path)
    assert all("step 1, iteration" in trial.error for trial in lost)
    assert sound.error is None
    assert len(sound.records) == 3


def first_loops(config, trials=1):
    """The loop of step 0, and one of step 1 on its first weights."""
    config, compute, task = effective(config), Compute.choose(config.precision, "cpu"), load_task(config)
    samplers = [ClipSampler(task, step, config) for step in task.steps]
    base = step_loop([(config, starting_weights(config.model, 0))], samplers[0], task.steps[0], compute)
    weights = {name: tensor.detach().clone() for name, tensor in base.trainees[0].weights.items()}
    frozen = Network.frozen(config, weights, compute)
    return base, step_loop([(config, weights)] * trials, samplers[1], task.steps[1], compute, frozen), weights


def test_frozen_weights_stay_bit_identical(tmp_path):
    _, loop, weights = first_loops(micro(), trials=2)
    before = [{name: t.clone() for name, t in own.items()} for own in (weights, loop.learner.network.state_dict())]
    list(loop.run())
    assert identical(before, [weights, loop.learner.network.state_dict()])

    (trial,) = run_pack([micro()], tmp_path)
    models = [load_step(shared_file(tmp_path, key(micro(), "base"), "base"))]
    for step in (1, 2):
        models.append(load_step(bank_file(trial.folder, step), models[-1]))
        old, new = models[-2].weights, models[-1].weights
        assert {name for name in old if not torch.equal(old[name], new[name])} == set(
            banks.under(old, banks.NO_OBJECT_MLP)
        )


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize("index", range(3))
def test_gradients_accumulated_over_parts_equal_the_whole_batch(step, index):
    config = micro(
        EXACT, {"clips": {"batch": 5, "short_sides": [32, 64], "other_objects": "no_object"}, "base.loss.ic": 1}
    )
    loop = first_loops(config, trials=3)[step]
    batch = loop.batches(index)
    draws = draw(config.points, batch, loop.learner.stages, 0, 0, loop.learner.compute)
    gradients = []
    for trials, clips in ((3, 5), (3, 2), (2, 1)):
        loop.portions = Portions(trials, clips, bytes_per_pixel=1)
        losses = loop.gradients(loop.trainees, batch, draws)
        gradients.append([losses, [{name: t.grad for name, t in own.trained.items()} for own in loop.trainees]])
    torch.testing.assert_close(gradients[1:], [gradients[0]] * 2, atol=1e-9, rtol=1e-9)


def test_a_pack_that_runs_out_of_memory_splits_and_goes_on(monkeypatch):
    (_, whole, _), (_, cramped, _) = (first_loops(micro(EXACT, SHORT), trials=4) for _ in range(2))
    losses = cramped.learner.losses

    def in_little_memory(company, features, batch, draws):
        if len(company.trainees) * len(batch.frames) > 2:
            torch.empty(2**60, dtype=torch.uint8)
        return losses(company, features, batch, draws)

    monkeypatch.setattr(cramped.learner, "losses", in_little_memory)
    assert list(whole.run()) == list(cramped.run())
    assert (cramped.portions.trials, cramped.portions.clips) == (2, 1)
    torch.testing.assert_close(
        *([own.result() for own in loop.trainees] for loop in (whole, cramped)), atol=1e-9, rtol=0
    )


def test_the_cache_changes_no_result_and_helps_when_the_pool_exceeds_it(monkeypatch):
    config = micro({"incremental": {"pool": 4, "iterations_per_class": 12}})
    results, passes = [], []
    for batches in (0, 2, 4):
        _, loop, _ = first_loops(config)
        encode, batch = loop.learner.encode, loop.batches(0)
        loop.cache = Cache(batches * 1.3 * (encode(batch).nbytes + batch.nbytes) / 1e9)
        calls = []
        monkeypatch.setattr(
            loop.learner, "encode", lambda own, calls=calls, encode=encode: calls.append(1) or encode(own)
        )
        list(loop.run())
        results.append(loop.trainees[0].result())
        passes.append(len(calls))
    assert passes == [12, 8, 4]
    assert identical(results[1:], [results[0]] * 2)


@pytest.mark.parametrize("system", [{}, {"method": "ft"}, {"method": "combo"}, {"architecture": "visage"}], ids=str)
def test_a_pack_stopped_anywhere_resumes_to_the_same_numbers(system, tmp_path, monkeypatch):
    shared = {**system, "pretrain": {"iterations": 2, "batch": 2, "size": 32}}
    configs = [micro(shared, own) for own in ([{}, SHORT, ABSURD] if "method" not in system else [{}])]
    unbroken = run_pack(configs, tmp_path / "unbroken")
    members = [Member(number, config, tmp_path / str(number)) for number, config in enumerate(configs)]
    saved = []
    save = checkpoints._save
    monkeypatch.setattr(checkpoints, "_save", lambda *arguments: saved.append(1) or save(*arguments))
    for length in sorted([*range(1, 30)] * 3):
        events = Pack(members, tmp_path, "cpu").run()
        seen = list(islice(events, length))
        events.close()
        steps = [event for event in seen if isinstance(event, StepDone)]
        # As the coordinator does, a trial that has been reported as diverged is not resumed.
        members = [member for member in members if not any(member.id in step.diverged for step in steps)]
        if len(steps) == 3:
            break
    assert len(saved) >= 4
    for member in members:
        resumed = outcome(member, steps)
        assert resumed.records == unbroken[member.id].records
        assert identical(resumed.banks, unbroken[member.id].banks)


def test_score_only_twins_train_once_and_a_donor_spares_all_training(learned, tmp_path):
    one, twin = micro(LEARNING), micro(LEARNING, {"inference": {"top_k": 1, "delta_new": 0.1}})
    first, second = run_pack([one, twin], learned, "twins")
    assert identical(first.banks, second.banks)
    assert first.records[-1]["map"] != second.records[-1]["map"]
    member = Member(0, twin, tmp_path, donor=first.folder)
    events = list(Pack([member], learned, "cpu").run())
    assert not any(isinstance(event, Progress) for event in events)
    assert outcome(member, events).records == second.records
