"""Every setting changes what its level says, and nothing before it."""

import json

import pytest
import torch
from safetensors.torch import save_file

from crisp.data.task import load_task
from crisp.layout import shared_file, table_file
from crisp.levels import LEVEL_OF, key, keys
from crisp.model.weights import starting_weights
from crisp.sections import LEVELS
from crisp.tensors import load_tensors, tensors_digest
from tests.helpers import LEARNING, micro, run_pack, write_videos

START = {
    "scenario": "2-2",
    "pretrain": {"iterations": 3, "batch": 2, "size": 32, "lr": 1e-3},
    "incremental.iterations_per_class": 2,
    "data.generate.videos": 16,
}
SCHEDULE = {
    "lr": 2e-3,
    "backbone_lr_factor": 0.5,
    "weight_decay": 0.5,
    "clip_norm": 1000,
    "decay_at": 0.3,
    "decay_factor": 0.5,
    "loss.class": 1,
    "loss.bce": 1,
    "loss.dice": 1,
    "loss.no_object": 0.5,
}
RECIPE = SCHEDULE | {
    "prompts": False,
    "prompt_match": "layer",
    "prompt_entry": "after",
    "isc_similarity": "dot",
    "loss.isc": 1,
    "loss.ic": 1,
}
OTHER = {
    **{f"pretrain.{name}": value for name, value in SCHEDULE.items()},
    **{f"{section}.{name}": value for section in ("base", "incremental") for name, value in RECIPE.items()},
    "pretrain.iterations": 4,
    "pretrain.batch": 3,
    "pretrain.size": 48,
    "pretrain.seed": 1,
    "precision": "bfloat16",
    "model.backbone.stem_channels": 4,
    "model.backbone.blocks": [1, 2, 1, 1],
    "model.backbone.bottleneck_channels": [4, 8, 8, 8],
    "model.backbone.out_channels": [8, 16, 16, 16],
    "model.width": 64,
    "model.mask_dim": 8,
    "model.heads": 4,
    "model.encoder_layers": 2,
    "model.encoder_ffn": 16,
    "model.encoder_points": 1,
    "model.decoder_layers": 3,
    "model.decoder_ffn": 16,
    "model.queries": 5,
    "model.pixel_mean": [100, 100, 100],
    "model.pixel_std": [50, 50, 50],
    "model.size_divisor": 128,
    "points.count": 32,
    "points.oversample": 2,
    "points.importance": 0.5,
    "data.train_on": "all",
    "data.split.valid": 0.4,
    "data.split.test": 0.4,
    "data.split.seed": 1,
    "data.generate.classes": 5,
    "data.generate.videos": 20,
    "data.generate.frames": 3,
    "data.generate.size": 40,
    "data.generate.seed": 1,
    "scenario": "3-1",
    "class_order": 3,
    "method": "ft",
    "seed": 1,
    "clips.batch": 3,
    "clips.frames": 3,
    "clips.reach": 1,
    "clips.short_sides": [32, 64],
    "clips.max_long_side": 40,
    "clips.flip": False,
    "clips.other_objects": "no_object",
    "clips.test_short_side": 64,
    "base.iterations": 4,
    "incremental.iterations_per_class": 3,
    "incremental.ic_target": "identity",
    "incremental.init.method": "mean",
    "incremental.init.select": "bottom",
    "incremental.init.align": "spectrum",
    "incremental.init.scale": 2,
    "incremental.init.sign": -1,
    "incremental.init.seed": 1,
    "incremental.queries": "per_class",
    "incremental.stages": "all",
    "incremental.pool": 2,
    "incremental.seed": 1,
    "inference.window": 2,
    "architecture": "minvis",
    "appearance_stages": [2, 4],
    **{f"{section}.loss.{name}": 1 for section in ("base", "incremental") for name in ("contrast", "cosine")},
    "model.backbone.kind": "swin",
    "model.backbone.window": 3,
    "model.backbone.name": "test_byobnet",
    "model.backbone.options": {"act_layer": "gelu"},
    "clips.repeats": True,
    "clips.crop.short_sides": [64],
    "clips.crop.least": 16,
    "clips.crop.most": 44,
    **{f"incremental.loss.{name}": 1 for name in ("distillation", "importance", "mask_features", "old_queries")},
    "incremental.pseudo_labels.threshold": 1,
    "incremental.pseudo_labels.overlap": 1000,
    "incremental.pseudo_labels.strict": True,
    "incremental.distilled_stages": "all",
    "incremental.unbiased_start": False,
    "incremental.adapter_rank": 4,
}
VISAGE = {"architecture": "visage"}
TIMM = {"model.backbone": {"kind": "timm", "name": "test_resnet", "weights": None}}
CROP = {"clips": {"batch": 6, "crop": {"short_sides": [48], "least": 30, "most": 36}}}
PSEUDO = {"method": "comformer", "incremental.pseudo_labels.overlap": 0.7}
# What else must be set for a setting to be read.
CONTEXT = {
    "incremental.init.seed": {"incremental.init.select": "random"},
    "incremental.backbone_lr_factor": {"method": "ft"},
    **dict.fromkeys([name for name in OTHER if name.endswith(("contrast", "cosine", "appearance_stages"))], VISAGE),
    "model.backbone.kind": {"model.backbone.stem_channels": 32},
    "model.backbone.window": {"model.backbone": {"kind": "swin", "stem_channels": 32}},
    "model.backbone.name": TIMM,
    "model.backbone.options": TIMM,
    "clips.repeats": {"clips.frames": 4},
    **dict.fromkeys([name for name in OTHER if ".crop." in name], CROP),
    **dict.fromkeys([name for name in OTHER if ".pseudo_labels." in name], PSEUDO),
    "incremental.pseudo_labels.strict": PSEUDO | {"incremental.pseudo_labels.overlap": 1},
    **{
        f"incremental.{name}": {"method": "mib"} for name in ("loss.distillation", "distilled_stages", "unbiased_start")
    },
    **{
        f"incremental.{name}": {"method": "combo", "incremental.pseudo_labels.overlap": 0}
        for name in ("loss.importance", "loss.mask_features", "loss.old_queries", "adapter_rank")
    },
}
SCORE_ONLY = {"inference.top_k": 1, "inference.delta_base": -1, "inference.delta_new": [0.001, 1]}
TRACKER = {"tracker.alpha": 0, "tracker.memory": 1, "tracker.favours": "newest", "tracker.mask_scores": False}
NO_EFFECT = {
    "checkpoint_seconds": 1e-6,
    "cache.pool_gb": 0,
    "cache.validation_gb": 0,
}
WITH_FILES = ["data.train", "data.frames", "data.valid", "data.test", "model.weights", "clips.departed_objects"]
WITH_FILES += ["text_encoder.name", "text_encoder.weights"]
WITH_FILES += ["data.categories", "data.stills", "data.rename", "clips.stills", "clips.rotation"]
WITH_FILES += ["model.backbone.weights", "base.checkpoint", "plugins", "custom"]


def test_every_setting_is_tried():
    assert sorted([*OTHER, *SCORE_ONLY, *NO_EFFECT, *WITH_FILES, *TRACKER]) == sorted(LEVEL_OF)


def products(config, root):
    """What each level makes, trained from nothing so that no key can hide a difference."""
    (trial,) = run_pack([config], root)
    assert trial.error is None
    files = {
        level: shared_file(root, key(config, level), name)
        for level, name in (("pretrain", "pretrained"), ("base", "base"))
    }
    made = {level: tensors_digest(load_tensors(path)[0]) for level, path in files.items()}
    tables = [load_tensors(table_file(trial.folder, step))[0] for step in range(1, len(trial.records))]
    return made | {"later": list(map(tensors_digest, trial.banks + tables)), "records": trial.records}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    made = {}

    def of(config):
        text = config.model_dump_json()
        if text not in made:
            made[text] = products(config, tmp_path_factory.mktemp("levels"))
        return made[text]

    return of


def assert_first_matters_at(level, one, other, reference):
    depth = LEVELS.index(level)
    assert [keys(one)[name] == keys(other)[name] for name in LEVELS[:-1]] == [i < depth for i in range(5)]
    first, second = reference(one), reference(other)
    stage = min(depth, 2) if level != "run" else 4
    names = ["pretrain", "base", "later", "records"]
    assert [first[name] == second[name] for name in names[: stage + 1]] == ([True] * stage + [False])[:4]


@pytest.mark.parametrize("name", OTHER)
def test_a_setting_changes_its_own_level_and_none_before(name, reference):
    context = CONTEXT.get(name, {})
    level = "pack" if "method" in context else LEVEL_OF[name]
    assert_first_matters_at(level, micro(START, context), micro(START, context, {name: OTHER[name]}), reference)


@pytest.mark.parametrize("name", NO_EFFECT)
def test_a_setting_without_effect_changes_no_key_and_no_result(name, reference):
    pooled = {"incremental.pool": 2}
    assert_first_matters_at("run", micro(START, pooled), micro(START, pooled, {name: NO_EFFECT[name]}), reference)


@pytest.mark.parametrize("name", SCORE_ONLY)
def test_a_score_only_setting_changes_metrics_and_no_weights(name, learned):
    one, other = micro(LEARNING), micro(LEARNING, {name: SCORE_ONLY[name]})
    assert key(one, "trial") == key(other, "trial")
    assert key(one, "score") != key(other, "score")
    (first,), (second,) = run_pack([one], learned), run_pack([other], learned, name)
    assert list(map(tensors_digest, first.banks)) == list(map(tensors_digest, second.banks))
    assert first.records != second.records


def test_files_count_by_their_contents(tmp_path, reference):
    document, data = write_videos(tmp_path / "a")
    _, moved = write_videos(tmp_path / "b")
    _, other = write_videos(tmp_path / "c", seed=1)
    (tmp_path / "b" / "train.json").write_text(json.dumps(document, indent=2, sort_keys=True))
    own = micro(START, {"data": data})
    assert_first_matters_at("run", own, micro(START, {"data": moved}), reference)
    assert_first_matters_at("base", own, micro(START, {"data": other}), reference)
    assert_first_matters_at("base", own, micro(START, {"data": data | {"frames": other["frames"]}}), reference)
    frames = {"train": data["frames"], "valid": other["frames"], "test": other["frames"]}
    given = data | {"valid": other["train"], "frames": frames}
    same = data | {"valid": data["train"]}
    assert_first_matters_at("pack", micro(START, {"data": same}), micro(START, {"data": given}), reference)
    tested = micro(START, {"data": given | {"test": other["train"]}})
    assert_first_matters_at("run", micro(START, {"data": given}), tested, reference)
    assert len(load_task(tested).parts["test"].videos) == 30

    configs = []
    for name, seed in (("one", 0), ("copy", 0), ("other", 1)):
        save_file(starting_weights(own.model, seed), tmp_path / f"{name}.safetensors")
        configs.append(micro(START, {"model.weights": tmp_path / f"{name}.safetensors"}))
    assert_first_matters_at("run", configs[0], configs[1], reference)
    assert_first_matters_at("pretrain", configs[0], configs[2], reference)


@pytest.mark.parametrize("name", TRACKER)
def test_the_trackers_settings_only_rescore_and_only_visage(name, reference):
    for architecture, level in (("visage", "score"), ("minvis", "run"), ("mask2former", "run")):
        one, other = (micro(START, {"architecture": architecture}, own) for own in ({}, {name: TRACKER[name]}))
        assert (key(one, "trial"), key(one, "score") == key(other, "score")) == (key(other, "trial"), level == "run")
        assert reference(one)["later"] == reference(other)["later"]


def test_further_files_first_matter_where_they_are_read(tmp_path, reference):
    document, data = write_videos(tmp_path)
    _, other = write_videos(tmp_path / "stills", frames=1, seed=1)
    plain = micro(START, {"data": data})
    stills = {"data": data | {"stills": other["train"], "frames": {"train": data["frames"], "stills": other["frames"]}}}
    assert_first_matters_at("base", plain, micro(START, stills), reference)
    for change in ({"clips.stills": 1}, {"clips.rotation": 0}, {"data.rename.red_triangle": "cyan_square"}):
        assert_first_matters_at("base", micro(START, stills), micro(START, stills, change), reference)

    names = [own["name"] for own in document.pop("categories")]
    (tmp_path / "bare.json").write_text(json.dumps(document))
    for level, own in (("run", names), ("base", names[::-1])):
        bare = data | {"train": tmp_path / "bare.json", "categories": own}
        assert_first_matters_at(level, plain, micro(START, {"data": bare, "class_order": names}), reference)

    save_file(starting_weights(plain.model, 7), tmp_path / "start.safetensors")
    started = micro(START, {"data": data, "model.backbone.weights": tmp_path / "start.safetensors"})
    assert_first_matters_at("pretrain", plain, started, reference)


def test_departed_objects_first_matter_in_the_base(tmp_path, reference):
    document, data = write_videos(tmp_path)
    for track in document["annotations"]:
        track["segmentations"][2:] = [None, None]
    (tmp_path / "train.json").write_text(json.dumps(document))
    keep, drop = (micro(START, {"data": data, "clips.departed_objects": value}) for value in ("keep", "no_object"))
    assert_first_matters_at("base", keep, drop, reference)


def test_the_text_encoder_first_matters_where_prompts_are_first_used(tmp_path, reference):
    import open_clip

    clip = {"text_encoder": {}}
    assert_first_matters_at("base", micro(START, clip), micro(START, {"text_encoder.name": "ViT-B-32"}), reference)
    small = {"text_encoder.name": "ViT-S-32-alt", "base": {"prompts": False, "loss.isc": 0}}
    configs = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        save_file(open_clip.create_model("ViT-S-32-alt").half().state_dict(), tmp_path / f"{seed}.safetensors")
        configs.append(micro(START, small, {"text_encoder.weights": str(tmp_path / f"{seed}.safetensors")}))
    assert_first_matters_at("pack", *configs, reference)


def test_a_base_is_shared_by_what_step_0_does_not_by_name(reference):
    assert_first_matters_at("pack", micro(START), micro(START, {"scenario": "2-1"}), reference)
    released = {"base": {"prompts": False, "loss.isc": 0}}
    assert_first_matters_at("trial", micro(START, released), micro(START, {"method": "eclipse"}), reference)
    off = {"incremental": {"prompts": False, "loss": {"isc": 0, "ic": 0}, "init.method": "mean"}}
    assert_first_matters_at("run", micro(START, released, off), micro(START, {"method": "eclipse"}), reference)
    assert_first_matters_at("base", micro(START, {"method": "ft"}), micro(START, {"method": "eclipse"}), reference)


@pytest.mark.parametrize(
    ("context", "name"),
    [
        ({"incremental.init.method": "mean"}, "incremental.init.scale"),
        ({"incremental.init.method": "random"}, "incremental.init.align"),
        ({"incremental.prompts": False}, "incremental.prompt_entry"),
        ({"base.loss.isc": 0}, "base.isc_similarity"),
        ({"incremental.loss.ic": 0}, "incremental.ic_target"),
        ({"clips.frames": 1}, "clips.reach"),
        ({"scenario": "4"}, "incremental.lr"),
        ({"method": "ft"}, "incremental.queries"),
        ({"method": "ft"}, "incremental.stages"),
        ({"method": "eclipse"}, "incremental.loss.isc"),
        ({}, "incremental.backbone_lr_factor"),
        ({}, "incremental.loss.distillation"),
        ({}, "model.backbone.window"),
        ({"architecture": "minvis"}, "incremental.loss.contrast"),
        ({"method": "mib"}, "incremental.pseudo_labels.overlap"),
        ({"method": "comformer"}, "incremental.unbiased_start"),
        ({"method": "combo"}, "incremental.distilled_stages"),
        ({"method": "combo"}, "incremental.loss.no_object"),
        ({"method": "joint"}, "incremental.lr"),
    ],
)
def test_a_setting_that_the_key_leaves_out_really_has_no_effect(context, name, reference):
    assert_first_matters_at("run", micro(START, context), micro(START, context, {name: OTHER[name]}), reference)
