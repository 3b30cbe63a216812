"""The reference implementations' arrays, through the code that trains and validates packs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.data.scenarios import Step
from crisp.data.sizes import padded_size
from crisp.evaluation.inference import Follower, windows
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.upsampling import Geometry, full_logits
from crisp.methods import METHODS
from crisp.model import banks
from crisp.model.banks import QuerySets, Stacked
from crisp.model.network import Network
from crisp.model.positions import clip_code, image_code
from crisp.model.query_init import _aligned, new_queries, principal_components
from crisp.model.text import prompt_encoder
from crisp.model.weights import read_checkpoint
from crisp.sections import changed
from crisp.settings import Config, Inference, Model, QueryInit, TextEncoder
from crisp.training import learner as learner_module
from crisp.training import losses
from crisp.training.draws import Draws
from crisp.training.loop import Loop
from crisp.training.memory import Portions
from crisp.training.trainee import Trainee

pytestmark = pytest.mark.golden
CPU = Compute(torch.device("cpu"))


def close(mine, theirs):
    torch.testing.assert_close(mine.detach().to(theirs.dtype), theirs, atol=1e-4, rtol=1e-4)


def close_gradient(mine, theirs):
    assert mine.shape == theirs.shape
    assert (mine - theirs).abs().max() <= 1e-3 * theirs.abs().max()


def arrays(path):
    with np.load(path) as file:
        return {name: file[name] if file[name].dtype.kind == "U" else torch.from_numpy(file[name]) for name in file}


@pytest.fixture(scope="module")
def gold(shared):
    folder = shared / "golden" / "model"
    sizes = json.loads((folder / "config.json").read_text())
    loss, crisp = sizes["loss"], sizes["crisp"]
    weights = {"class": loss["class_weight"], "bce": loss["bce_weight"], "dice": loss["dice_weight"]}
    weights["no_object"] = loss["no_object_weight"]
    config = changed(
        Config(),
        {
            "model": {"weights": None} | {name: value for name, value in sizes.items() if name in Model.model_fields},
            "text_encoder": None,
            "points": {"count": loss["points"], "oversample": loss["oversample"], "importance": loss["importance"]},
            "base.loss": weights,
            "incremental.loss": weights | {"isc": crisp["isc_weight"], "ic": crisp["ic_weight"]},
            "incremental.isc_similarity": "dot",
            "incremental.queries": crisp["bank_queries"][-1],
        },
    )
    plain = read_checkpoint(folder / "weights.pkl")
    trunk = {name: tensor for name, tensor in plain.items() if name not in banks.under(plain, banks.LINEAR_CLASSES)}
    counts = crisp["bank_classes"]
    return SimpleNamespace(
        folder=folder,
        sizes=sizes,
        config=config,
        plain=plain,
        banked=trunk | read_checkpoint(folder / "crisp_weights.pkl"),
        case=arrays(folder / "case.npz"),
        crisp=arrays(folder / "crisp_case.npz"),
        steps=[Step(i, ("class",) * count, sum(counts[:i])) for i, count in enumerate(counts)],
    )


def encode(gold, network):
    frames = gold.case["infer.frames"].permute(0, 2, 3, 1)
    scaled = tuple(frames.shape[1:3])
    padded = padded_size([scaled], gold.config.model.size_divisor)
    return network.encode([frames], padded, CPU), Geometry(
        scaled, padded, tuple(gold.case["infer.output_size"].tolist())
    )


def record_calls(module, seen, name):
    module.register_forward_hook(lambda _, inputs, output: seen.setdefault(name, []).append((inputs, output)))


@pytest.mark.parametrize("fast", [True, False], ids=["frozen", "trainable"])
def test_encoder(gold, fast):
    if fast:
        network = Network.frozen(gold.config, gold.plain, CPU)
    else:
        network = Network.holding(gold.config, {n: torch.nn.Parameter(t) for n, t in gold.plain.items()})
    seen = {}
    for name, module in network.backbone.named_children():
        record_calls(module, seen, name)
    record_calls(network.sem_seg_head.pixel_decoder.transformer.encoder.layers[0].self_attn, seen, "attention")
    with torch.set_grad_enabled(not fast):
        features, _ = encode(gold, network)
    for name in ("stem", "res2", "res3", "res4", "res5"):
        close(torch.cat([output for _, output in seen[name]]), gold.case[f"infer.{name}"])
    inputs, output = seen["attention"][0]
    close(inputs[0][:1], gold.case["infer.encoder_tokens"])
    close(output[:1], gold.case["infer.deform_attn0"])
    for index, level in enumerate(features.levels):
        close(level[0].permute(0, 3, 1, 2), gold.case[f"infer.level{index}"])
    close(features.masks[0].permute(0, 3, 1, 2), gold.case["infer.mask_features"])


def test_position_codes(gold):
    flat, deep = gold.case["infer.pos2d_level1"], gold.case["infer.pos3d_level0"]
    like = torch.zeros(len(flat))
    close(image_code(*flat.shape[1:], like).permute(2, 0, 1), flat)
    close(clip_code(len(deep), *deep.shape[2:], like).permute(0, 3, 1, 2), deep)


def other_trial(weights, trained):
    """The same model with other values for `trained`, as company that must change nothing."""
    rng = torch.Generator().manual_seed(0)
    return weights | {name: weights[name] + 0.1 * torch.randn(weights[name].shape, generator=rng) for name in trained}


@pytest.mark.parametrize("banked", [False, True], ids=["mask2former", "crisp"])
@torch.no_grad()
def test_inference(gold, banked):
    weights, case = (gold.banked, gold.crisp) if banked else (gold.plain, gold.case)
    network = Network.frozen(gold.config, weights, CPU)
    features, geometry = encode(gold, network)
    heads = Stacked([other_trial(weights, set(weights) - set(network.state_dict())), weights])
    sets = [QuerySets(heads, bank) for bank in banks.banks_in(weights)]
    decoded = [network.decoder(features, own) for own in sets]
    states, embeddings = (
        torch.cat([torch.stack(getattr(own, name))[:, 0, 1] for own in decoded], 1) for name in ("states", "embeddings")
    )
    close(states, case["infer.query_states"])
    close(torch.einsum("sqm,thwm->sqthw", embeddings, features.masks[0]), case["infer.mask_logits"])
    raw = [heads.class_logits(torch.stack(own.normed))[:, 0, 1] for own in decoded]

    def settings(name):
        base, *later = gold.sizes["crisp"][name]
        return Inference(delta_base=base, delta_new=later)

    close(final_logits(raw, gold.steps, settings("deltas")), case["infer.class_logits"])
    if banked:
        close(torch.cat(raw, 1), case["infer.class_logits_raw"])
        close(final_logits(raw, gold.steps, settings("deltas_alt"))[-1], case["infer.class_logits_alt"])

    (whole,) = windows(features.masks.shape[1], Inference().window)
    seen = [Follower(network, own, CPU).advance(features, whole) for own in sets]
    final = [(own["states"][0], own["embeddings"][0]) for own in seen]
    logits = final_logits([heads.class_logits(normed)[1] for normed, _ in final], gold.steps, settings("deltas"))
    scores, labels, queries = rank(logits, gold.sizes["top_k"])
    close(scores, case["infer.scores"])
    assert labels.tolist() == case["infer.labels"].tolist()
    assert queries.tolist() == case["infer.queries"].tolist()
    chosen = torch.cat([own[1] for _, own in final])[queries]
    masks = torch.zeros_like(case["infer.masks"])
    for frame, plane in enumerate(features.masks[0]):
        for rows, some in full_logits(chosen, plane, geometry):
            masks[rows, frame] = some > 0
    assert (masks == case["infer.masks"]).float().mean() >= 0.999


def golden_batch(gold, case):
    base = gold.case
    frames = [
        clip[:, :, :h, :w].permute(0, 2, 3, 1)
        for clip, (h, w) in zip(base["train.frames"], base["train.sizes"], strict=True)
    ]
    labels = [case["train.gt_labels"][base["train.gt_clip"] == clip].tolist() for clip in range(len(frames))]
    batch = Batch(frames, labels, base["train.gt_masks"])
    # The stored rows follow the matched queries; ours follow the objects.
    rows = case["train.match_pairs"][..., 2].argsort(1)
    points = torch.cat([case["train.candidate_points"], case["train.random_points"]], 2)
    points = points.unflatten(1, batch.masks.shape[:2]).take_along_dim(rows[:, :, None, None, None], 1)
    uncertain = gold.config.points.count - case["train.random_points"].shape[2]
    return batch, Draws(case["train.match_points"], points, case["train.candidate_points"].shape[2], uncertain), rows


def spy(monkeypatch, module, name, seen):
    original = getattr(module, name)

    def watched(*arguments):
        seen[name] = original(*arguments)
        return seen[name]

    monkeypatch.setattr(module, name, watched)


def train_once(gold, case, learner, trainees, row, clips, monkeypatch):
    """One iteration's forward and backward pass, with every array of the trial in `row` checked."""
    batch, draws, rows = golden_batch(gold, case)
    seen = {}
    spy(monkeypatch, learner_module, "matching_costs", seen)
    spy(monkeypatch, learner_module, "assign", seen)
    spy(monkeypatch, losses, "choose_points", seen)
    record_calls(learner.network.decoder, seen, "decoder")
    portions = Portions(len(trainees), clips or len(batch.frames), bytes_per_pixel=1)
    result = Loop(learner, trainees, None, gold.config.points, 0, portions).gradients(trainees, batch, draws)
    assert learner.stages == case["train.supervised_stages"].tolist()
    for name in ("class", "bce", "dice", "total"):
        close(result[name][..., row], case[f"train.loss_{name}"])
    if clips:
        return result, None
    close(seen["matching_costs"][:, :, row].mT, case["train.match_cost"])
    assert torch.equal(seen["assign"][..., row], case["train.match_pairs"][..., 1].gather(1, rows))
    chosen = draws.points.take_along_dim(seen["choose_points"][:, :, :, row, :, None], 3)
    theirs = case["train.loss_points"].view(chosen.shape).take_along_dim(rows[:, :, None, None, None], 1)
    close(chosen.sort(3).values, theirs.sort(3).values)
    (((features, sets, _), decoded),) = seen["decoder"]
    close(sets.heads.class_logits(torch.stack(decoded.normed))[:, :, row], case["train.class_logits"])
    masks = torch.einsum("sbqm,bthwm->sbqthw", torch.stack(decoded.embeddings)[:, :, row], features.masks)
    close(masks, case["train.mask_logits"])
    return result, seen["decoder"][0]


def golden_gradients(case):
    return {name.removeprefix("grad."): tensor for name, tensor in case.items() if name.startswith("grad.")}


@pytest.mark.parametrize("clips", [None, 1], ids=["whole batch", "accumulated"])
def test_training_the_whole_network(gold, clips, monkeypatch):
    trainee = Trainee(gold.config, gold.steps[0], {}, gold.plain, CPU, Network.skeleton(gold.config.model).constants)
    network = Network.holding(gold.config, trainee.weights)
    learner = METHODS["ft"].learner(gold.config, gold.steps[0], network, False, gold.plain, None, CPU)
    train_once(gold, gold.case, learner, [trainee], 0, clips, monkeypatch)
    assert golden_gradients(gold.case)
    for name, gradient in golden_gradients(gold.case).items():
        close_gradient(trainee.trained[name].grad, gradient)


@pytest.mark.parametrize("clips", [None, 1], ids=["whole batch", "accumulated"])
@pytest.mark.parametrize("row", [0, 2], ids=["alone", "in a pack"])
def test_training_a_bank(gold, row, clips, monkeypatch):
    case, step, method = gold.crisp, gold.steps[-1], METHODS["crisp"]
    context = banks.context_name(step.index)
    weights = gold.banked | {context: case["train.prompts"]}
    trained = set(method.grow(gold.banked, gold.config, step, torch.Generator(), CPU))
    gradients = golden_gradients(case)
    gradients[context] = gradients.pop("prompts")
    assert trained == set(gradients)
    cosine = changed(gold.config, {"incremental": {"isc_similarity": "cosine", "prompt_entry": "after", "loss.bce": 1}})
    unlike = changed(gold.config, {"incremental": {"prompt_match": "layer", "ic_target": "identity"}})
    trials = [(other_trial(weights, trained), unlike), (weights, cosine), (weights, gold.config)][2 - row :]
    trainees = [Trainee(config, step, own, {name: own[name] for name in trained}, CPU, ()) for own, config in trials]
    learner = method.learner(gold.config, step, Network.frozen(gold.config, weights, CPU), True, weights, None, CPU)
    result, call = train_once(gold, case, learner, trainees, row, clips, monkeypatch)
    close(result["isc"][0, row], case["train.loss_isc"])
    close(result["ic"][:, row], case["train.loss_ic"])
    if row:
        close(result["isc"][0, 1], case["train.loss_isc_cosine"])
    if call:
        (_, _, inject), decoded = call
        close(torch.stack(decoded.states)[:, :, row], case["train.query_states"])
        injected = inject(decoded.states[0])[0][..., row, :, :]
        assert (injected == case["train.prompts"][case["train.prompt_assignment"]]).all()
    for name, gradient in gradients.items():
        close_gradient(trainees[row].trained[name].grad, gradient)


def test_a_new_bank_starts_as_in_eclipse(gold):
    config = changed(gold.config, {"incremental.init.method": "mean"})
    grown = METHODS["crisp"].grow(gold.banked, config, gold.steps[-1], torch.Generator(), CPU)
    expected = {name.removeprefix("init."): tensor for name, tensor in gold.crisp.items() if name.startswith("init.")}
    assert expected
    for name, tensor in expected.items():
        close(grown[name], tensor)


@pytest.mark.parametrize("name", ["tiny", "wide"])
def test_pca(gold, name):
    case = {key.removeprefix(f"{name}."): value for key, value in arrays(gold.folder / "pca.npz").items()}
    old, arbitrary = case["input"], len(case["input"]) - 1
    components, singular = principal_components(old)
    close(singular, case["singular_values"])
    close(components[:-1], case["components"][:-1])
    close(new_queries([old], len(case["first.indices"]), QueryInit()), case["first.output"])
    outputs = [(mode, f"{mode}.output", 1) for mode in ("max", "min", "mean", "random")] + [("max", "installed", -1)]
    for mode, output, sign in outputs:
        indices = case[f"{mode}.indices"]
        mine = _aligned(components[indices], singular[indices], old.double(), QueryInit(sign=sign))
        close(mine[indices != arbitrary], case[output][indices != arbitrary])


def test_prompts_from_real_clip(gold):
    case = arrays(gold.folder / "text_prompts.npz")
    encoder = prompt_encoder(TextEncoder(), CPU)
    tokens = encoder.tokenise(case["names"].tolist())
    assert torch.equal(tokens, case["token_ids"])
    context = torch.stack([case["context"].flip(0), case["context"]])
    close(encoder(tokens, context, case["prompts"].shape[1])[1], case["prompts"])
