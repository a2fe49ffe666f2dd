import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError
from cqr_spark.quantile_models.columns import Column
from cqr_spark.settings import Settings
from cqr_spark.spark.exchange import collect
from cqr_spark.spark.inputs import Table, as_spark
from cqr_spark.spark.labels import Labels
from cqr_spark.spark.splits import split_rows

ROWS = pd.DataFrame({"x": np.arange(2000.0), "donor": np.arange(2000) % 8, "day": np.arange(2000) // 100, "y": 1.0})


def split(frame, **settings):
    made = split_rows(
        Table(frame), None, [Column("x", "number")], Labels(["y"], [[]]), Settings(target="y", **settings)
    )
    return [collect(side.frame).sort_values("x", ignore_index=True) for side in (made.training, made.calibration)]


def test_a_random_split_takes_every_row_once_for_any_partitioning(spark):
    train, calibration = split(as_spark(ROWS))
    assert sorted([*train["x"], *calibration["x"]]) == ROWS["x"].tolist()
    assert len(calibration) == pytest.approx(500, abs=70)
    assert split(as_spark(ROWS[::-1]).repartition(7))[1].equals(calibration)
    assert not split(as_spark(ROWS), seed=1)[1].equals(calibration)


def test_copies_of_a_row_fall_on_both_sides(spark):
    _, calibration = split(as_spark(ROWS.assign(x=ROWS["x"] % 2)).repartition(3))
    assert calibration["x"].value_counts().tolist() == pytest.approx([250, 250], abs=55)


def test_split_by_keeps_each_donor_on_one_side(spark):
    train, calibration = split(as_spark(ROWS), split_by="donor")
    assert calibration["donor"].nunique() == 2 and not set(train["donor"]) & set(calibration["donor"])


def test_time_col_calibrates_on_the_latest_rows(spark):
    train, calibration = split(as_spark(ROWS), time_col="day")
    assert (train["day"].max(), calibration["day"].min(), len(calibration)) == (14, 15, 500)


def test_rows_beyond_the_cap_calibrate_only_in_a_random_split(spark, caplog):
    train, calibration = split(as_spark(ROWS), max_training_mb=0.0064)  # 400 rows of two doubles.
    assert len(train) == pytest.approx(400, abs=65) and len(train) + len(calibration) == 2000
    assert "max_training_mb" in caplog.text
    train, calibration = split(as_spark(ROWS), max_training_mb=0.0064, time_col="day")
    assert len(train) == pytest.approx(400, abs=65) and len(calibration) == 500


@pytest.mark.parametrize(
    ("settings", "words"), [({"split_by": "one"}, "single value"), ({"time_col": "gap"}, "missing in 1 rows")]
)
def test_a_split_that_cannot_be_made_says_why(spark, settings, words):
    with pytest.raises(CQRError, match=words):
        split(as_spark(ROWS.assign(one=1, gap=ROWS["x"].where(ROWS["x"] > 0))), **settings)
