"""The methods that train the whole network, against their formulas and the properties that they promise."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from crisp.compute import Compute
from crisp.data.batch import NO_OBJECT
from crisp.data.clips import ClipSampler
from crisp.layout import shared_file
from crisp.levels import effective, key, keys, task_of
from crisp.methods.combo import IMPORTANCE
from crisp.methods.mib import unbiased
from crisp.model import banks
from crisp.model.adapters import ADAPTERS, adapted, new_adapters
from crisp.settings import PseudoLabels
from crisp.training.draws import draw
from crisp.training.memory import Portions
from crisp.training.setup import step_loop
from crisp.training.step_files import load_step
from crisp.training.teacher import pseudo_labels
from tests.helpers import LEARNING, identical, micro, run_pack
from tests.test_model import noise, seeds

EXACT = Compute(torch.device("cpu"), torch.float64)


@pytest.fixture(scope="module")
def taught(learned):
    """Makes the loop of step 1 on a base with a linear classifier that has really learned."""
    config = micro(LEARNING, {"method": "ft", "incremental.iterations_per_class": 0})
    run_pack([config], learned, "ft")
    weights = EXACT.place(load_step(shared_file(learned, key(config, "base"), "base")).weights)

    def loop_of(method, settings=None, change=dict):
        own = effective(micro(LEARNING, {"method": method, "scenario": "2-2", "clips.batch": 6}, settings or {}))
        task = task_of(own)
        loop = step_loop([(own, change(weights))], ClipSampler(task, task.steps[1], own), task.steps[1], EXACT)
        loop.portions = Portions(1, 6, bytes_per_pixel=1)
        return loop

    return loop_of


def one_pass(loop, shaken=False):
    """The losses of a first iteration, and the pass that they were computed from."""
    learner, seen = loop.learner, []
    rng = torch.Generator().manual_seed(0)
    for tensor in loop.trainees[0].trained.values() if shaken else ():
        tensor.data += 0.02 * torch.randn(tensor.shape, generator=rng)
    extra = type(learner).extra_losses
    learner.extra_losses = lambda done: seen.append(done) or extra(learner, done)
    batch = learner.prepare(loop.batches(0))
    return loop.gradients(loop.trainees, batch, draw(loop.points, batch, learner.stages, 0, 0, EXACT)), seen[0]


def literal_divergences(done):
    """[B, Q] of the last stage, with the two new classes folded into no-object, and the teacher's probabilities."""
    p, q = done.logits[-1, :, 0].softmax(-1), done.batch.notes["teacher"][:, -1, 0].exp()
    folded = torch.stack([p[..., 0], p[..., 1], p[..., 2] + p[..., 3] + p[..., 4]], -1)
    return (q * (q / folded).log()).sum(-1), q


def test_ft_teaches_old_objects_as_no_object(taught):
    loop = taught("ft", {"incremental.lr": 1e-4})
    _, before = one_pass(loop)
    old = (before.logits[-1].argmax(-1) < 2) & (before.labels[-1] == NO_OBJECT)
    loop.trainees[0].update(0)
    _, after = one_pass(loop)
    assert old.any()
    assert (
        after.log_probabilities[-1][old][:, :2].amax(-1).sum() < before.log_probabilities[-1][old][:, :2].amax(-1).sum()
    )


def test_mib_starts_where_its_teacher_is_and_follows_its_formula(taught):
    losses, done = one_pass(taught("mib"))
    torch.testing.assert_close(literal_divergences(done)[0], torch.zeros(6, 6).double())
    assert losses["distillation"].abs() < 1e-12
    assert one_pass(taught("mib", {"incremental.unbiased_start": False}))[0]["distillation"] > 1e-6
    losses, done = one_pass(taught("mib"), shaken=True)
    torch.testing.assert_close(losses["distillation"][0, 0], literal_divergences(done)[0].mean())
    p, labels = done.logits[-1, :, 0].softmax(-1), done.labels[-1, :, 0]
    unmatched, matched = p[labels == NO_OBJECT][:, [0, 1, 4]].sum(-1), p.gather(-1, labels[..., None] % 5)[labels >= 0]
    expected = -(0.1 * unmatched.log().sum() + matched.log().sum()) / (0.1 * len(unmatched) + len(matched))
    torch.testing.assert_close(losses["class"][-1, 0], expected)


@given(seeds)
def test_unbiased_entropy_ignores_how_old_classes_and_no_object_divide_their_share(seed):
    own = noise(seed, 5).log_softmax(-1)
    torch.testing.assert_close(unbiased(own, 2)[2:], unbiased(own[[4, 0, 2, 3, 1]], 2)[2:])
    torch.testing.assert_close(unbiased(own, 0), own)


@given(seeds, st.booleans(), st.sampled_from([0.0, 0.3, 0.5]), st.sampled_from([0.0, 0.5]))
def test_pseudo_labels_equal_a_pixel_by_pixel_reading(seed, strict, overlap, threshold):
    logits, masks, truth = noise(seed, 5, 3), noise(seed + 1, 5, 2, 3, 3), noise(seed + 2, 2, 2, 6, 6) > 1.2
    settings = PseudoLabels(threshold=threshold, overlap=overlap, strict=strict)
    labels, found = pseudo_labels(logits, masks, truth, settings)
    assert torch.cat([truth.any(0, keepdim=True), found]).sum(0).max() <= 1
    scores, tops = logits.softmax(-1).max(-1)
    rows = [row for row in range(5) if tops[row] < 2 and scores[row] > threshold]
    m = F.interpolate(masks, (6, 6), mode="bilinear").sigmoid()
    expected = []
    for row in rows:
        owned = torch.stack([scores[row] * m[row] >= scores[other] * m[other] for other in rows]).all(0) & ~truth.any(0)
        mask = owned & (m[row] >= 0.5)
        if mask.any() and (mask if strict else owned).sum().item() / (m[row] >= 0.5).sum().item() > overlap:
            expected.append((int(tops[row]), mask.tolist()))
    assert list(zip(labels, found.tolist(), strict=True)) == expected


def test_comformer_finds_old_objects_and_follows_its_formula(taught):
    loop = taught("comformer")
    losses, done = one_pass(loop, shaken=True)
    assert {0, 1} <= set(done.batch.index[2].tolist())
    assert set(loop.batches(0).index[2].tolist()) == {2, 3}
    divergences, q = literal_divergences(done)
    beliefs = (1 - q[..., -1]) ** 2
    torch.testing.assert_close(losses["distillation"][0, 0], (beliefs * divergences).sum() / beliefs.sum())


def test_a_teacher_that_sees_nothing_gives_no_labels_and_no_distillation(taught):
    def blind(weights):
        return weights | {banks.LINEAR_CLASSES + ".bias": torch.tensor([0, 0, 500.0]).double()}

    loop = taught("comformer", change=blind)
    losses, done = one_pass(loop, shaken=True)
    assert done.batch.labels == loop.batches(0).labels
    assert losses["distillation"] == 0


def test_comformer_without_its_two_parts_is_ft_and_all_share_one_base(tmp_path):
    off = {"method": "comformer", "incremental": {"loss.distillation": 0, "pseudo_labels.threshold": 1}}
    (bare,), (tuned,) = run_pack([micro(off)], tmp_path, "bare"), run_pack([micro({"method": "ft"})], tmp_path)
    torch.testing.assert_close(bare.banks, tuned.banks, atol=1e-6, rtol=0)
    assert len({key(micro({"method": name}), "base") for name in ("ft", "mib", "comformer", "combo")}) == 1


def test_combo_follows_its_formulas(taught):
    assert one_pass(taught("combo"))[0]["importance"] < 1e-20
    loop = taught("combo")
    losses, done = one_pass(loop, shaken=True)
    p, q = done.logits[-1, :, 0].softmax(-1), done.batch.notes["teacher"][:, -1, 0].exp()
    labels, importance = done.labels[-1, :, 0], loop.learner.importance
    assert len(losses["class"]) == len(losses["distillation"]) == 2
    torch.testing.assert_close(losses["class"][-1, 0], -p.gather(-1, labels[..., None] % 5)[labels >= 0].log().mean())
    torch.testing.assert_close(
        losses["distillation"][-1, 0], (q * (q / p[..., [0, 1, 4]]).log()).sum(-1)[labels < 0].mean()
    )
    drift = done.decoded.states[-1][:, 0] - done.batch.notes["states"][:, -1, 0]
    torch.testing.assert_close(losses["importance"][0, 0], (importance[:, None] * drift**2).mean())
    assert importance.min() >= 0 and importance.std() > 0.1
    assert importance.mean() == pytest.approx(1)


def test_combos_distillation_of_queries_gives_adapters_no_gradient(taught):
    alone = {"incremental.loss": {"class": 0, "bce": 0, "dice": 0, "distillation": 0}}
    for settings, reached in (({}, True), (alone, False)):
        loop = taught("combo", settings)
        loop.trainees[0].trained[banks.LINEAR_CLASSES + ".bias"].data[2] = 50
        one_pass(loop, shaken=True)
        assert any(t.grad.any() for name, t in loop.trainees[0].trained.items() if ADAPTERS in name) == reached


def test_adapters_change_only_queries_that_are_routed_to_them():
    rng = torch.Generator().manual_seed(0)
    weights = {banks.LINEAR_CLASSES + ".weight": torch.eye(5, 8), banks.LINEAR_CLASSES + ".bias": torch.zeros(5)}
    weights |= new_adapters(1, 2, 8, 3, rng) | new_adapters(2, 1, 8, 4, rng)
    states, before = torch.randn(1, 1, 5, 8, generator=rng), torch.eye(5, 8)[None, None]
    assert torch.equal(adapted(banks.Stacked([weights]), states, before), states)
    weights |= {name: torch.randn(t.shape, generator=rng) for name, t in weights.items() if ".up." in name}
    result = adapted(banks.Stacked([weights]), states, before)[0, 0]
    assert [torch.equal(*pair) for pair in zip(result, states[0, 0], strict=True)] == [True, False, False, False, True]
    own, x = banks.under(weights, f"{ADAPTERS}1", "a"), states[0, 0, 2]
    hidden = (own["a.down.weight"][3:] @ x + own["a.down.bias"][3:]).relu()
    torch.testing.assert_close(result[2], x + own["a.up.weight"][:, 3:] @ hidden + own["a.up.bias"][1])


def test_combo_keeps_its_frozen_tensors_and_passes_on_its_importance(tmp_path):
    (trial,) = run_pack([micro({"method": "combo"})], tmp_path)
    for step, changed in enumerate(trial.banks, 1):
        assert {name.removeprefix(ADAPTERS)[0] for name in changed if ADAPTERS in name} == {str(step)}
        assert changed.keys().isdisjoint((banks.start_name(0), banks.BASE_POSITIONS))
        assert changed[IMPORTANCE].min() >= 0
        assert changed[IMPORTANCE].mean() == pytest.approx(1)
    assert not torch.equal(*(changed[IMPORTANCE] for changed in trial.banks))


@pytest.mark.parametrize("architecture", ["mask2former", "minvis"])
@pytest.mark.parametrize("method", ["mib", "comformer", "combo"])
def test_a_teachers_losses_add_up_over_the_parts_of_a_batch(method, architecture, taught):
    gradients = []
    for clips in (6, 2):
        loop = taught(
            method, {"architecture": architecture, "incremental.loss": {"mask_features": 5, "old_queries": 5}}
        )
        loop.portions = replace(loop.portions, clips=clips)
        gradients.append([one_pass(loop, shaken=True)[0], [t.grad for t in loop.trainees[0].trained.values()]])
    torch.testing.assert_close(*gradients, atol=1e-9, rtol=1e-7)


def test_joint_is_ft_with_one_step_of_all_classes_and_all_iterations(tmp_path):
    joint, single = micro({"method": "joint"}), micro({"method": "ft", "scenario": "4", "base.iterations": 3 + 2 * 3})
    (one,), (other,) = run_pack([joint], tmp_path / "a"), run_pack([single], tmp_path / "b")
    assert keys(joint) == keys(single)
    assert one.records == other.records and len(one.records) == 1
    assert identical(*(load_step(next(tmp_path.glob(f"{own}/shared/*/base.safetensors"))).weights for own in "ab"))
