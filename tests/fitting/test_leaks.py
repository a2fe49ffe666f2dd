"""Copies, keys and rows that trained, each of which would make calibration scores too small."""

import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQR, CQRError, LightGBMQuantiles
from cqr_spark.fitting import training
from cqr_spark.schema.keys import names_things
from tests.tables_for_tests import QUICK, houses

EAGER = LightGBMQuantiles(n_estimators=40, num_leaves=64, learning_rate=0.4, min_data_in_leaf=2)
"""Learns single rows by heart, so that any leak shows."""
ROWS, NEW = houses(700), houses(3000, seed=1)


def fit(rows, model=EAGER, **settings):
    return CQR(target="price", quantile_model=model, n_clusters=2, **settings).fit(rows)


def coverage(model, rows):
    out = model.transform(rows)
    return rows["price"].between(out["lower"], out["upper"]).mean()


def test_a_table_loaded_four_times_gives_the_bands_of_the_clean_one():
    clean, loaded = fit(ROWS), fit(pd.concat([ROWS] * 4).assign(row=range(2800)))
    assert loaded.features == clean.features and loaded.summary["training_rows"] == 4 * clean.summary["training_rows"]
    assert loaded.transform(NEW.assign(row=0))["prediction"].equals(clean.transform(NEW)["prediction"])
    assert coverage(loaded, NEW) > 0.86


@pytest.mark.parametrize("spoil", ["joined", "revised"])
def test_copies_that_differ_in_a_joined_column_or_their_label_stay_together(spoil):
    rng = np.random.default_rng(0)
    rows = ROWS.loc[ROWS.index.repeat(rng.integers(2, 5, len(ROWS)))]
    if spoil == "revised":
        rows = rows.assign(price=rows["price"] + rng.normal(0, 0.01, len(rows)))
    rows, new = (
        one.assign(agent=rng.choice(list("abcdef"), len(one)), fee=rng.random(len(one))) if spoil == "joined" else one
        for one in (rows, NEW)
    )
    assert coverage(fit(rows), new) > 0.86


@pytest.mark.parametrize("whole", [False, True])
def test_a_table_of_few_distinct_rows_is_still_split_row_by_row(whole):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.integers(2, size=9000), "b": rng.integers(6, size=9000)})
    rows["price"] = (4 * rows["a"] * (rows["b"] % 3) + rng.normal(size=9000)).round(0 if whole else 9)
    model = fit(rows[:4000], QUICK)
    assert model.summary["calibration_rows"] == pytest.approx(1000, abs=90)
    out = model.transform(rows[4000:])
    assert coverage(model, rows[4000:]) > 0.88 and (out["upper"] - out["lower"]).mean() < 4.2
    assert model.recalibrate(rows[4000:]).summary["calibration_rows"] == 5000  # They equal others only by chance.


@pytest.mark.parametrize(
    ("name", "values"),
    [("id", np.arange(700)), ("Unnamed: 0", np.arange(700) * 10.0 + 5000), ("n", np.cumsum(np.arange(700) % 97 + 50))],
)
def test_a_key_is_no_feature_unless_it_is_named(name, values, caplog):
    rows = ROWS.sort_values("price").assign(**{name: values})
    model = fit(rows, QUICK)
    assert name not in model.features and f"Not a feature: {name!r} (a row number or key" in caplog.text
    assert name in fit(rows, QUICK, features=["area", name]).features


def test_whole_measurements_and_days_stay_features():
    rng = np.random.default_rng(0)
    rows = ROWS.assign(cents=rng.integers(10**7, size=700), day=range(700), floor=rng.integers(30_000, size=700))
    assert {"cents", "day", "floor"} <= set(fit(rows, QUICK).features)


def test_names_that_identify_things():
    assert all(map(names_things, ["patient", "PatientID", "customerid", "subject#", "store_no", "id_user", "SKU"]))
    assert not any(map(names_things, ["patient_age", "humid", "number_of_rooms", "day_id", "price_index", "stores"]))


def test_calibration_leaves_out_rows_that_trained_and_refuses_only_those(engine):
    estimator = CQR(target="price", quantile_model=QUICK, n_clusters=2)
    model = estimator.fit(ROWS, calibration=NEW[:300])
    mixed = model.recalibrate(engine(pd.concat([ROWS[:200].astype({"area": "float32"}), NEW[:300]])))
    assert mixed.summary["trained_rows_left_out"] == 200 and mixed.q_hat == model.q_hat
    with pytest.raises(CQRError, match="700 of the 700 labelled rows of the calibration table also trained"):
        estimator.fit(ROWS, calibration=engine(ROWS))


def test_copies_under_several_values_of_split_by_do_not_calibrate():
    model = fit(pd.concat([ROWS] * 2).assign(visit=range(1400)), split_by="visit")
    assert model.summary["trained_rows_left_out"] > 200 and coverage(model, NEW) > 0.85


def test_a_model_that_keeps_only_some_hashes_estimates_the_overlap(monkeypatch):
    monkeypatch.setattr(training, "_HASHES_KEPT", 200)
    model = CQR(target="price", quantile_model=QUICK).fit(ROWS, calibration=NEW)
    with pytest.raises(CQRError, match=r"About [45]\d% of the rows of the table also trained"):
        model.recalibrate(pd.concat([ROWS, NEW[:700]]))
    assert model.recalibrate(NEW).q_hat == model.q_hat
