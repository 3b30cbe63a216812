"""Swin, timm, and models that were trained elsewhere."""

import json
import re

import pytest
import torch
from torchvision.models.swin_transformer import SwinTransformer

from crisp.compute import Compute
from crisp.errors import InputError
from crisp.layout import shared_file
from crisp.levels import key, model_facts
from crisp.model.banks import HEAD, under
from crisp.model.network import Network
from crisp.model.swin import Swin
from crisp.model.weights import starting_weights
from crisp.settings import Backbone
from crisp.training.step_files import load_step
from sweeper import api
from sweeper.results.models import model_of
from sweeper.spec.reading import read_spec
from tests.helpers import identical, micro, run_pack, spec_file, succeeds, write_videos
from tests.test_model import noise, write_pickle

CPU = Compute(torch.device("cpu"))
SWIN = {"kind": "swin", "stem_channels": 32, "blocks": [2, 2, 2, 2], "window": 3}


@pytest.mark.parametrize("window", [2, 3])
def test_swin_equals_torchvisions(window):
    theirs = SwinTransformer([4, 4], 32, [2] * 4, [1, 2, 4, 8], [window] * 2, stochastic_depth_prob=0).double().eval()
    ours, renamed = Swin(Backbone(**SWIN | {"window": window})).double(), {}
    for number, (name, tensor) in enumerate(theirs.features.named_parameters()):
        tensor.data += 0.1 * noise(number, *tensor.shape)
        part, rest = name.split(".", 1)
        if part == "0":
            name = "patch_embed." + rest.replace("0.", "proj.").replace("2.", "norm.")
        else:
            name = f"layers.{(int(part) - 1) // 2}.{'blocks' if int(part) % 2 else 'downsample'}.{rest}"
        renamed[name.replace("mlp.0", "mlp.fc1").replace("mlp.3", "mlp.fc2")] = tensor
    assert all(re.fullmatch(r"norm\d\.\w+", name) for name in ours.load_state_dict(renamed, strict=False).missing_keys)
    frames = noise(0, 2, 3, 140, 172)
    expected = [torch.layer_norm(x := theirs.features[: 2 * n + 2](frames), x.shape[-1:]) for n in range(4)]
    torch.testing.assert_close([own.permute(0, 2, 3, 1) for own in ours(frames)], expected)


@pytest.mark.golden
@pytest.mark.parametrize("layout", ["swin_l_coco_image", "swin_l_ytvis2019_video"])
def test_swin_l_loads_the_official_layouts(layout, shared, tmp_path):
    shapes = json.loads((shared / "golden" / "model" / "keys.json").read_text())[layout]
    spec = read_spec("swin-l", [f"model.weights={write_pickle(tmp_path / 'model.pkl', shapes)}"])
    loaded, position = starting_weights(spec.model, 0), {name: index for index, name in enumerate(shapes)}
    assert set(loaded) == {name for name in shapes if not re.search("class_embed|criterion|position_index", name)}
    assert all(tensor.flatten()[0] == position[name] for name, tensor in loaded.items())
    (tmp_path / "model.pkl").unlink()


def test_a_timm_backbone_has_its_published_weights():
    import timm

    config = micro({"model": {"backbone": {"kind": "timm", "name": "resnet18.a1_in1k"}, "pixel_std": [1, 1, 1]}})
    network, frames = (
        Network.frozen(config, starting_weights(config.model, 0), CPU),
        noise(0, 1, 3, 64, 96).sigmoid().float(),
    )
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(theirs.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    ours = network._maps(255 * frames - torch.tensor(config.model.pixel_mean)[:, None, None])
    torch.testing.assert_close(ours[-1], theirs.forward_features((frames - mean) / std), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "backbone",
    [
        SWIN,
        {"kind": "timm", "name": "test_resnet"},
        {"kind": "timm", "name": "test_vit", "options": {"dynamic_img_size": True}},
        {
            "kind": "timm",
            "name": "swin_tiny_patch4_window7_224",
            "options": {"strict_img_size": False, "depths": [2] * 4},
        },
    ],
    ids=str,
)
def test_it_trains_with_its_statistics_frozen_and_exports(backbone, tmp_path):
    settings = {"model.backbone": backbone | {"weights": None}, "scenario": "3-1", "data.generate.videos": 12}
    succeeds("train", spec_file(tmp_path / "spec.yaml", settings), "--out", tmp_path / "out")
    _, data = write_videos(tmp_path, videos=1)
    assert len(api.export(tmp_path / "out", tmp_path / "model").predict(data["train"], data["frames"])) == 10
    base = load_step(next(tmp_path.glob("out/shared/*/base.safetensors"))).weights
    start = under(starting_weights(micro(settings).model, 0), "backbone")
    assert all(torch.equal(base[name], start[name]) for name in start if re.search("running_|num_batches", name))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"backbone": {"kind": "timm", "name": "resnet19"}}, "Did you mean resnet"),
        ({"backbone": {"kind": "timm"}}, "needs a name"),
        ({"backbone": {"kind": "timm", "name": "vit_tiny_patch16_224", "weights": None}}, "dynamic_img_size"),
        ({"backbone": {"kind": "timm", "name": "resnet18"}, "weights": "coco"}, "no COCO weights"),
        (
            {"backbone": {"kind": "timm", "name": "test_resnet", "weights": None, "options.checkpoint_path": "x"}},
            "cannot hold",
        ),
    ],
    ids=str,
)
def test_a_backbone_that_cannot_work_is_refused_by_plan(model, expected, tmp_path, refused):
    assert expected in refused("plan", spec_file(tmp_path / "spec.yaml", {"model": model}))


def as_the_authors_save(weights, path):
    extra = {"criterion.empty_weight": torch.ones(5), HEAD + "sem_prompter.clip.ln_final.weight": torch.ones(3)}
    torch.save({"model": weights | extra, "iteration": 1499}, path)
    return path


def test_the_authors_checkpoint_serves_as_the_base_and_exports(tmp_path, refused):
    (ours,) = run_pack([micro()], tmp_path)
    models = [model_of(tmp_path, ours.folder, model_facts(micro()), steps) for steps in (1, 2)]
    base, later = (as_the_authors_save(own.weights, tmp_path / f"{n}.pth") for n, own in enumerate(models))
    config = micro({"base.checkpoint": base, "model.weights": "coco"})
    (theirs,) = run_pack([config], tmp_path / "again")
    assert theirs.records == ours.records
    assert identical(theirs.banks, ours.banks)
    assert shared_file(tmp_path / "again", key(config, "base"), "base").exists()
    assert key(config, "base") == key(micro({"base": {"checkpoint": base, "lr": 1}}), "base") != key(micro(), "base")
    assert "do not fit" in refused("plan", spec_file(tmp_path / "spec.yaml", {"base.checkpoint": later}))
    with pytest.raises(InputError, match="do not fit"):
        run_pack([micro({"base.checkpoint": base, "scenario": "3-1"})], tmp_path)

    names = {"data": {"generate": None, "categories": list("abcd")}}
    succeeds("export", later, "--spec", spec_file(tmp_path / "spec.yaml", names), "--to", tmp_path / "model")
    exported = api.Model(tmp_path / "model")._predictor.model
    assert exported.class_ids == {"a": 1, "b": 2, "c": 3}
    assert identical(exported.weights, {n: t for n, t in models[1].weights.items() if "sem_prompter" not in n})
    assert "--spec" in refused("export", later, "--to", tmp_path / "other")
