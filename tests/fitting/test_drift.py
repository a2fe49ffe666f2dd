import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQR, CQRError
from cqr_spark.fitting.drift import _excess
from tests import oracles
from tests.tables_for_tests import GIVEN, given_bands, houses


def stream():
    return houses(4000, seed=4).assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(4000) // 1000 * 31, "D")
    )


def test_a_steady_stream_raises_no_alarm_and_doubled_noise_is_caught_in_its_window(model, tmp_path):
    rows = stream()
    assert not model.monitor(rows, time_col="day", window="month").drifted
    signal = 3 * rows["area"] + 5 * (rows["town"] == "Bonn")
    rows.loc[3000:, "price"] = (2 * rows["price"] - signal)[3000:]
    drift = model.monitor(rows, time_col="day", window="month")
    assert drift.alarms[["check", "window"]].to_numpy().tolist() == [["coverage", "2024-04-01"]]
    out = model.transform(rows[3000:])
    assert drift.alarms["observed"][0] == pytest.approx(out["price"].between(out["lower"], out["upper"]).mean())
    drift.save(tmp_path)
    assert "coverage is too low in the window" in (tmp_path / "report.html").read_text()


def test_without_labels_moved_rows_and_new_groups_are_caught(rich_model):
    rows = houses(1000, seed=4).drop(columns=["price", "rooms"])
    assert not rich_model.monitor(rows).drifted
    rows.loc[:200, "town"], rows.loc[800:, "age"] = "Dorf", 1e4
    drift = rich_model.monitor(rows.assign(area=rows["area"] / 2))
    assert (
        set(drift.alarms["check"]) == {"cluster shift", "far rows", "unseen groups", "features"} and not drift.labelled
    )


@pytest.mark.parametrize(("calibration", "window"), [(99, 1000), (2999, 40_000)])
def test_p_values_allow_for_the_luck_of_calibration(calibration, window):
    rng = np.random.default_rng(0)
    misses = rng.binomial(window, rng.beta((calibration + 1) // 10, (calibration + 1) * 9 // 10, 20_000))
    p = _excess("", pd.DataFrame({"n": window, "missed": misses}), "missed", (calibration + 1) / 10, calibration + 1)
    assert np.mean(p["p_value"] < 0.05) == pytest.approx(0.05, abs=0.008)


def test_the_adaptive_level_moves_by_each_windows_misses():
    model = CQR(target="y", quantile_model=GIVEN).fit(given_bands(500))
    alpha = 0.1
    for seed, noise in ((1, 1.3), (2, 1.0)):
        window = given_bands(500, seed).assign(y=lambda f, noise=noise: f["x"] + noise * (f["y"] - f["x"]))
        out = model.transform(window)
        alpha += 0.5 * (0.1 - (~out["y"].between(out["lower"], out["upper"])).mean())
        model = model.recalibrate(window, adaptive=True)
        assert model.q_hat == oracles.threshold(oracles.cqr_scores(window), round(alpha, 6))


def test_matching_closes_most_of_a_covariate_shift():
    rows, new = given_bands(6000), given_bands(40_000, 1).query("x > 7")
    model = CQR(target="y", features="x", quantile_model=GIVEN).fit(rows)
    matched = model.recalibrate(rows, match=new.drop(columns="y"))
    before, after = (
        new["y"].between(out["lower"], out["upper"]).mean() for out in (model.transform(new), matched.transform(new))
    )
    assert before < 0.83 and after == pytest.approx(0.9, abs=0.02)
    assert matched.summary["effective_calibration_rows"] == pytest.approx(0.3 * 6000, rel=0.1)
    assert not matched.monitor(new[:3000]).drifted
    assert not model.recalibrate(rows, match=given_bands(100, 2)).monitor(given_bands(3000, 3)).drifted
    with pytest.raises(CQRError, match="unlike every labelled row"):
        model.recalibrate(rows, match=new.assign(x=new["x"] + 10))
    assert matched.explain(new[:50])["upper"].equals(matched.transform(new[:50])["upper"])
