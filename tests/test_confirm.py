import json
import random
import shlex
import shutil
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from crisp.training.events import StepDone
from crisp.training.pack import Member, Pack
from sweeper.cli import main
from sweeper.results.verdicts import Candidate, Difference, Verdict
from sweeper.search.trials import Trial
from tests.helpers import LEARNING, crisp_sweep, micro, spec_file, status_of


def test_a_real_gain_is_found_by_the_mean_on_validation_and_measured_on_test(confirmed):
    status = status_of(confirmed)
    reruns = {trial["id"]: trial["steps"][-1] for trial in status["reruns"]}
    assert (status["state"], len(status["trials"]), len(reruns)) == ("finished", 8, 2 * 3 * 4)
    for verdict in status["confirmation"]["studies"]:
        runs = {int(source): [reruns[own] for own in ids] for source, ids in verdict["reruns"].items()}
        baseline, winner = runs[min(runs)], runs[verdict["winner"]]
        assert verdict["winner"] == max(runs, key=lambda source: fmean(run["map"] for run in runs[source]))
        assert len({run["map"] for run in winner}) > 1
        paired = stats.ttest_rel(*([run["test"]["map"] for run in own] for own in (winner, baseline)))
        interval = paired.confidence_interval(1 - 0.05 / 2)
        assert [verdict["difference"][end] for end in ("low", "high")] == pytest.approx(list(interval))
        assert verdict["gain"]
        assert "on the test videos" in verdict["verdict"] and "a real gain" in verdict["verdict"]
    (between,) = status["confirmation"]["between"]
    assert sorted(between["studies"]) == ["incremental.prompts=false", "incremental.prompts=true"]


def test_confirming_again_trains_nothing_and_it_launches_like_a_sweep(confirmed, tmp_path, capsys):
    out = shutil.copytree(confirmed, tmp_path / "out")
    assert main(["confirm", str(out), "--top", "2", "--seeds", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == status_of(confirmed)["confirmation"]
    assert status_of(out) == status_of(confirmed)
    assert main(["confirm", str(out), "--seeds", "7", "--on", "ray", "--dry-run"]) == 0
    assert shlex.split(capsys.readouterr().out)[2:7] == ["crisp-sweep", "confirm", str(out), "--top=3", "--seeds=7"]


@pytest.mark.slow
@pytest.mark.parametrize("vary", ["bases", "orders"])
def test_fresh_bases_and_orders_keep_the_splits_and_no_test_split_is_said(vary, tmp_path):
    settings = {"data.split.test": 0, "search": {"incremental.lr": [1e-2]}, "wandb.mode": "disabled"}
    crisp_sweep("run", spec_file(tmp_path / "spec.yaml", settings), "--out", tmp_path / "out")
    split = (tmp_path / "out" / "splits" / "valid.json").read_bytes()
    assert (
        "videos that the search saw" in crisp_sweep("confirm", tmp_path / "out", "--seeds", "2", "--vary", vary).stdout
    )
    assert len(list(tmp_path.glob("out/shared/*/base.safetensors"))) == 3
    orders = {tuple(trial["steps"][0]["classes"]) for trial in status_of(tmp_path / "out")["reruns"]}
    assert (len(orders) > 1) == (vary == "orders")
    assert (tmp_path / "out" / "splits" / "valid.json").read_bytes() == split


def verdict_on(records):
    """From the last records of each candidate's reruns, the baseline first."""
    candidates = [
        Candidate(
            Trial(n, "", {}, n == 0, 0, "", ""),
            [Trial(0, "", {}, False, 0, "", "", state="complete", steps=[own]) for own in row],
        )
        for n, row in enumerate(records)
    ]
    return Verdict.of("default", candidates, "map", 0.95)


def claims_a_gain(records):
    gain = verdict_on(records).gain
    return bool(gain and gain.is_gain("map"))


def test_a_search_over_nothing_but_the_random_start_claims_a_gain_no_more_often_than_its_level(learned, tmp_path):
    """Trains every pair of 16 starts and 8 seeds once, and draws 1,000 searches and confirmations from those."""
    settings = {
        "scenario": [["red_triangle", "cyan_square"], ["lime_pentagon"]],
        "incremental.iterations_per_class": 15,
    }
    table = []
    for seed in range(8):
        inits = [{"incremental": {"seed": seed, "init": {"method": "random", "seed": own}}} for own in range(16)]
        members = [Member(n, micro(LEARNING, settings, own), tmp_path / f"{seed}-{n}") for n, own in enumerate(inits)]
        *_, last = (event for event in Pack(members, learned, "cpu", test=True).run() if isinstance(event, StepDone))
        table.append(last.records)
    assert np.std([record["test"]["map"] for record in table[0].values()]) > 0.5
    rng, claims = random.Random(0), []
    for _ in range(1000):
        (searched, *fresh), (baseline, *others) = rng.sample(table, 6), rng.sample(range(16), 10)
        leaders = sorted(others, key=lambda own: -searched[own]["map"])[:3]
        claims.append(claims_a_gain([[seed[own] for seed in fresh] for own in (baseline, *leaders)]))
    assert fmean(claims) <= 0.05


def test_luck_shared_by_validation_and_test_does_not_pass_for_a_gain_but_a_true_one_does():
    rng = np.random.default_rng(0)

    def rate(effect):
        draws = rng.normal(size=(600, 11, 5)) + effect * (np.arange(11) == 3)[:, None]
        return fmean(claims_a_gain([[{"map": x, "test": {"map": x}} for x in row] for row in draw]) for draw in draws)

    assert rate(0) <= 0.05
    assert rate(6) > 0.9


def test_words_say_plainly_when_a_gain_is_noise():
    assert Difference(1, -1, 3).words("map", 0.95) == "+1.00 map (95% interval -1.00 to +3.00), which is within noise"
    assert Difference(-2, -3, -1).words("forgetting", 0.9).endswith("a real gain")
    assert Difference(-2, -3, -1).words("map", 0.9).endswith("a real loss")
