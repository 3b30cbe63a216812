"""Per-frame detectors: embeddings, contrastive losses, the tracker, pseudo-videos and Bezier videos."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.annotations import as_document, read_annotations
from crisp.data.batch import NO_OBJECT, Batch
from crisp.data.clips import ClipSampler
from crisp.data.folders import with_frames
from crisp.data.task import load_task
from crisp.evaluation import inference
from crisp.evaluation.observation import tables_of
from crisp.evaluation.prediction import Predictor
from crisp.evaluation.results import score_results
from crisp.evaluation.tally import mask_quality, sureness
from crisp.evaluation.tracker import Slots
from crisp.evaluation.upsampling import Geometry
from crisp.evaluation.validation import Validation
from crisp.levels import model_facts
from crisp.model import banks
from crisp.model.embeddings import embed, first_heads
from crisp.model.features import Features
from crisp.model.network import Network
from crisp.settings import Tracker
from crisp.training.losses import contrastive_losses
from crisp.training.pack import Member, Pack
from sweeper.predict import results_for
from sweeper.results.models import model_of
from tests.helpers import LEARNING, identical, micro, outcome, run_pack, succeeds, write_videos
from tests.test_company import first_loops
from tests.test_model import noise, seeds

CPU = Compute(torch.device("cpu"))


def cues(objects, appearance):
    objects, appearance = torch.as_tensor(objects).double(), torch.as_tensor(appearance).double()
    return {"objects": objects, "appearance": appearance, "confidence": torch.full(objects.shape[:2], 0.5)}


@pytest.mark.parametrize(("favours", "expected"), [("oldest", [0.4, 0.6]), ("newest", [0.6, 0.4])])
def test_the_read_out(favours, expected):
    slots = Slots(Tracker(memory=2, favours=favours))
    slots.follow(cues(*[[[[9, 9]], [[0, 1]], [[1, 0]]]] * 2))
    assert slots.read_out()[0, 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("alpha", "expected"), [(0.75, [0, 1]), (0, [1, 0])])
def test_appearance_keeps_identities_when_objects_exchange_their_embeddings(alpha, expected):
    same = torch.eye(2)
    assert (
        Slots(Tracker(alpha=alpha)).follow(cues(torch.stack([same, same.flip(0)]), torch.stack([same] * 2)))[1].tolist()
        == expected
    )


@given(seeds)
def test_shuffling_a_frames_queries_changes_no_track_and_neither_do_windows(seed):
    own = cues(noise(seed, 9, 5, 4), noise(seed + 1, 9, 5, 4)) | {"confidence": noise(seed + 2, 9, 5).sigmoid()}
    own["appearance"][3, 0] = 0
    shuffles = noise(seed + 3, 9, 5).argsort(-1)
    shuffles[0] = torch.arange(5)
    shuffled, slots = {name: x[torch.arange(9)[:, None], shuffles] for name, x in own.items()}, Slots(Tracker())
    orders = torch.cat(
        [slots.follow({name: x[part] for name, x in shuffled.items()}) for part in (slice(4), slice(4, 9))]
    )
    assert torch.equal(shuffles.gather(1, orders), Slots(Tracker()).follow(own))
    assert len(slots._memory) == 5


def frames_with(visible):
    """A batch of single frames, from each video's table of which object is visible in which frame."""
    masks = torch.tensor([row for video in visible for row in video], dtype=torch.bool)[..., None, None]
    frames = [torch.zeros(masks.shape[1], 1, 1, 3)] * len(visible)
    return Batch(frames, [[0] * len(video) for video in visible], masks).frame_by_frame()


@given(seeds)
def test_contrastive_losses_equal_the_literal_formulas(seed):
    visible = [[[1, 1, 1], [1, 1, 0], [1, 1, 1], [0, 1, 1]], [[1, 1, 0]]]
    batch, embeddings = frames_with(visible), noise(seed, 6, 2, 5, 8)
    assert batch.labels[0] == [0, 0, 0, NO_OBJECT]
    orders = noise(seed + 1, 6, 5, 2).argsort(1)
    match = torch.cat([order[: len(labels)] for order, labels in zip(orders, batch.labels, strict=True)])
    contrast, cosine = [], []
    for frame, objects in ((0, [0, 1, 2]), (1, [0, 2, 3]), (3, [0])):
        u, v = (embeddings[f, 1, orders[f, objects, 1]] for f in (frame, frame + 1))
        for i, row in enumerate(u):
            contrast.append(math.log(1 + sum(math.exp(row @ v[j] - row @ v[i]) for j in range(len(v)) if j != i)))
            cosine.append(np.mean([(F.cosine_similarity(row, v[j], 0) - int(i == j)) ** 2 for j in range(len(v))]))
    ours = [loss[1].item() for loss in contrastive_losses(embeddings, match, batch)]
    assert ours == pytest.approx([np.mean(contrast), np.mean(cosine)])


def test_one_visible_object_gives_no_contrast_and_none_gives_no_loss():
    match = torch.zeros(2, 1, dtype=torch.long)
    assert contrastive_losses(noise(0, 2, 1, 3, 4), match, frames_with([[[1, 1]]]))[0] == 0
    assert contrastive_losses(noise(0, 2, 1, 3, 4), match, frames_with([[[1, 0]]])) == (0, 0)


def test_appearance_equals_plain_masked_pooling_and_sends_no_gradient_into_the_detector():
    trials = [first_heads(64, [6, 7], torch.Generator().manual_seed(seed)) for seed in (0, 1)]
    trials = [{name: (t + 0.1 * noise(1, *t.shape)).requires_grad_() for name, t in own.items()} for own in trials]
    stages, masks = [noise(0, 2, 1, 4, 6, 6), noise(1, 2, 1, 2, 3, 7)], noise(2, 2, 1, 8, 12, 5).requires_grad_()
    normed, embeddings = noise(3, 2, 2, 3, 64).requires_grad_(), noise(4, 2, 2, 3, 5)
    embeddings[0, 1, 0] = 0
    sets = banks.QuerySets(banks.Stacked(trials), 0)
    objects, appearance = embed(sets, Features([], masks, stages, True), normed, embeddings.requires_grad_())
    own, pooled = banks.under(trials[1], banks.HEAD + "tracking.0", "t"), []
    logits = torch.einsum("bqm,bhwm->bqhw", embeddings[:, 1], masks[:, 0])
    for index, stage in enumerate(stages):
        weight, bias = own[f"t.projection.{index}.weight"], own[f"t.projection.{index}.bias"]
        maps = F.conv2d(stage[:, 0].permute(0, 3, 1, 2), weight[..., None, None], bias)
        maps = F.group_norm(maps, 32, own[f"t.norm.{index}.weight"], own[f"t.norm.{index}.bias"])
        kept = (F.interpolate(logits, maps.shape[2:], mode="bilinear") > 0).double()
        pooled.append(torch.einsum("bqhw,bdhw->bqd", kept, maps) / (kept.sum((2, 3))[..., None] + 1e-6))
    torch.testing.assert_close(appearance[:, 1], banks.Stacked([own]).mlp("t.appearance", torch.cat(pooled, -1)))
    assert torch.autograd.grad(appearance.sum(), [normed, masks, embeddings], allow_unused=True) == (None,) * 3
    assert torch.autograd.grad(objects.sum(), normed)[0].any()
    base, *_ = first_loops(micro({"architecture": "visage"}))
    features = base.learner.encode(base.batches(0))
    assert features.masks.requires_grad and not any(stage.requires_grad for stage in features.stages)


def test_mask_quality_is_the_mean_probability_inside_the_unpadded_masks():
    logits = noise(0, 3, 8, 8)
    logits[1] = -1
    resized = F.interpolate(logits[None], (32, 32), mode="bilinear")[0, :, :20, :30]
    expected = [own[own > 0].sigmoid().mean().nan_to_num().item() for own in resized]
    sums = sureness(torch.eye(3), logits.permute(1, 2, 0), Geometry((20, 30), (32, 32), (99, 77)))
    assert mask_quality(sums).tolist() == pytest.approx(expected, rel=1e-5)


def test_a_frame_is_decoded_as_an_image_whatever_else_its_clip_holds():
    base, *_ = first_loops(micro({"architecture": "minvis"}))
    network, sets = base.learner.network, banks.QuerySets(banks.Stacked([base.trainees[0].weights]), 0)
    frames = torch.cat(base.batches(0).frames)
    together, alone = (network.decoder(network.encode([own], (64, 64), CPU), sets) for own in (frames, frames[2:3]))
    torch.testing.assert_close(together.normed[-1][2:3], alone.normed[-1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["visage", "minvis"])
def test_stored_frames_score_as_online_prediction_does_and_later_banks_change_no_track(
    architecture, learned, tmp_path, monkeypatch
):
    config = micro(LEARNING, {"architecture": architecture})
    (trial,) = run_pack([config], learned, architecture)
    assert trial.records[-1]["map"] > 10
    task, early, late = load_task(config), *(model_of(learned, trial.folder, model_facts(config), n) for n in (2, 3))
    validation, network = Validation(task, "valid", config, CPU, Cache(1)), Network.frozen(config, late.weights, CPU)
    for bank in (0, 1):
        assert identical(*(tables_of(list(validation.observe(network, [own.weights], bank))) for own in (early, late)))

    other = micro(LEARNING, {"architecture": architecture, "tracker": {"alpha": 0, "memory": 1, "mask_scores": False}})
    member = Member(0, other, tmp_path / "rescored", donor=trial.folder)
    events = list(Pack([member], learned, "cpu").run())
    assert len(events) == 3
    rescored = outcome(member, events).records
    assert (rescored == trial.records) == (architecture == "minvis")

    write_videos(tmp_path, videos=80)
    (tmp_path / "valid.json").write_text(json.dumps(as_document(task.valid)))
    monkeypatch.setattr(inference, "_FRAMES_AT_ONCE", 3)
    for own, records in ((config, trial.records), (other, rescored)):
        results = results_for(Predictor(late, own, "cpu"), tmp_path / "valid.json", tmp_path / "frames", None)
        (tmp_path / "results.json").write_text(json.dumps(list(results)))
        scores = score_results(tmp_path / "valid.json", tmp_path / "results.json")
        assert scores["map"] == pytest.approx(records[-1]["map"], abs=0.05)


def test_masks_follow_pseudo_videos_through_crop_and_rotation(tmp_path):
    _, stills = write_videos(tmp_path, frames=1, size=96, seed=3)
    crop = {"short_sides": [96], "least": 60, "most": 80}
    clips = {"batch": 12, "frames": 4, "stills": 1, "rotation": 40, "crop": crop, "short_sides": [64]}
    config = micro({"data": {"stills": stills["train"], "frames": stills["frames"]}, "clips": clips})
    task = load_task(config)
    batch = ClipSampler(task, task.steps[0], config)(0)
    assert len({clip.shape for clip in batch.frames}) > 1
    assert all(not torch.equal(clip[0], clip[-1]) for clip in batch.frames)
    assert set(batch.index[2].tolist()) == {0, 1}
    for (clip, _, label), tube in zip(batch.index.T.tolist(), batch.masks, strict=True):
        frames = batch.frames[clip].int()
        red, green, _ = frames[tube[:, : frames.shape[1], : frames.shape[2]]].T
        assert ((red - green if label == 0 else green - red) > 60).float().mean() > 0.8


def test_coco_images_mix_with_real_videos_by_their_share(shared):
    real, coco = shared / "data" / "real-videos", shared / "data" / "coco-mini"
    data = {"train": real / "train.json", "stills": coco / "instances.json", "rename": {"chair": "cyclist"}}
    data["frames"] = {"train": real / "JPEGImages", "stills": coco / "images"}
    config = micro({"data": data, "scenario": "8", "clips": {"batch": 70, "rotation": 0, "flip": False}})
    task = load_task(config)
    held = {track.category for image in task.parts["stills"].videos for track in image.tracks}
    assert {"person", "cyclist"} <= held <= set(task.classes)
    batch = ClipSampler(task, task.steps[0], config)(0)
    assert 32 <= sum(torch.equal(*clip) for clip in batch.frames) <= 48


def generated(folder, kind, *options):
    succeeds("generate", kind, "--out", folder, "--videos", 6, "--length", 12, *options)
    return with_frames(read_annotations(folder / f"{kind}.json"), folder, folder, "").videos


def test_a_swap_video_is_its_track_video_until_objects_exchange_their_curves(tmp_path, refused):
    tracked, swapped = (generated(tmp_path, kind, "--sides", 64, 96) for kind in ("track", "swap"))
    assert {video.height for video in tracked} == {64, 96}
    for one, other in zip(tracked, swapped, strict=True):
        same = [one.image(frame) == other.image(frame) for frame in range(12)]
        assert same[0] and not same[-2] and same == sorted(same, reverse=True)
        for frame in range(12):
            masks = np.array([other.mask(track, frame) for track in other.tracks])
            assert masks.sum(0).max() <= 1 and len(masks) <= 3
            bright = np.array(other.image(frame)).max(-1) > 165
            assert (bright == masks.any(0)).mean() > 0.99
    assert "already holds" in refused("generate", "swap", "--out", tmp_path)


def test_cut_outs_of_coco(shared, tmp_path, refused):
    coco = shared / "data" / "coco-mini"
    options = ["--cutouts", coco / "instances.json", "--frames", coco / "images", "--backgrounds", coco / "images"]
    videos = generated(tmp_path, "swap", *options, "--sides", 300, "--classes", "person", "person", "chair=seat")
    assert {track.category for video in videos for track in video.tracks} == {"person", "seat"}
    assert "Did you mean person?" in refused("generate", "track", "--out", tmp_path, *options, "--classes", "persn")
