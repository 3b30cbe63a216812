import json

import pytest

from crisp.evaluation.results import score_results

NAMES = ["map", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]
NAMES += ["ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"]


def points(fraction):
    return None if fraction is None else pytest.approx(100 * fraction, abs=1e-9, rel=0)


@pytest.mark.parametrize("masks_worth_forks", [0, 10**9])
def test_every_case_of_the_official_evaluator(shared, masks_worth_forks, monkeypatch):
    monkeypatch.setattr("crisp.evaluation.results.MASKS_WORTH_FORKS", masks_worth_forks)
    cases = sorted(path.parent for path in (shared / "golden" / "metrics").glob("*/expected.json"))
    assert cases
    for case in cases:
        expected = json.loads((case / "expected.json").read_text())
        wanted = dict(zip(NAMES, map(points, expected["metrics"].values()), strict=True))
        wanted["per_class"] = {entry["name"]: points(entry["AP"]) for entry in expected["per_class"]}
        assert score_results(case / "gt.json", case / "predictions.json") == wanted, case.name
