import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.engines import open_table
from cqr_spark.fitting.labels import Labels
from cqr_spark.fitting.splits import split_rows, survey_rows
from cqr_spark.schema.columns import Column
from cqr_spark.settings import Settings

ROWS = pd.DataFrame({"x": np.arange(2000.0), "donor": np.arange(2000) % 8, "day": np.arange(2000) // 100, "y": 1.0})


def split(frame, **settings):
    table, features, labels = open_table(frame), [Column("x", "number")], Labels(["y"], [[]])
    survey = survey_rows(table, features, labels, settings.get("time_col"), [])
    made = split_rows(table, None, features, features, False, labels, survey, Settings(target="y", **settings))
    sides = (
        side.fetch([], **{name: side.read(Column(name, "number")) for name in ROWS})[1]
        for side in (made.training, made.calibration)
    )
    return [side.sort_values("x", ignore_index=True) for side in sides]


def test_a_random_split_takes_every_row_once_in_any_order(engine):
    train, calibration = split(engine(ROWS))
    assert sorted([*train["x"], *calibration["x"]]) == ROWS["x"].tolist()
    assert len(calibration) == pytest.approx(500, abs=70)
    assert split(engine(ROWS[::-1]))[1].equals(calibration)
    assert not split(engine(ROWS), seed=1)[1].equals(calibration)


def test_copies_stay_on_one_side_but_a_common_row_falls_on_both(engine):
    """Each x from 2 up has three rows, whose labels differ. 0 has one label, and 1 has many."""
    number = np.arange(2000)
    rows = ROWS.assign(x=np.where(number < 800, number % 2, number // 3), y=np.where(number % 2, number, 0) * 1.0)
    train, calibration = split(engine(rows))
    assert set(train["x"]) & set(calibration["x"]) == {0, 1}
    assert calibration["x"].value_counts()[[0, 1]].tolist() == pytest.approx([100, 100], abs=35)


def test_split_by_keeps_each_donor_on_one_side(engine):
    train, calibration = split(engine(ROWS), split_by="donor")
    assert calibration["donor"].nunique() == 2 and not set(train["donor"]) & set(calibration["donor"])


def test_time_col_calibrates_on_the_latest_rows_and_offers_all_to_training(engine):
    train, calibration = split(engine(ROWS), time_col="day")
    assert (len(train), calibration["day"].min(), len(calibration)) == (2000, 15, 500)


def test_rows_beyond_the_cap_calibrate_only_in_a_random_split(engine, caplog):
    train, calibration = split(engine(ROWS), max_training_mb=0.0064)  # 400 rows of two doubles.
    assert len(train) == pytest.approx(400, abs=65) and len(train) + len(calibration) == 2000
    assert "max_training_mb" in caplog.text
    train, calibration = split(engine(ROWS), max_training_mb=0.0064, time_col="day")
    assert len(train) == pytest.approx(400, abs=65) and len(calibration) == 500


@pytest.mark.parametrize(
    ("settings", "words"), [({"split_by": "one"}, "single value"), ({"time_col": "gap"}, "missing in 1 rows")]
)
def test_a_split_that_cannot_be_made_says_why(engine, settings, words):
    with pytest.raises(CQRError, match=words):
        split(engine(ROWS.assign(one=1, gap=ROWS["x"].where(ROWS["x"] > 0))), **settings)
