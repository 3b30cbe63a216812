"""With the real detectron2. `make test-detectron2` runs these in an environment that has it."""

import json

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.modeling import build_backbone, build_model

from crisp.data.annotations import read_annotations
from crisp.data.clips import load_frames
from crisp.data.masks import encode
from crisp.data.task import load_task
from crisp.detectron.meta_architecture import add_crisp_config
from crisp.evaluation.upsampling import Geometry
from crisp.model.banks import under
from crisp.model.network import Network
from crisp.model.weights import starting_weights
from crisp.seeds import seed_of
from sweeper import api
from sweeper.spec.reading import read_spec
from tests.helpers import crisp_sweep, identical, micro, spec_file, status_of, succeeds, write_videos

BASE = """
MODEL:
  BACKBONE: {FREEZE_AT: 0, NAME: build_resnet_backbone}
  RESNETS:
    DEPTH: 50
    STEM_OUT_CHANNELS: 8
    WIDTH_PER_GROUP: 2
    RES2_OUT_CHANNELS: 16
    STRIDE_IN_1X1: False
    OUT_FEATURES: [res2, res3, res4, res5]
  PIXEL_MEAN: [120.0, 110.0, 100.0]
SOLVER: {IMS_PER_BATCH: 2, BASE_LR: 0.0002, STEPS: "(4000,)", CLIP_GRADIENTS: {CLIP_VALUE: 0.02}}
INPUT: {FORMAT: RGB, MIN_SIZE_TRAIN: "(32, 48)", MIN_SIZE_TEST: 48, SAMPLING_FRAME_NUM: 3}
"""
CONFIG = """
_BASE_: base.yaml
MODEL:
  META_ARCHITECTURE: VideoMaskFormer
  SEM_SEG_HEAD: {MASK_DIM: 16, TRANSFORMER_ENC_LAYERS: 1, PIXEL_DECODER_NAME: MSDeformAttnPixelDecoder}
  MASK_FORMER: {HIDDEN_DIM: 32, NHEADS: 2, DIM_FEEDFORWARD: 32, NUM_OBJECT_QUERIES: 5, DEC_LAYERS: 3, DICE_WEIGHT: 4.0}
"""


def test_a_mask2former_config_and_checkpoint_start_a_spec(tmp_path, refused):
    (tmp_path / "base.yaml").write_text(BASE)
    (tmp_path / "m2f.yaml").write_text(CONFIG)
    _, data = write_videos(tmp_path)
    options = ["--train", data["train"], "--frames", data["frames"], "--config-file", tmp_path / "m2f.yaml"]
    succeeds("init", tmp_path / "spec.yaml", *options, "--weights", tmp_path / "model.pth")
    spec = read_spec(tmp_path / "spec.yaml")
    assert (spec.model.decoder_layers, spec.model.queries, spec.model.pixel_mean) == (2, 5, [120, 110, 100])
    assert (spec.clips.short_sides, spec.clips.frames, spec.base.lr, spec.incremental.loss.dice) == (
        [32, 48],
        3,
        2e-4,
        4,
    )

    config = get_cfg()
    config.set_new_allowed(True)
    config.merge_from_file(str(tmp_path / "m2f.yaml"))
    theirs, frames = build_backbone(config).eval(), torch.randn(2, 3, 64, 96)
    weights = starting_weights(spec.model.model_copy(update={"weights": None}), 0)
    weights |= {f"backbone.{name}": tensor for name, tensor in theirs.state_dict().items()}
    torch.save({"model": weights}, tmp_path / "model.pth")
    ours = Network.holding(spec.config, starting_weights(spec.model, 1))
    for mine, expected in zip(ours.backbone(frames), theirs(frames).values(), strict=True):
        torch.testing.assert_close(mine, expected, atol=1e-4 * expected.abs().max().item(), rtol=0)
    succeeds("plan", tmp_path / "spec.yaml", "--set=text_encoder=null")

    (tmp_path / "base.yaml").write_text(BASE.replace("STRIDE_IN_1X1: False", "STRIDE_IN_1X1: True"))
    succeeds("init", tmp_path / "other.yaml", *options)
    assert read_spec(tmp_path / "other.yaml").model.backbone.kind == "detectron2"
    succeeds("plan", tmp_path / "other.yaml", "--set=text_encoder=null", "--set=model.weights=null")
    (tmp_path / "base.yaml").write_text(f"A: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    assert "cannot read" in refused("init", tmp_path / "third.yaml", *options)
    assert not (tmp_path / "ran").exists()


def test_coco_of_the_catalog(shared, tmp_path, refused):
    folder = shared / "data" / "coco-mini"
    register_coco_instances("mini", {}, str(folder / "instances.json"), str(folder / "images"))
    succeeds("init", tmp_path / "spec.yaml", "--dataset", "mini")
    ours, direct = read_annotations(tmp_path / "spec-train.json"), read_annotations(folder / "instances.json")
    assert ours.categories == direct.categories
    assert [(own.id, own.tracks) for own in ours.videos] == [(own.id, own.tracks) for own in direct.videos]
    assert "Did you mean mini?" in refused("init", tmp_path / "other.yaml", "--dataset", "minni")


def test_videos_of_the_catalog_through_a_sweep(tmp_path):
    """It also takes the commands through the oldest releases of the libraries that we allow."""
    document, data = write_videos(tmp_path)

    def records():
        for video in document["videos"]:
            tracks = [own for own in document["annotations"] if own["video_id"] == video["id"]]
            objects = [
                [
                    {
                        "id": own["id"],
                        "category_id": own["category_id"] - 1,
                        "segmentation": own["segmentations"][frame],
                    }
                    for own in tracks
                    if own["segmentations"][frame]
                ]
                for frame in range(4)
            ]
            names = [f"{data['frames']}/{name}" for name in video["file_names"]]
            yield video | {"video_id": video["id"], "file_names": names, "annotations": objects}

    DatasetCatalog.register("shapes", lambda: list(records()))
    MetadataCatalog.get("shapes").thing_classes = [own["name"] for own in document["categories"]]
    small = spec_file(tmp_path / "small.yaml")
    succeeds("init", tmp_path / "spec.yaml", "--dataset", "shapes", "--extends", small)
    theirs, direct = load_task(read_spec(tmp_path / "spec.yaml")), read_annotations(tmp_path / "train.json")
    videos = sorted((video for part in theirs.parts.values() for video in part.videos), key=lambda own: own.id)
    assert [video.tracks for video in videos] == [video.tracks for video in direct.videos]

    crisp_sweep("run", tmp_path / "spec.yaml", "--out", tmp_path / "out", "--set=sweep.trials=8")
    assert [own["state"] for own in status_of(tmp_path / "out")["trials"]] == ["complete"] * 8
    assert len(list(tmp_path.glob("out/wandb/offline-run-*"))) == len(api.results(tmp_path / "out")) / 3 == 8
    succeeds("report", tmp_path / "out")
    succeeds("export", tmp_path / "out", "--to", tmp_path / "model")
    frames, film = tmp_path / "frames" / "00001", tmp_path / "drawn.mp4"
    succeeds("predict", tmp_path / "model", frames, "--out", tmp_path / "results.json", "--draw", film)
    assert len(api.Model(tmp_path / "model").predict(film)) == 10


REGISTERS = """
from detectron2.modeling import BACKBONE_REGISTRY, build_resnet_backbone
@BACKBONE_REGISTRY.register()
def my_backbone(config, shape):
    return build_resnet_backbone(config, shape)
"""
SMALL = {"STEM_OUT_CHANNELS": 8, "WIDTH_PER_GROUP": 2, "RES2_OUT_CHANNELS": 8, "NORM": "BN"}
PYRAMID = {"RESNETS": SMALL, "FPN": {"IN_FEATURES": ["res2", "res3", "res4", "res5"]}}


def test_a_backbone_of_the_registry_that_a_plugin_adds(tmp_path):
    (tmp_path / "mine.py").write_text(REGISTERS)
    options = {"MODEL": {"RESNETS": SMALL, "BACKBONE": {"FREEZE_AT": 2}}}
    settings = {"plugins": [tmp_path / "mine.py"], "method": "joint"}
    settings["model.backbone"] = {"kind": "detectron2", "name": "my_backbone", "options": options}
    succeeds("train", spec_file(tmp_path / "spec.yaml", settings), "--out", tmp_path / "out")
    trained = api.export(tmp_path / "out", tmp_path / "model")._predictor.model.weights
    start = starting_weights(micro(settings).model, seed_of("start", 0))
    assert [identical(*(under(own, f"backbone.res{n}") for own in (start, trained))) for n in (2, 3)] == [True, False]
    write_videos(tmp_path, videos=1)
    predict = ["predict", tmp_path / "model", tmp_path / "frames" / "00001", "--out", tmp_path / "results.json"]
    assert "under plugins" in crisp_sweep(*predict, status=2).stderr
    crisp_sweep(*predict, "--set", f"plugins={tmp_path / 'mine.py'}")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "combo"},
        {"architecture": "visage"},
        {"model.backbone": {"kind": "detectron2", "name": "build_resnet_fpn_backbone", "options": {"MODEL": PYRAMID}}},
    ],
    ids=lambda own: str(own)[:40],
)
def test_detectron2_loads_an_export_and_predicts_what_we_do(settings, tmp_path):
    document, data = write_videos(tmp_path, size=70)
    for category, name in zip(document["categories"], ("no", "1e3", "é 'x'", "null"), strict=True):
        category["name"] = name
    (tmp_path / "train.json").write_text(json.dumps(document))
    succeeds("train", spec_file(tmp_path / "spec.yaml", settings, {"data": data}), "--out", tmp_path / "out")
    succeeds("export", tmp_path / "out", "--to", tmp_path / "model", "--detectron2")
    config = get_cfg()
    add_crisp_config(config)
    config.merge_from_file(str(tmp_path / "model" / "detectron2.yaml"))
    config.merge_from_list(["MODEL.DEVICE", "cpu"])
    model = build_model(config).eval()
    DetectionCheckpointer(model).load(config.MODEL.WEIGHTS)
    ours = api.Model(tmp_path / "model")
    video = load_task(ours.config).valid.videos[0]
    frames = load_frames(video, range(4), Geometry.of(70, 70, ours.config).scaled).permute(0, 3, 1, 2)
    theirs = model([{"image": list(frames), "height": 70, "width": 70}])
    expected = ours.predict(tmp_path / "frames" / video.file_names[0].partition("/")[0])
    assert theirs["pred_scores"] == pytest.approx([own["score"] for own in expected], abs=1e-6)
    classes = [name for step in config.MODEL.CRISP.STEPS for name in step]
    assert [classes[label] for label in theirs["pred_labels"]] == [own["category"] for own in expected]
    masks = [[encode(mask.numpy()) for mask in own] for own in theirs["pred_masks"]]
    assert masks == [own["segmentations"] for own in expected]
    assert any(own.any() for own in theirs["pred_masks"])
