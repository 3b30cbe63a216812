"""Fast paths beside their plain twins, weight files, query initialisation and matching."""

import json
import pickle
from collections import OrderedDict
from itertools import permutations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from crisp.compute import Compute
from crisp.data.batch import Batch
from crisp.data.scenarios import Step
from crisp.errors import InputError
from crisp.evaluation.upsampling import Geometry, full_logits
from crisp.methods import METHODS
from crisp.model import banks, weights
from crisp.model.attention import Attention, attend_by_head
from crisp.model.deformable import mix_by_lookup, mix_by_sampling
from crisp.model.query_init import new_queries
from crisp.model.text import prompt_encoder
from crisp.model.weights import locate_weights, read_checkpoint, starting_weights
from crisp.sections import changed
from crisp.settings import Config, Model, QueryInit, TextEncoder
from crisp.training.draws import Draws
from crisp.training.losses import choose_points
from crisp.training.matcher import UNMATCHED, assign
from crisp.training.sampling import sample, sample_features
from tests.helpers import micro

CPU = Compute(torch.device("cpu"))
seeds, sides = st.integers(0, 2**16), st.integers(1, 9)


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@given(seeds, st.tuples(*[st.tuples(sides, sides)] * 3), st.sampled_from([0.5, 20]))
def test_deformable_lookup_equals_sampling(seed, shapes, reach):
    tokens = sum(height * width for height, width in shapes)
    inputs = (
        noise(seed, 2, tokens, 3, 4),
        reach * noise(seed + 1, 2, tokens, 3, 3, 2, 2),
        noise(seed + 2, 2, tokens, 3, 6),
    )
    torch.testing.assert_close(mix_by_lookup(*inputs, shapes), mix_by_sampling(*inputs, shapes))


@given(seeds, sides, sides)
def test_sampling_features_equals_grid_sample(seed, height, width):
    maps, points = noise(seed, 2, 3, height, width, 5), noise(seed + 1, 4, 2, 11, 2).mul(3).sigmoid()
    expected = [
        [
            sample(own.permute(0, 3, 1, 2), p.expand(3, -1, -1)).mT.flatten(0, 1)
            for own, p in zip(maps, stage, strict=True)
        ]
        for stage in points
    ]
    torch.testing.assert_close(sample_features(maps, points), torch.stack(list(map(torch.stack, expected))))


@given(seeds, st.tuples(st.integers(1, 32), st.integers(1, 64)), st.tuples(st.integers(1, 90), st.integers(1, 90)))
def test_upsampling_equals_resize_crop_resize(seed, scaled, original):
    logits = noise(seed, 3, 8, 16)
    logits[1] = -logits[1].abs()
    padded = F.interpolate(logits[None], (32, 64), mode="bilinear")
    expected = F.interpolate(padded[..., : scaled[0], : scaled[1]], original, mode="bilinear")[0]
    ((rows, resized),) = full_logits(torch.eye(3), logits.permute(1, 2, 0), Geometry(scaled, (32, 64), original))
    assert rows.tolist() == [0, 2]
    torch.testing.assert_close(resized, expected[rows])


def test_attention_by_head_equals_fused_attention_and_torchs_module():
    q, k, v = noise(0, 2, 4, 300, 8).requires_grad_(), noise(1, 2, 4, 2500, 8), noise(2, 2, 4, 2500, 8)
    bias = torch.zeros(2, 300, 2500).double().masked_fill(noise(3, 2, 300, 2500) > 0, -torch.inf)
    outputs = [attend_by_head(q, k, v, bias), F.scaled_dot_product_attention(q, k, v, bias[:, None])]
    torch.testing.assert_close(*([out, torch.autograd.grad(out.square().sum(), q)[0]] for out in outputs))
    ours, theirs = (
        Attention(8, 2).double().requires_grad_(False),
        torch.nn.MultiheadAttention(8, 2, batch_first=True).double(),
    )
    theirs.load_state_dict(ours.state_dict())
    inputs = q[:, 0], k[:, 0], v[:, 0]
    torch.testing.assert_close(ours(*inputs, bias), theirs(*inputs, attn_mask=bias.repeat_interleave(2, 0))[0])


def test_a_prompt_after_the_projection_is_added_to_the_values():
    attention, x, prompt = Attention(8, 2).double(), noise(0, 1, 5, 8), noise(1, 1, 5, 8)
    before = torch.linalg.solve(attention.in_proj_weight[16:], prompt.mT).mT
    torch.testing.assert_close(attention(x, x, x, extra=prompt), attention(x, x, x + before))


def test_truncated_clip_equals_open_clips_own_pass():
    import open_clip

    model = open_clip.create_model("ViT-B-32-quickgelu", "openai").eval()
    encoder = prompt_encoder(TextEncoder(), CPU)
    tokens = encoder.tokenise(["owl", "giant panda with a very long name"])
    with torch.no_grad():
        ours = encoder(tokens, model.token_embedding(tokens[None, :, 1]), 512)[0]
        torch.testing.assert_close(ours, model.encode_text(tokens), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("further", [0, 64])
def test_prompts_and_their_gradients_are_those_of_each_text_alone(further):
    encoder = prompt_encoder(TextEncoder(), CPU)
    tokens = encoder.tokenise(["giant panda with a very long name", "owl", "earless seal", *["cat"] * further])
    context, weights = noise(0, 2, len(tokens), 512).float().requires_grad_(), noise(1, 3, 256).float()
    together = encoder(tokens, torch.stack([context[0] * torch.nan, context[1]]), 256)[1, :3]
    alone = torch.cat([encoder(tokens[k, None], context[1:, k, None], 256)[0] for k in range(3)])
    torch.testing.assert_close(
        *([own, torch.autograd.grad((own * weights).sum(), context)[0][1]] for own in (together, alone)),
        atol=1e-4,
        rtol=1e-4,
    )


@given(seeds, st.integers(1, 40), st.floats(0, 1), st.integers(0, 5))
def test_the_chosen_points_are_the_most_uncertain_candidates_and_all_random_ones(seed, candidates, share, random):
    logits, uncertain = noise(seed, 3, candidates + random), round(share * candidates)
    for own, chosen in zip(logits, choose_points(logits, Draws(None, None, candidates, uncertain)), strict=True):
        nearest = sorted(range(candidates), key=lambda point, own=own: abs(own[point]))[:uncertain]
        assert sorted(chosen.tolist()) == [*sorted(nearest), *range(candidates, candidates + random)]


def one_clip(objects):
    return Batch([torch.zeros(1, 1, 1, 3)], [[0] * objects], torch.zeros(objects, 1, 1, 1))


@given(seeds, st.integers(1, 5), st.integers(1, 5))
def test_matching_equals_brute_force(seed, objects, queries):
    costs = noise(seed, objects, queries)
    match = assign(costs[None, :, None], one_clip(objects))[0, :, 0].tolist()
    options = set(permutations([*range(queries), *[UNMATCHED] * (objects - queries)], objects))
    assert tuple(match) == min(options, key=lambda own: sum(costs[n, q] for n, q in enumerate(own) if q != UNMATCHED))


@given(seeds)
def test_ties_go_to_the_lowest_query_not_to_rounding(seed):
    costs = noise(seed, 3, 1) + 1e-6 * noise(seed + 1, 3, 10)
    costs[:, 0] += 1
    assert assign(costs[None, :, None], one_clip(3))[0, :, 0].tolist() == [1, 2, 3]


def test_alignments():
    old = noise(0, 12, 32) + 2
    centred, length = old - old.mean(0), old.norm(dim=1).mean()
    variances, directions = np.linalg.eigh((centred.T @ centred).numpy())
    top, singular = torch.from_numpy(directions[:, ::-1].T.copy()), torch.from_numpy(variances[::-1][:4] ** 0.5)

    def start(**init):
        return new_queries([old[:8], old[8:]], 4, QueryInit(**init))

    unit = start(align="none")
    torch.testing.assert_close((unit * top[:4]).sum(1).abs(), torch.ones(4).double())
    torch.testing.assert_close(
        (start(align="none", select="bottom") * top[[10, 9, 8, 7]]).sum(1).abs(), torch.ones(4).double()
    )
    torch.testing.assert_close(start(scale=2, sign=-1), -2 * length * unit)
    torch.testing.assert_close(start(align="spectrum"), unit * (length * singular / singular.mean())[:, None])
    torch.testing.assert_close(start(align="mean_shift"), old.mean(0) + unit * (centred.square().sum() / 12).sqrt())
    torch.testing.assert_close(start(method="mean"), old[:8].mean(0).expand(4, -1))
    assert not torch.equal(start(select="random"), start(select="random", seed=1))
    assert (start(select="random", align="none") @ top[11:].T).abs().max() < 1e-9


def test_more_queries_than_components_are_filled_up_orthogonally():
    queries = new_queries([noise(0, 3, 16), noise(0, 3, 16)], 10, QueryInit(align="none"))
    torch.testing.assert_close(queries @ queries.T, torch.eye(10).double())


def test_growing_the_classifier_leaves_old_logits_as_they_were():
    config, grow, rng = micro({"method": "ft"}), METHODS["ft"].grow, torch.Generator().manual_seed(0)
    old = grow({}, config, Step(0, ("a", "b")), rng, CPU)
    new = grow(old, config, Step(1, ("c",), 2), rng, CPU)
    x = noise(0, 1, 5, 32).float()
    torch.testing.assert_close(
        banks.Stacked([new]).class_logits(x)[..., [0, 1, 3]], banks.Stacked([old]).class_logits(x)
    )


@pytest.fixture(scope="module")
def layouts(shared):
    return json.loads((shared / "golden" / "model" / "keys.json").read_text())


def write_pickle(path, shapes):
    model = OrderedDict((name, np.full(shape, index, np.float16)) for index, (name, shape) in enumerate(shapes.items()))
    model._metadata = OrderedDict()
    path.write_bytes(pickle.dumps({"model": model, "__author__": "test"}))
    return path


@pytest.mark.golden
@pytest.mark.parametrize(
    "layout", ["r50_coco_image", "r50_coco_image_legacy", "r50_ytvis2019_video", "crisp_r50_step0", "crisp_r50_step2"]
)
def test_official_layouts_load(layout, layouts, tmp_path):
    loaded = starting_weights(Model(weights=write_pickle(tmp_path / "model.pkl", layouts[layout])), 0)
    position = {name.replace("static_query", "query_feat"): index for index, name in enumerate(layouts[layout])}
    assert set(loaded) == {
        name for name in layouts["r50_coco_image"] if "class_embed" not in name and "criterion" not in name
    }
    assert all(tensor.flatten()[0] == position[name] for name, tensor in loaded.items())


@pytest.mark.golden
def test_our_banks_have_the_authors_layout(layouts):
    config = changed(Config(), {"model.weights": None})
    model = starting_weights(config.model, 0)
    for step in (Step(0, ("a",) * 20), Step(1, ("a",) * 4, 20), Step(2, ("a",) * 4, 24)):
        grown = METHODS["crisp"].grow(model, config, step, torch.Generator(), CPU)
        model |= grown
    assert {n: list(t.shape) for n, t in model.items()} | {"criterion.empty_weight": [29]} == layouts["crisp_r50_step2"]
    assert sorted(grown) == sorted(layouts["crisp_r50_step2_trainable"])
    assert sum(tensor.nbytes for tensor in grown.values()) < 3e6


@pytest.mark.parametrize("sizes", [{"width": 64}, {"decoder_layers": 1}, {"decoder_layers": 3}, {"queries": 7}])
def test_weights_that_do_not_fit_are_an_error(sizes, tmp_path):
    torch.save({"model": starting_weights(micro().model, 0)}, tmp_path / "model.pth")
    assert starting_weights(micro({"model.weights": tmp_path / "model.pth"}).model, 0)
    with pytest.raises(InputError, match="do not fit"):
        starting_weights(micro({"model": sizes | {"weights": tmp_path / "model.pth"}}).model, 0)


@pytest.mark.parametrize("name", ["model.pkl", "model.pth"])
def test_loading_weights_never_runs_code(name, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / name).write_bytes(pickle.dumps({"model": Payload()}, protocol=2))
    with pytest.raises(InputError, match="Cannot read the weights"):
        read_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_coco_weights_are_fetched_once_and_a_failure_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    source = tmp_path / "model_final.pkl"
    monkeypatch.setitem(weights.COCO_URLS, "resnet", source.as_uri())
    with pytest.raises(InputError, match=r"give its path as model\.weights"):
        locate_weights(Model())
    source.write_bytes(b"weights")
    assert locate_weights(Model()).read_bytes() == b"weights"
    source.unlink()
    assert locate_weights(Model()).read_bytes() == b"weights"
