import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.engines import open_table
from cqr_spark.fitting.labels import Labels
from cqr_spark.fitting.splits import split_rows
from cqr_spark.schema.columns import Column
from cqr_spark.settings import Settings

ROWS = pd.DataFrame({"x": np.arange(2000.0), "donor": np.arange(2000) % 8, "day": np.arange(2000) // 100, "y": 1.0})


def split(frame, **settings):
    made = split_rows(
        open_table(frame), None, [Column("x", "number")], Labels(["y"], [[]]), Settings(target="y", **settings)
    )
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


def test_copies_of_a_row_fall_on_both_sides(engine):
    _, calibration = split(engine(ROWS.assign(x=ROWS["x"] % 2)))
    assert calibration["x"].value_counts().tolist() == pytest.approx([250, 250], abs=55)


def test_split_by_keeps_each_donor_on_one_side(engine):
    train, calibration = split(engine(ROWS), split_by="donor")
    assert calibration["donor"].nunique() == 2 and not set(train["donor"]) & set(calibration["donor"])


def test_time_col_calibrates_on_the_latest_rows(engine):
    train, calibration = split(engine(ROWS), time_col="day")
    assert (train["day"].max(), calibration["day"].min(), len(calibration)) == (14, 15, 500)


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
