"""What a planner orders from: quantiles and means, sums over a lead time, totals, holidays, and their own forecasts."""

import holidays
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cqr_spark import Around, CQRError, load
from tests.forecasting.panels import covered, forecast, hide_last, panel, quick
from tests.oracles import winkler

Z = stats.norm.ppf(0.95)


def test_quantiles_means_and_chances_follow_counts_of_every_size():
    rng = np.random.default_rng(0)
    rate = np.geomspace(0.3, 300, 300)[:, None]
    history = panel(rng.poisson(rate, (300, 120)), rate=rate)
    out = (
        quick(horizon=4, training_rows=40_000).fit(history).predict(history, quantiles=[0.5, 0.95], mean=True, above=2)
    )
    rate = np.repeat(rate, 4)
    assert list(out)[-5:] == ["p50", "p95", "prob_above_2", "mean", "status"] and (out["p95"] % 1 == 0).all()
    for part in np.split(np.arange(len(out)), 3):
        assert out["mean"][part].sum() == pytest.approx(rate[part].sum(), rel=0.05)
        assert stats.poisson.cdf(out["p95"], rate)[part].mean() >= 0.94
        assert stats.poisson.cdf(out["p95"] - 1, rate)[part].mean() <= 0.96
    assert np.abs(out["prob_above_2"] - stats.poisson.sf(2, rate)).mean() < 0.03


def test_series_that_come_back_to_life_do_not_inflate_the_means_and_tails_of_the_others():
    y = np.random.default_rng(6).normal(1_000, 30, (60, 120))
    y[:15] *= np.arange(120) // np.arange(20, 35)[:, None] % 2
    history = panel(y, range(120))
    out = quick(horizon=6, season=1).fit(history).predict(history, quantiles=[0.05, 0.95, 0.995], mean=True)
    assert out["p5"].tolist() == pytest.approx(out["lower"].tolist())
    assert out["p95"].tolist() == pytest.approx(out["upper"].tolist())
    steady = out[out["id"] >= 15]
    assert steady["mean"].mean() == pytest.approx(1_000, rel=0.01) and steady["p99_5"].mean() < 1_000 + 5 * 30


@pytest.mark.parametrize("walks", [False, True])
def test_sums_cover_and_are_about_as_narrow_as_they_can_be(walks):
    rng, horizon = np.random.default_rng(1), np.arange(1, 7)
    size = rng.lognormal(0, 1, (600, 1))
    noise = rng.normal(size=(600, 106))
    rows = panel(size * (500 + (noise.cumsum(axis=1) if walks else 20 * noise)), range(106))
    out = forecast(rows[rows["ds"] < 100], 6, cumulative=True, season=1, training_rows=40_000).merge(rows)
    out["sum"] = out.groupby("id")["y"].cumsum()
    assert covered(out, "sum").mean() == pytest.approx(0.9, abs=0.025)
    ideal = 2 * Z * size * np.sqrt(np.cumsum(horizon**2) if walks else 400 * horizon)
    assert ((out["upper"] - out["lower"]).to_numpy().reshape(-1, 6) / ideal).mean(axis=0) == pytest.approx(
        1.05, abs=0.15
    )


@pytest.fixture(scope="module")
def regions():
    rng = np.random.default_rng(2)
    level = rng.uniform(50, 150, (240, 1)) * (1 + 0.3 * (np.arange(157) % 7 > 4))
    shared = np.repeat(rng.normal(0, 2, (40, 157)), 6, axis=0)
    ids = np.arange(240)[:, None]
    return panel(level + shared + rng.normal(0, 8, level.shape), region=ids // 6, kind=np.array(["a", "b"])[ids % 2])


def test_totals_have_their_own_intervals_and_their_means_add_up(regions):
    history = hide_last(regions, 7)
    out = quick(horizon=7, totals=["region", "kind"], training_rows=40_000).fit(history).predict(history, mean=True)
    assert list(out)[:6] == ["id", "region", "kind", "level", "ds", "horizon"]
    series, region, kind, whole = (out[out["level"] == name] for name in ("series", "region", "kind", "total"))
    assert [len(own) / 7 for own in (series, region, kind, whole)] == [240, 40, 2, 1] and region["id"].isna().all()
    for totals, keys in ((region, ["region", "ds"]), (kind, ["kind", "ds"]), (whole, ["ds"])):
        assert totals["mean"].tolist() == pytest.approx(series.groupby(keys)["mean"].sum().tolist())
        assert totals["mean"].between(totals["lower"], totals["upper"]).all()
    truth = regions.groupby(["region", "ds"], as_index=False)["y"].sum()
    assert covered(region.merge(truth)).mean() == pytest.approx(0.9, abs=0.05)
    assert (region["upper"] - region["lower"]).mean() == pytest.approx(2 * Z * np.sqrt(6 * 64 + 36 * 4), rel=0.15)
    assert (whole["upper"] - whole["lower"]).mean() == pytest.approx(2 * Z * np.sqrt(240 * 64 + 40 * 144), rel=0.3)


def test_gaps_and_ragged_ends_do_not_dent_a_total(regions):
    rows = hide_last(regions[regions["id"] < 24], 7).dropna()
    rng, late = np.random.default_rng(3), rows["ds"] > rows["ds"].max() - pd.Timedelta(days=2)
    ahead = regions[(regions["id"] == 0) & (regions["ds"] > rows["ds"].max())]
    ragged = pd.concat([rows[late | (rng.random(len(rows)) > 0.05)].drop(rows.index[late & (rows["id"] == 5)]), ahead])
    fitted = quick(horizon=7, totals="region").fit(rows)
    clean, found = (fitted.predict(own, mean=True) for own in (rows, ragged))
    assert found["ds"].equals(clean["ds"])
    launched = fitted.predict(pd.concat([rows, ahead.assign(id=99)])).query("id == 99")
    assert launched["ds"].tolist() == clean["ds"][:7].tolist() and set(launched["status"]) == {"new"}
    assert found.query("level != 'series'")["mean"].tolist() == pytest.approx(
        clean.query("level != 'series'")["mean"].tolist(), rel=0.04
    )


def test_sums_of_totals_stay_right_on_a_day_when_some_series_are_closed():
    rows = panel(np.random.default_rng(7).normal(100, 5, (12, 200)), shop=np.arange(12)[:, None] // 6)
    rows = rows[(rows["id"] > 2) | (rows["ds"].dt.day_of_week != 5)]
    out = quick(horizon=5, totals="shop", cumulative=True).fit(rows).predict(rows, mean=True)
    assert out["mean"].tolist() == pytest.approx(out["prediction"].tolist(), rel=0.02)
    last = out[out["ds"] == out.query("level == 'total'")["ds"].max()].groupby("level")["mean"].sum()
    assert last.tolist() == pytest.approx([last["series"]] * 3)


def test_a_total_dips_when_some_of_its_series_close_for_a_holiday():
    days = pd.date_range("2023-01-01", "2024-12-26")
    rows = panel(np.random.default_rng(10).normal(100, 3, (8, len(days))), days, shop=np.arange(8)[:, None] // 4)
    off = rows["ds"].dt.date.isin(list(holidays.country_holidays("DE", years=[2023, 2024])))
    rows = rows[(rows["shop"] == 1) | ~off]
    history = rows[rows["ds"] < "2024-12-23"]
    fitted = quick(horizon=4, totals="shop", holidays="DE").fit(history)
    means = fitted.predict(history, mean=True).query("level == 'total'")["mean"]
    assert means.tolist() == pytest.approx([800, 800, 400, 400], rel=0.08)
    assert set(fitted.predict(rows)["status"]) == {"ok"}


def test_means_add_up_in_the_hour_that_the_clocks_repeat():
    times = pd.date_range(end="2024-11-02 22:00", periods=300, freq=pd.offsets.Hour(), tz="America/Chicago")
    rows = panel(np.random.default_rng(11).normal(100, 3, (4, 300)), times, shop="a")
    out = quick(horizon=6, totals="shop").fit(rows).predict(rows, mean=True)
    assert out["mean"].tolist() == pytest.approx(np.where(out["level"] == "series", 100, 400), rel=0.03)


def test_the_means_of_slow_movers_add_up_to_their_sales():
    rng = np.random.default_rng(8)
    history = panel((rng.random((300, 100)) < 0.08) * (1 + rng.poisson(3, (300, 100))), range(100))
    out = quick(horizon=4, season=1, training_rows=40_000).fit(history).predict(history, mean=True)
    assert out["mean"].mean() == pytest.approx(0.08 * 4, rel=0.25)


def test_covariates_as_a_join_leaves_them():
    rng, shape = np.random.default_rng(9), (20, 160)
    promo, closed = rng.random(shape) < 0.15, rng.random(shape) < 0.05
    level = 100 * (1 + promo) * ~closed
    rows = panel(level * rng.lognormal(0, 0.05, shape), promo=np.where(promo, 1, np.nan), closed=closed, level=level)
    past = rows["ds"] < rows["ds"].max() - pd.Timedelta(days=9)
    future = rows[~past].assign(ds=lambda f: f["ds"].dt.tz_localize("Asia/Tokyo"))
    out = quick(horizon=10, known=["promo", "closed"]).fit(rows[past]).predict(rows[past], future=future).merge(rows)
    off = (out["prediction"] - out["level"]).abs().groupby(out["level"]).mean()
    assert off.index.tolist() == [0, 100, 200] and (off < [1, 3, 6]).all()


def test_holidays_are_foreseen_and_a_day_of_closure_is_skipped():
    days = pd.date_range("2021-01-01", "2024-05-12")
    off = np.array([day in holidays.country_holidays("FR", years=day.year) for day in days])
    rows = panel(np.where(off, 30, 100) * np.random.default_rng(4).lognormal(0, 0.05, (8, len(days))), days, off=off)
    history, later = rows[rows["ds"] < "2024-04-29"], rows[rows["ds"] >= "2024-04-29"]
    fitted = quick(horizon=14, holidays="fr").fit(history)
    out = fitted.predict(history).merge(later)
    assert out["off"].sum() == 24 and out["prediction"].tolist() == pytest.approx(
        np.where(out["off"], 30, 100), rel=0.12
    )
    assert fitted.predict(history[~history["off"]])["ds"][:11].tolist() == later[~later["off"]]["ds"][:11].tolist()
    with pytest.raises(CQRError, match=r"country's code .* 'Atlantis'"):
        quick(horizon=1, holidays="Atlantis")


def test_groups_get_their_own_thresholds_and_can_be_changed_later(regions):
    fitted = quick(horizon=2, static=["kind", "region"], calibrate_by="kind").fit(regions)
    assert {name.partition(" | ")[2] for name in fitted.thresholds["group"]} == {"a", "b", ""}
    again = fitted.recalibrate(regions, calibrate_by=[], adaptive=True)
    assert not again.thresholds["group"].str.contains(" | ", regex=False).any()
    assert again.predict(regions)["prediction"].equals(fitted.predict(regions)["prediction"])
    with pytest.raises(CQRError, match=r"calibrate_by names 'kind'. Add it to static"):
        quick(horizon=2, calibrate_by="kind")


@pytest.fixture(scope="module")
def planned():
    """Items of very different sizes, and a planner's forecasts, which know of swings that the history does not show."""
    rng = np.random.default_rng(5)
    size = np.geomspace(5, 50_000, 450)[:, None]
    plan = size * rng.lognormal(0, 0.25, (450, 64))
    rows = panel(plan + 0.08 * size * rng.normal(size=plan.shape), range(64), yhat=plan, size=size)
    return rows, rows[rows["ds"] >= 44].assign(cutoff=lambda f: f["ds"] // 4 * 4 - 1)[["id", "ds", "cutoff", "yhat"]]


def test_intervals_around_a_teams_own_forecasts_suit_items_of_every_size(planned, tmp_path):
    rows, forecasts = planned
    history, new = rows.loc[rows["ds"] < 60, ["id", "ds", "y"]], forecasts[forecasts["ds"] >= 60]
    quick(horizon=4, season=1, quantile_model=Around("yhat")).fit(history, forecasts=forecasts).save(tmp_path / "f")
    fitted = load(tmp_path / "f")
    out = fitted.predict(history, forecasts=new.drop(columns="cutoff")).merge(rows)
    assert out["prediction"].equals(out["yhat"]) and covered(out, "prediction").all()
    assert covered(out).groupby(out["id"] // 150).mean().tolist() == pytest.approx([0.9] * 3, abs=0.04)
    ideal = winkler(out["y"], out["yhat"] - Z * 0.08 * out["size"], out["yhat"] + Z * 0.08 * out["size"], 0.1)
    assert np.mean(winkler(out["y"], out["lower"], out["upper"], 0.1) / out["size"]) < 1.1 * np.mean(
        ideal / out["size"]
    )

    assert fitted.predict(history, forecasts=new[1:])["status"][:2].tolist() == ["missing_forecast", "ok"]
    with pytest.raises(CQRError, match="No row of `forecasts` is for a step after"):
        fitted.predict(history, forecasts=forecasts[forecasts["ds"] < 60])
    with pytest.raises(CQRError, match="need `forecasts`"):
        fitted.predict(history)
    with pytest.raises(CQRError, match="Series 0 of `forecasts` has 2 rows for the time 60"):
        fitted.predict(history, forecasts=pd.concat([new, new[:1]]))


def test_sums_of_a_teams_own_forecasts(planned):
    rows, forecasts = planned
    history = rows.loc[rows["ds"] < 60, ["id", "ds", "y"]]
    forecaster = quick(horizon=4, season=1, quantile_model=Around("yhat"), cumulative=True)
    out = forecaster.fit(history, forecasts=forecasts).predict(history, forecasts=forecasts).merge(rows)
    sums = out.groupby("id")[["y", "yhat"]].cumsum()
    assert out["prediction"].tolist() == pytest.approx(sums["yhat"].tolist())
    assert covered(out.assign(y=sums["y"])).mean() == pytest.approx(0.9, abs=0.04)
