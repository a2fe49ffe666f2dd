"""Parquet to Parquet in Arrow. The oracle is the same job with Spark's own reader, UDF and writer."""

import datetime
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cqr_spark import CQR
from cqr_spark.cli import jobs
from cqr_spark.cli.main import main
from cqr_spark.tables.locations import list_table
from cqr_spark.tables.parquet import parts, pieces, scoring
from tests.tables_for_tests import QUICK, houses


@pytest.fixture
def here(spark, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pieces, "_LEAST_BYTES", 1)  # So that few rows make several tasks.
    model.save("model")
    return tmp_path


def run(line):
    main(line.split())


def both_ways(spark, line, capsys):
    """Run a job each way, require the same rows, types, folders and summary, and return the rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "write_table", None)
        main([*line.split(), "--output", "quick", "--overwrite", "--verbose"])
    said = capsys.readouterr().out
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "parquet_job", lambda *_: None)
        main([*line.split(), "--output", "plain", "--overwrite", "--verbose"])
    assert sorted(said.replace("quick", "plain")) == sorted(capsys.readouterr().out)
    quick, plain = (spark.read.parquet(os.path.abspath(name)) for name in ("quick", "plain"))
    assert quick.schema == plain.schema
    rows, expected = (frame.orderBy("age").collect() for frame in (quick, plain))
    assert list(map(repr, rows)) == list(map(repr, expected))
    folders = [{one.parent.relative_to(name) for one in Path(name).rglob("part-*")} for name in ("quick", "plain")]
    assert folders[0] == folders[1]
    return rows


def every_type(rows, seed):
    rng, base = np.random.default_rng(seed), houses(rows, seed)

    def some(values, kind=None):
        return pa.array(values, kind, mask=rng.random(rows) < 0.1)

    numbers = rng.integers(6, size=rows)
    times = rng.integers(-(10**18), 2 * 10**18, rows)
    more = {
        "big": some(numbers + 2**60),
        "small": some(numbers, pa.uint8()),
        "huge": some(numbers.astype(np.uint64) + np.uint64(2**63)),
        "single": some(np.where(numbers == 0, np.nan, numbers / 10).astype(np.float32)),
        "flag": some(numbers > 2),
        "money": some([Decimal(int(one)) / 100 for one in times % 10**7], pa.decimal128(9, 2)),
        "day": some(numbers.astype(np.int32) * 4000 - 3000).cast(pa.date32()),
        "local": some(times).cast(pa.timestamp("ns")),
        "instant": some(times // 1000).cast(pa.timestamp("us", "Asia/Tokyo")),
        "a.b `c`": some(np.array(["", "a/b", "ü=%20", "x y", "A:1", "?"])[numbers]).dictionary_encode(),
        "spelt": some([f"2024-0{one + 1}-11" for one in numbers], pa.large_string()),
        "vector": some([[float(one), 1.5] for one in numbers], pa.list_(pa.float32())),
        "record": some([{"a": int(one), "b": ["x"]} for one in numbers]),
        "pairs": pa.array([[("k", int(one))] for one in numbers], pa.map_(pa.string(), pa.int64())),
        "bytes": some([bytes([one]) for one in numbers]),
    }
    return pa.table({name: base[name] for name in base} | more)


@pytest.mark.slow
def test_every_type_is_read_carried_and_partitioned_as_spark_does(here, spark, capsys):
    train = every_type(600, 0)
    features = [name for name in train.column_names if name not in ("price", "record", "pairs", "bytes")]
    told = {"features": features, "categorical": ["big", "single", "flag", "day"], "quantile_model": QUICK}
    CQR(target="price", **told).fit(train).save("typed")
    pq.write_table(every_type(300, 1), "new.parquet", row_group_size=70)
    assert len(both_ways(spark, "predict --model typed --input new.parquet --mean", capsys)) == 300
    renamed = [name.replace("a.b `c`", "odd") for name in train.column_names]
    pq.write_table(every_type(300, 1).rename_columns(renamed), "new.parquet")
    both_ways(spark, "predict --model model --input new.parquet --partition-by Odd flag", capsys)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["single", "day", "big", "caveat"])
def test_folders_are_named_as_spark_names_them(here, spark, capsys, column):
    pq.write_table(every_type(60, 1), "new.parquet")
    both_ways(spark, f"predict --model model --input new.parquet --partition-by {column}", capsys)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["predict --quantiles 0.5 --prefix our_", "explain --trace", "attribute"])
def test_partitions_and_differing_columns(here, spark, capsys, job):
    for i, town in enumerate(["Aue", "K%C3%B6ln", "__HIVE_DEFAULT_PARTITION__"]):
        folder = here / f"in/town={town}/code=00{i}/at=2024-0{3 * i + 1}-01 10%3A00%3A00/n={i}"
        folder.mkdir(parents=True)
        rows = houses(50, seed=i).drop(columns="town").assign(**{f"only {i}": i})
        rows.drop(columns=["rooms"] * (i == 1)).to_parquet(folder / "a.parquet")
        rows[:0].to_parquet(folder / "empty.parquet")
    rows = both_ways(spark, f"{job} --model model --input in", capsys)
    assert {(row.town, row.code) for row in rows} == {("Aue", "000"), ("Köln", "001"), (None, "002")}


@pytest.mark.slow
def test_sparks_own_files_with_early_and_late_times(here, spark, capsys):
    when = [datetime.datetime(year, 6, 1, 12, 0, 0, 7, datetime.UTC) for year in (1500, 1950, 2024, 9999)]
    frame = spark.createDataFrame(
        [(1.0, float(i), "Aue", 2, at) for i, at in enumerate(when)], ["area", "age", "town", "rooms", "at"]
    )
    frame.write.parquet(str(here / "in"))
    both_ways(spark, "predict --model model --input in", capsys)
    assert pq.read_schema(next(Path("quick").glob("part*"))).field("at") == pa.field("at", pa.timestamp("ns"))


@pytest.mark.parametrize("group", [1, 37, 5_000])
@pytest.mark.parametrize("slots", [1, 3, 8])
def test_pieces_hold_each_row_once_and_in_order(tmp_path, monkeypatch, group, slots):
    monkeypatch.setattr(pieces, "_LEAST_BYTES", 1)
    monkeypatch.setattr(pieces, "_BYTES_TO_OPEN", 0)
    monkeypatch.setattr(pieces, "_BATCH_ROWS", 64)
    for i, rows in enumerate(np.split(np.arange(2_000), [3, 3, 1_900])):
        pq.write_table(pa.table({"n": rows}), tmp_path / f"{i}.parquet", row_group_size=group)
    tasks = pieces.cut(list_table(str(tmp_path)), slots)
    found = [
        [n for batch in pieces.read(own, pa.schema({"n": pa.int64()}), "UTC") for n in batch["n"].tolist()]
        for own in tasks
    ]
    assert [n for own in found for n in own] == list(range(2_000))
    sizes = [sum(piece.size for piece in own) for own in tasks]
    assert max(sizes) <= 1.4 * sum(sizes) / slots


def test_long_repeated_text_comes_in_small_batches(tmp_path):
    pq.write_table(pa.table({"note": ["x" * 50_000] * 2_000}), tmp_path / "a.parquet")
    (own,) = pieces.cut(list_table(str(tmp_path)), 1)
    sizes = [batch.nbytes for batch in pieces.read(own, pa.schema({"note": pa.string()}), "UTC")]
    assert sum(sizes) > 100_000_000 and max(sizes) < 50_000_000


@pytest.mark.slow
def test_files_that_spark_passes_over_and_fields_in_another_case(here, spark, capsys):
    Path("in").mkdir()
    for seed, name in enumerate(["0.parquet", "_old.parquet", "1.parquet._COPYING_"]):
        houses(4, seed).assign(zero=-0.0).to_parquet(f"in/{name}")
    assert len(both_ways(spark, "predict --model model --input in/* --partition-by zero", capsys)) == 4
    if spark.version < "4":
        pytest.skip("Spark 3 itself refuses fields that differ in case")
    for seed, name in enumerate("aA"):
        houses(4, seed).assign(record=[[{name: 7}]] * 4).to_parquet(f"in/{seed}.parquet")
    run("predict --model model --input in --output out")
    assert pq.read_table("out")["record"].to_pylist() == [[{"a": 7}]] * 8


def test_a_value_that_cannot_name_a_folder_is_refused(here, monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_BYTES", 10**9)
    houses(4).assign(note="x" * 300).to_parquet("new.parquet")
    with pytest.raises(SystemExit, match="'note' has a value that cannot name a folder"):
        run("predict --model model --input new.parquet --output out --partition-by note")


def test_more_folders_than_files_may_be_open(here, monkeypatch, model):
    monkeypatch.setattr(pieces, "_LEAST_BYTES", 10**9)
    monkeypatch.setattr(pieces, "_BATCH_ROWS", 50)
    monkeypatch.setattr(parts, "_HELD_BYTES", 1)
    monkeypatch.setattr(parts, "_MOST_OPEN", 3)
    rows = houses(300, seed=4).assign(shop=lambda frame: frame.index % 7)
    rows.to_parquet("new.parquet")
    run("predict --model model --input new.parquet --output out --partition-by shop")
    found = pd.read_parquet("out").astype({"shop": int}).sort_values("age", ignore_index=True)
    pd.testing.assert_frame_equal(found, model.transform(rows).sort_values("age", ignore_index=True), check_like=True)


def test_a_task_that_runs_twice_repeats_no_row(here, monkeypatch, model):
    def twice(spark, work, task, tasks):
        return [[work(task, own), work(task, own)][i % 2] for i, own in enumerate(tasks)]

    monkeypatch.setattr(scoring, "_run", twice)
    houses(400, seed=4).to_parquet("new.parquet")
    run("predict --model model --input new.parquet --output out")
    pd.testing.assert_frame_equal(pd.read_parquet("out"), model.transform(houses(400, seed=4)), check_exact=True)
    assert sorted(os.listdir()) == ["model", "new.parquet", "out"]


def test_a_job_that_fails_leaves_the_old_output(here):
    houses(400, seed=4).to_parquet("new.parquet")
    line = "predict --model model --input new.parquet --output out --overwrite --max-caveats 0.1"
    run(line)
    before = pd.read_parquet("out")
    for rows, words in ((houses(400).assign(area=np.nan), "have a caveat"), (houses(400)[:0], "has no rows")):
        pq.write_table(pa.Table.from_pandas(rows, pq.read_schema("new.parquet")), "new.parquet")
        with pytest.raises(SystemExit, match=words):
            run(line)
        pd.testing.assert_frame_equal(pd.read_parquet("out"), before)


@pytest.mark.slow
def test_dates_in_the_old_calendar_are_left_to_spark(here, spark):
    frame = spark.createDataFrame(houses(9)).selectExpr("*", "DATE '1200-03-01' AS day")
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    try:
        frame.repartition(2).write.parquet(str(here / "in"))
    finally:
        spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED")
    run("predict --model model --input in --output out")
    assert set(pq.read_table("out")["day"].to_pylist()) == {datetime.date(1200, 3, 1)}
