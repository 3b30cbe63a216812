import gc
import json
import multiprocessing
from itertools import chain

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from crisp.cache import Cache
from crisp.compute import Compute
from crisp.data.annotations import as_document
from crisp.data.clips import load_frames
from crisp.data.masks import encode
from crisp.data.task import load_task
from crisp.errors import InputError
from crisp.evaluation.inference import windows
from crisp.evaluation.metrics import step_record
from crisp.evaluation.observation import tables_of
from crisp.evaluation.ranking import final_logits, rank
from crisp.evaluation.results import MASKS_WORTH_FORKS, score_results
from crisp.evaluation.validation import Validation
from crisp.layout import bank_file, shared_file
from crisp.levels import key
from crisp.model.banks import QuerySets, Stacked
from crisp.model.decoder import Decoded
from crisp.model.network import Network
from crisp.training.step_files import load_step
from tests.helpers import LEARNING, micro, run_pack

CPU = Compute(torch.device("cpu"))


def records_of(steps, table):
    records = []
    for classes, values in zip(steps, table, strict=True):
        seen = [values[name] for name in chain(*steps[: len(records) + 1]) if values[name] is not None]
        records.append(step_record(records, classes, {"map": sum(seen) / len(seen)}, values))
    return records


def test_continual_metrics_on_a_hand_worked_table():
    table = [
        {"a": 40, "b": 0, "n": None, "c": 7, "d": 0},
        {"a": 50, "b": 10, "n": None, "c": 20, "d": 0},
        {"a": 20, "b": 5, "n": None, "c": 15, "d": 60},
    ]
    first, second, last = records_of([["a", "b", "n"], ["c"], ["d"]], table)
    assert (first["forgetting"], first["ap_drop"], first["map_old"], first["map_all"]) == (None, None, None, 10)
    assert first["per_class"] == {"a": 40, "b": 0, "n": None}
    assert (second["forgetting"], second["ap_drop"]) == (0, -10)
    assert last["forgetting"] == pytest.approx(100 / 4 * (20 / (40 * 2) + 5 / 20))
    assert last["ap_drop"] == pytest.approx((30 + 5 + 5) / 3)
    assert (last["map_base"], last["map_new"], last["map_all"]) == (12.5, 60, 25)
    assert last["map_old"] == pytest.approx(40 / 3)
    assert last["map_mean"] == pytest.approx((20 + 80 / 3 + 25) / 3)


@pytest.mark.parametrize(("base", "new", "expected"), [(20, 4, 30.8), (20, 2, 19.1), (20, 5, 35.4), (10, 10, 45.8)])
def test_total_forgetting_gives_the_known_ratios(base, new, expected):
    steps = [range(base), *(range(start, start + new) for start in range(base, 40, new))]
    table = [{name: 50 * (name in step) for name in range(40)} for step in steps]
    assert records_of(steps, table)[-1]["forgetting"] == pytest.approx(expected, abs=0.05)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(8))
def test_video_ap_equals_cocos_evaluator_on_frames_laid_side_by_side(seed, tmp_path):
    """Track IoU is the IoU of a video's frames stacked into one image, so COCO's evaluator is an independent oracle."""
    rng = np.random.default_rng(seed)

    def entry(video, box):
        masks = np.zeros((3, 20, 20), np.uint8)
        for mask in masks[: rng.integers(2, 4)]:
            top, left = box + rng.integers(0, 2, 2)
            mask[top : top + 9, left : left + 9] = 1
        common = {"category_id": int(rng.integers(1, 3)), "score": float(rng.integers(1, 6)), "iscrowd": 0, "area": 1}
        video_form = {"video_id": video, "segmentations": [encode(mask) if mask.any() else None for mask in masks]}
        return common | video_form | {"image_id": video, "segmentation": encode(masks.reshape(60, 20))}

    boxes = [(video, rng.integers(0, 4, 2)) for video in range(1, 7) for _ in range(rng.integers(0, 4))]
    tracks = [entry(*box) | {"id": number} for number, box in enumerate(boxes, 1)]
    results = [entry(*box) for box in boxes for _ in range(rng.integers(0, 15))]
    document = {
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        "videos": [{"id": v, "height": 20, "width": 20, "file_names": ["x"] * 3} for v in range(1, 7)],
        "images": [{"id": v, "height": 60, "width": 20} for v in range(1, 7)],
        "annotations": tracks,
        "info": {},
    }
    (tmp_path / "gt.json").write_text(json.dumps(document))
    (tmp_path / "results.json").write_text(json.dumps(results))
    truth = COCO(tmp_path / "gt.json")
    theirs = COCOeval(truth, truth.loadRes(results), "segm")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = score_results(tmp_path / "gt.json", tmp_path / "results.json")
    names = {"map": 0, "ap50": 1, "ap75": 2, "ar1": 6, "ar10": 7, "ar100": 8}
    assert [ours[name] for name in names] == pytest.approx(100 * theirs.stats[list(names.values())], abs=1e-9)


def test_a_large_results_file_names_its_first_broken_mask_and_leaves_no_process(tmp_path):
    good, broken = encode(np.eye(4)), {"size": [4, 4], "counts": "34"}
    videos = [{"id": v, "height": 4, "width": 4, "file_names": ["x"] * 100} for v in range(MASKS_WORTH_FORKS // 100)]
    results = [{"video_id": v["id"], "category_id": 1, "score": 1, "segmentations": [good] * 100} for v in videos]
    document = {"categories": [{"id": 1, "name": "a"}], "videos": videos, "annotations": results}
    files = tmp_path / "gt.json", tmp_path / "results.json"
    files[0].write_text(json.dumps(document))
    files[1].write_text(json.dumps(results))
    assert score_results(*files)["map"] == 100
    results[61]["segmentations"][7] = results[90]["segmentations"][0] = broken
    files[1].write_text(json.dumps(results))
    with pytest.raises(InputError, match="result 61, frame 7: the mask's runs do not add up"):
        score_results(*files)
    assert not multiprocessing.active_children()
    assert gc.isenabled()


def final_model(learned):
    config = micro(LEARNING)
    (trial,) = run_pack([config], learned)
    model = load_step(shared_file(learned, key(config, "base"), "base"))
    for step in (1, 2):
        model = load_step(bank_file(trial.folder, step), model)
    return config, trial, model.weights


@torch.no_grad()
def test_stored_tables_score_as_plain_inference_of_the_final_model_does(learned, tmp_path):
    config, trial, weights = final_model(learned)
    task, network, heads = load_task(config), Network.holding(config, weights), Stacked([weights])
    results = []
    for video in task.valid.videos:
        features = network.encode([load_frames(video, range(4), (48, 48))], (64, 64), CPU)
        decoded = [network.decoder(features, QuerySets(heads, bank)) for bank in range(3)]
        logits = final_logits(
            [heads.class_logits(own.normed[-1])[0, 0] for own in decoded], task.steps, config.inference
        )
        embeddings = torch.cat([own.embeddings[-1][0, 0] for own in decoded])
        masks = F.interpolate(torch.einsum("qm,thwm->qthw", embeddings, features.masks[0]), (64, 64), mode="bilinear")
        for score, label, query in zip(*(column.tolist() for column in rank(logits, 10)), strict=True):
            rles = [encode(mask.numpy()) for mask in masks[query, :, :48, :48] > 0]
            results.append({"video_id": video.id, "category_id": label + 1, "score": score, "segmentations": rles})
    (tmp_path / "gt.json").write_text(json.dumps(as_document(task.valid)))
    (tmp_path / "results.json").write_text(json.dumps(results))
    scores = score_results(tmp_path / "gt.json", tmp_path / "results.json")
    assert scores["map"] > 5
    assert scores.pop("per_class") == pytest.approx(trial.records[-1]["per_class"])
    assert scores == pytest.approx({name: trial.records[-1][name] for name in scores})


@given(st.integers(1, 700), st.integers(2, 120))
def test_windows_cover_each_frame_once_and_stay_within_the_limit(length, limit):
    cut = windows(length, limit)
    assert [frame for window in cut for frame in window.frames[window.before :]] == list(range(length))
    assert max(len(window.frames) for window in cut) <= limit
    assert (len(cut) == 1) == (length <= limit)
    assert [window.after for window in cut[:-1]] == [window.before for window in cut[1:]]


def test_objects_keep_their_identity_across_windows_even_if_their_queries_change(learned, monkeypatch):
    _, _, weights = final_model(learned)
    long = [LEARNING, {"data.generate": {"frames": 24, "videos": 20}}]

    def overlaps(window, shuffle=False):
        config = micro(*long, {"inference.window": window})
        task, network = load_task(config), Network.frozen(config, weights, CPU)
        rng = torch.Generator().manual_seed(0)

        def shuffled(_module, _inputs, decoded):
            order = torch.randperm(6, generator=rng)
            return Decoded(*([stage[:, :, order] for stage in own] for own in vars(decoded).values()))

        if shuffle:
            network.decoder.register_forward_hook(shuffled)
        (table,) = tables_of(list(Validation(task, "valid", config, CPU, Cache(1)).observe(network, [weights], 0)))
        return table["valid.overlaps"].amax(1)

    whole, linked = overlaps(24), overlaps(5, shuffle=True)
    found = whole > 0.6
    assert found.sum() >= 3
    torch.testing.assert_close(linked, overlaps(5))
    assert (linked[found] > whole[found] - 0.1).all()
    monkeypatch.setattr("crisp.evaluation.inference._link", lambda *_: torch.arange(6)[None])
    assert (overlaps(5, shuffle=True)[found] < whole[found] - 0.1).any()


def test_fine_tuning_forgets_and_banks_do_not(learned):
    (banked,), (tuned,) = (
        run_pack([micro(LEARNING)], learned),
        run_pack([micro(LEARNING, {"method": "ft"})], learned, "ft"),
    )
    assert tuned.records[0]["map"] > 10
    assert tuned.records[-1]["map_base"] < 0.3 * tuned.records[0]["map"]
    assert banked.records[-1]["map_base"] > 0.8 * banked.records[0]["map"]
