"""Rows beyond the range of a feature, or later than the training rows. The noise is normal, so the truth is known."""

import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQR, LightGBMQuantiles
from cqr_spark.doubt.extension import OFFSET, SLOPE, extend
from cqr_spark.doubt.ranges import range_of
from cqr_spark.schema.times import dates_in_digits

TRUE_WIDTH = 2 * 1.645


def judged(model, rows):
    out = model.transform(rows)
    return rows["y"].between(out["lower"], out["upper"]).mean(), (out["upper"] - out["lower"]).mean() / TRUE_WIDTH, out


def days(level):
    rng = np.random.default_rng(0)
    day, x = np.arange(2100) // 3, rng.normal(size=2100)
    rows = pd.DataFrame({"date": pd.Timestamp("2021-03-01") + pd.to_timedelta(day, "D"), "x": x})
    rows["y"] = level(day) + 2 * x + rng.normal(size=2100)
    return rows[:1800], rows[1800:]


@pytest.mark.parametrize("quantile_model", [None, LightGBMQuantiles()])
def test_a_trend_carries_on_at_both_ends_and_the_width_grows(quantile_model):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-5, 15, 2000), rng.uniform(-8, -5, 300), rng.uniform(15, 18, 300), 40, 150]
    rows = pd.DataFrame({"x": x, "idle": rng.random(len(x)), "y": -2 * x + rng.normal(size=len(x))})
    model = CQR(target="y", quantile_model=quantile_model).fit(rows[:2000])
    coverage, _, out = judged(model, rows[2000:])
    usual = 1 if quantile_model is None else judged(model, rows[:2000])[1]
    assert coverage > 0.87 and (out["upper"] - out["lower"])[:-2].mean() < 2 * usual * TRUE_WIDTH
    assert out["prediction"][-2:].tolist() == pytest.approx([-80, -300], rel=0.1)
    assert (out["upper"] - out["lower"])[-3:].is_monotonic_increasing and out["caveat"].iloc[-1] == "out of range: x"
    assert judged(model, rows[:500].assign(idle=1.5))[1] == pytest.approx(judged(model, rows[:500])[1], rel=0.05)


@pytest.mark.parametrize("time_col", [None, "date"])
def test_a_trend_in_time_carries_on_and_tomorrow_has_no_caveat(time_col):
    past, future = days(lambda day: 50 - 0.08 * day)
    model = CQR(target="y", time_col=time_col).fit(past)
    coverage, width, out = judged(model, future)
    assert coverage > 0.85 and width < 1.5 and "date" in model.features
    assert not out["caveat"][:21].str.contains("date", na=False).any()
    assert model.transform(future.assign(date=pd.Timestamp("2026-01-01")))["caveat"].str.contains("date").all()


def test_dates_that_are_written_as_numbers_carry_their_trend_on():
    tables = days(lambda day: 0.03 * day)
    in_digits = [rows.assign(date=rows["date"].dt.strftime("%Y%m%d").astype(int)) for rows in tables]
    coverage, width, _ = judged(CQR(target="y").fit(in_digits[0]), in_digits[1])
    assert coverage > 0.85 and width < 1.5
    seconds = dates_in_digits(np.array([20240229, 20230229, 20231301, 20240100, 7, np.nan]))
    np.testing.assert_array_equal(seconds, [pd.Timestamp("2024-02-29").timestamp(), *[np.nan] * 5])


def test_the_latest_rows_train_too_and_their_step_does_not_widen_both_sides():
    past, future = days(lambda day: 12.0 * (day > 480))
    model = CQR(target="y", time_col="date").fit(past)
    assert model.summary["training_rows"] == 1800 and model.summary["calibration_rows"] == 450
    coverage, _, out = judged(model, future[:120])
    assert coverage > 0.85 and (out["y"] - out["prediction"]).abs().mean() < 1.3
    assert (out["prediction"] - out["lower"]).mean() < TRUE_WIDTH


def test_a_line_is_extended_as_it_is_and_noise_not_at_all():
    rng = np.random.default_rng(0)
    place, noise = -rng.random(5000), rng.normal(size=5000)
    assert extend(place, 0.5 + 7 * place + noise, np.ones(5000))[[OFFSET, SLOPE]] == pytest.approx([0.5, 7], abs=0.3)
    assert not extend(place, noise, np.ones(5000)).any()


def test_a_range_leaves_out_strays_but_not_a_rare_flag():
    assert range_of(np.r_[np.linspace(0, 10, 1000), 1e6, -50, np.nan, np.inf])[:2] == (0, 10)
    assert range_of(np.r_[np.zeros(1000), 1, 1])[:2] == (0, 1)
