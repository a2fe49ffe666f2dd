import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cqr_spark import CQRError
from cqr_spark.spark.exchange import collect
from cqr_spark.tables.reading import read_table
from cqr_spark.tables.writing import check_output


def test_parquet_from_pandas_keeps_its_times(spark, tmp_path):
    times = pd.to_datetime(["2024-03-31 02:30:00.000123", "1960-01-01 00:00:00.500000", None])
    pd.DataFrame({"t": times, "z": times.tz_localize("UTC")}).to_parquet(tmp_path / "a[1].parquet")
    found = collect(read_table(spark, str(tmp_path / "a[1].parquet")))
    assert found["t"].tolist() == times.tolist() and found["z"].tolist() == times.tz_localize("UTC").tolist()


def test_every_file_and_column_of_a_parquet_folder_is_read(spark, tmp_path):
    (tmp_path / "late").mkdir()
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"a": [2], "b": ["x"]}).to_parquet(tmp_path / "late/b.parquet")
    assert sorted(map(tuple, read_table(spark, str(tmp_path)).collect())) == [(1, None), (2, "x")]
    (tmp_path / "late").rename(tmp_path / "year=2024")
    with pytest.raises(CQRError, match="inside and outside"):
        read_table(spark, str(tmp_path))


@pytest.mark.parametrize("units", [("ns", "us"), ("us", "ns")])
def test_times_in_different_units_are_refused(spark, tmp_path, units):
    for name, unit in zip("ab", units):
        pq.write_table(pa.table({"t": pa.array([10**15], pa.timestamp(unit))}), tmp_path / f"{name}.parquet")
    with pytest.raises(CQRError, match="different units"):
        read_table(spark, str(tmp_path))


def test_a_file_among_csv_files_is_not_passed_over(spark, tmp_path):
    for name in ("a.csv", "b.csv.1"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(CQRError, match=r"b\.csv\.1"):
        read_table(spark, str(tmp_path))
    assert read_table(spark, f"{tmp_path}/*.csv").count() == 1


@pytest.mark.parametrize("name", ["_archive/old.csv", ".git/HEAD", "kept/part-0.parquet"])
def test_overwriting_spares_a_folder_with_hidden_files_of_the_users(spark, tmp_path, name):
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("keep")
    with pytest.raises(CQRError, match="no part of an output"):
        check_output(spark, str(tmp_path), overwrite=True)
