import json

import numpy as np
import pytest
from scipy.stats import binomtest

from cqr_spark import CQR, CQRError
from tests import oracles
from tests.tables_for_tests import GIVEN, given_bands, houses


def test_every_figure_matches_numpy():
    rows, test = given_bands(500), given_bands(1001, 1)
    test = test.assign(y=test["y"].where(test.index % 9 > 0, 0.0), side=np.where(test["x"] > 5, "right", None))
    test.loc[1, "y"] = np.nan
    evaluation = CQR(target="y", quantile_model=GIVEN).fit(rows).evaluate(test, by=["side", "x"])
    test = test.dropna(subset="y")
    bounds = {
        "cqr": oracles.interval(rows, test, 0.1).T,
        "fixed_width": oracles.interval(rows, test, 0.1, "absolute").T,
        "uncalibrated": oracles.edges(test)[:2],
    }
    y = test["y"].to_numpy()
    slices = {("overall", "all"): y == y, ("side", "(null)"): test["side"].isna(), ("target", "zero"): y == 0}
    for method, (lower, upper) in bounds.items():
        for (by, value), own in slices.items():
            found = evaluation.by(by, method).set_index("value").loc[value]
            covered, width = ((lower <= y) & (y <= upper))[own], (upper - lower)[own]
            assert (found["n"], found["coverage"]) == (own.sum(), pytest.approx(covered.mean()))
            assert found["miss_below"] == pytest.approx((y < lower)[own].mean())
            assert found["mean_width"] == pytest.approx(width.mean())
            assert found["median_width"] == pytest.approx(np.quantile(width, 0.5, method="lower"))
            assert found["interval_score"] == pytest.approx(oracles.winkler(y, lower, upper, 0.1)[own].mean())
            assert found["coverage_low"] == pytest.approx(
                binomtest(covered.sum(), own.sum()).proportion_ci(method="wilson").low
            )
    assert evaluation.overall["crossed"][0] == (test["lo"] > test["hi"]).sum() > 0
    assert evaluation.unlabelled_rows == {"y": 1}
    assert evaluation.by("x")["n"].tolist() == evaluation.by("width decile")["n"].tolist() == [100] * 10
    widest = np.sort(bounds["cqr"][1] - bounds["cqr"][0])[-100:]
    assert evaluation.by("width decile")["mean_width"].iloc[-1] == pytest.approx(widest.mean())


def test_infinite_bounds_give_valid_json(tmp_path):
    rows, test = given_bands(300), given_bands(300, 1)
    evaluation = CQR(target="y", tails="upper", quantile_model=GIVEN).fit(rows).evaluate(test)
    evaluation.save(tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
    upper = oracles.interval(rows, test, 0.1, tails="upper")[:, 1]
    assert metrics["coverage"] == pytest.approx((test["y"] <= upper).mean()) and metrics["miss_below"] == 0
    with pytest.raises(CQRError, match="already exists"):
        evaluation.save(tmp_path)


def test_groups_targets_and_levels_are_each_judged(rich_model):
    test = houses(900, seed=3)
    evaluation, out = rich_model.evaluate(test), rich_model.transform(test)
    expected = out["rooms"].between(out["rooms_lower_80"], out["rooms_upper_80"]).groupby(out["town"]).mean()
    found = evaluation.by("group").query("target == 'rooms' and alpha == 0.2").set_index("value")["coverage"]
    assert found.to_dict() == pytest.approx(expected.to_dict())
    evaluation.require_coverage([0.7, 0.9])
    with pytest.raises(CQRError, match=r"below min_coverage=0\.9"):
        evaluation.require_coverage(0.9)
    with pytest.raises(CQRError, match=r"evaluation\.overall"):
        _ = evaluation.coverage
