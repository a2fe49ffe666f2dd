import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cqr_spark import CQRError
from cqr_spark.engines.spark.exchange import collect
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


def test_a_linked_folder_is_read_too(spark, tmp_path):
    for folder in ("in/jan", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.csv").write_text("a,b\n1,2\n")
    (tmp_path / "in/feb").symlink_to(tmp_path / "elsewhere")
    assert read_table(spark, str(tmp_path / "in")).count() == 2


def test_a_file_among_csv_files_is_not_passed_over(spark, tmp_path):
    for name in ("a.csv", "b.csv.1"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(CQRError, match=r"b\.csv\.1"):
        read_table(spark, str(tmp_path))
    assert read_table(spark, f"{tmp_path}/*.csv").count() == 1


@pytest.mark.parametrize("name", ["_archive/old.csv", ".git/HEAD", "kept/part-0.parquet", "part-1 draft.docx"])
def test_overwriting_spares_a_folder_with_hidden_files_of_the_users(spark, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("keep")
    with pytest.raises(CQRError, match="no part of an output"):
        check_output(spark, str(tmp_path), overwrite=True)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_partition_values_come_back_as_they_are_written(spark, tmp_path, ending):
    for folder in ("zip=02134/ver=1.1/code=1d/year=2024/rate=0.5", "zip=10001/ver=1.10/code=2/year=2025/rate=2.0"):
        (tmp_path / folder).mkdir(parents=True)
        getattr(pd.DataFrame({"a": [1, 1]}), f"to_{ending}")(tmp_path / folder / f"part.{ending}", index=False)
    found = {tuple(row) for row in read_table(spark, str(tmp_path)).collect()}
    assert found == {(1, "02134", "1.1", "1d", 2024, 0.5), (1, "10001", "1.10", "2", 2025, 2.0)}


@pytest.mark.parametrize("place", ["t", "t/year=1", "t/*/*.parquet", "."])
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_delta_table_is_never_read_or_replaced_as_plain_files(spark, tmp_path, scheme, place):
    for folder in ("_delta_log", "year=1"):
        (tmp_path / "t" / folder).mkdir(parents=True)
    (tmp_path / "t/_delta_log/0.json").write_text("{}")
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "t/year=1/part-0.parquet")
    with pytest.raises(CQRError, match="Delta table"):
        read_table(spark, f"{scheme}{tmp_path}/{place}")
    with pytest.raises(CQRError, match=r"Delta table|no part of an output"):
        check_output(spark, f"{scheme}{tmp_path}/{place}", overwrite=True)
