"""Jobs on a file system that is not local, and on Delta tables. `test_storage.py` sets both up, and runs these."""

import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from cqr_spark import CQRError, CQRModel
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.session import SMALL_JOB, get_session
from cqr_spark.storage import store
from cqr_spark.storage.files import open_files
from tests.tables_for_tests import houses

STORAGE, CONNECT = os.environ["STORAGE"], "SPARK_REMOTE" in os.environ
classic = pytest.mark.skipif(CONNECT, reason="Spark Connect cannot name or rename a file")
NEW = houses(100, seed=1)


@pytest.fixture(scope="module")
def spark():
    conf = dict(pair.split("=", 1) for pair in os.environ.get("STORAGE_CONF", "").split())
    return get_session({} if CONNECT else SMALL_JOB | conf)


@pytest.fixture(scope="module")
def model(spark):
    as_spark(houses(600)).write.format("delta").save(f"{STORAGE}/train")
    as_spark(NEW).write.parquet(f"{STORAGE}/new")
    run("fit --input @/train --target price --model @/model --quantile-model lightgbm")
    return CQRModel.load(f"{STORAGE}/model")


def run(line):
    main([*line.replace("@", STORAGE).split(), "--verbose"])


def put(path, content, tmp_path):
    (tmp_path / "upload").write_bytes(content)
    open_files(STORAGE)[0].upload(tmp_path / "upload", f"{STORAGE}/{path}")


def assert_scored(frame, model, rows=NEW, prefix=""):
    assert sorted(collect(frame)[f"{prefix}upper"]) == sorted(model.transform(rows)["upper"])


@pytest.mark.parametrize("where", ["storage", "file URI", "path"])
def test_a_delta_folder_is_read_and_replaced_through_its_log(spark, model, tmp_path, where):
    root = {"storage": f"{STORAGE}/a b", "file URI": f"file://{tmp_path}", "path": str(tmp_path)}[where]
    for rows in (houses(100, seed=2), NEW):
        as_spark(rows).write.format("delta").mode("overwrite").save(f"{root}/in")
    as_spark(houses(7)).write.format("delta").partitionBy("town").save(f"{root}/out")
    flags = ["predict", f"--model={STORAGE}/model", f"--input={root}/in", f"--output={root}/out"]
    with pytest.raises(SystemExit, match="already exists"):
        main(flags)
    main([*flags, "--overwrite"])
    assert_scored(spark.read.format("delta").load(f"{root}/out"), model)
    assert spark.read.format("delta").option("versionAsOf", 0).load(f"{root}/out").count() == 7
    with pytest.raises(SystemExit, match="in the Delta table"):
        main([*flags[:2], f"--input={root}/out/town=Aue", f"--output={root}/other"])


def test_delta_tables_by_name_keep_their_history_and_are_not_cut_by_their_views(spark, model, tmp_path):
    as_spark(houses(600)).write.format("delta").saveAsTable("sales")
    as_spark(houses(7)).write.format("delta").option("path", f"{STORAGE}/external").saveAsTable("outside")
    as_spark(houses(7)).write.format("delta").saveAsTable("managed")
    run("fit --input table:sales --target price --model @/by_name --quantile-model lightgbm")
    assert CQRModel.load(f"{STORAGE}/by_name").q_hat == model.q_hat
    run(f"evaluate --model @/model --input table:sales --output {tmp_path}")
    assert json.loads((tmp_path / "metrics.json").read_text())["n"] == 600
    for name in ("outside", "managed"):
        run(f"predict --model @/model --input @/new --output table:{name} --overwrite")
        assert_scored(spark.table(name), model)
        assert spark.sql(f"SELECT * FROM {name} VERSION AS OF 0").count() == 7
    spark.sql("CREATE VIEW recent AS SELECT * FROM sales LIMIT 5")
    for source, output in [
        ("table:recent", "table:sales"),
        ("@/external", "table:outside"),
        ("table:outside", "@/external"),
    ]:
        with pytest.raises(CQRError, match="inside the input"):
            run(f"predict --model @/model --input {source} --output {output} --overwrite --prefix p_")
    assert spark.table("sales").count() == 600
    run("predict --model @/model --input @/new --output @/fresh.delta --partition-by town")
    assert_scored(spark.read.format("delta").load(f"{STORAGE}/fresh.delta"), model)


def test_an_output_stays_until_the_next_is_whole(spark, model):
    run("predict --model @/model --input @/new --output @/out")
    as_spark(NEW.assign(area="x")).write.parquet(f"{STORAGE}/bad")
    spark.sql(f"CREATE TEMP VIEW failing AS SELECT *, raise_error('no') AS e FROM parquet.`{STORAGE}/new`")
    spark.table("failing").selectExpr(*NEW, "string(e) AS e").createTempView("fails")
    for source in ("@/bad", "table:fails"):
        with pytest.raises(Exception, match="cannot be replaced safely" if CONNECT else r"must hold numbers|no"):
            run(f"predict --model @/model --input {source} --output @/out --overwrite")
        assert_scored(spark.read.parquet(f"{STORAGE}/out"), model)
    with pytest.raises(CQRError, match="inside the input"):
        run(f"predict --model @/model --input @/new --output hdfs:///{STORAGE.split('/')[-1]}/x/../new --overwrite")
    if not CONNECT:
        run("predict --model @/model --input @/new --output @/out --overwrite --prefix p_")
        assert_scored(spark.read.parquet(f"{STORAGE}/out"), model, prefix="p_")
        assert not [name for name in open_files(STORAGE)[0].names(STORAGE) if "writing" in name]


def test_generations_are_kept_and_a_folder_of_other_files_is_no_model(spark, model):
    run("recalibrate --model @/model --input @/new --output @/saved")
    with pytest.raises(CQRError, match="already exists"):
        model.save(f"{STORAGE}/saved")
    model.save(f"{STORAGE}/saved", overwrite=True)
    assert (
        CQRModel.load(f"{STORAGE}/saved").q_hat == model.q_hat != CQRModel.load(f"{STORAGE}/saved", generation=1).q_hat
    )
    spark.range(0).selectExpr("string(id)").write.mode("overwrite").text(f"{STORAGE}/saved/generation=2")
    with pytest.raises(CQRError, match="damaged: generation 2"):
        CQRModel.load(f"{STORAGE}/saved")
    with pytest.raises(CQRError, match="is not a model"):
        model.save(f"{STORAGE}/new", overwrite=True)


def test_a_report_is_written_or_refused_before_the_work(model):
    if CONNECT:
        with pytest.raises(CQRError, match="Give a path in a Volume"):
            run("evaluate --model @/model --input @/new --output @/report")
    else:
        for _ in range(2):
            run("evaluate --model @/model --input @/new --output @/report --overwrite")
        assert json.loads(open_files(STORAGE)[0].read(f"{STORAGE}/report/metrics.json"))["n"] == 100


def test_files_that_pandas_wrote_are_read(spark, model, tmp_path):
    """Connect cannot put a file there, so it reads those that the classic session did."""
    shared, time = f"{STORAGE.rpartition('/')[0]}/classic", pd.Timestamp("2024-01-02 03:04:05.678901")
    rows = NEW.assign(note='two\n\n"lines"', when=time)
    for half, zip_code in () if CONNECT else ((rows[:50], "02134"), (rows[50:], "10001")):
        text = "Title\n" + half.to_csv(index=False, sep=";", decimal=",").replace("Aue", "Aué")
        put(f"csv/zip={zip_code}/a.csv.gz", gzip.compress(text.encode("cp1252")), tmp_path)
        put(f"ns/zip={zip_code}/a.parquet", half.astype({"when": "datetime64[ns]"}).to_parquet(), tmp_path)
    for name, expected in (("csv", rows.replace("Aue", "Aué")), ("ns", rows)):
        run(f"predict --model @/model --input {shared}/{name} --output @/from_{name} --encoding cp1252")
        out = spark.read.parquet(f"{STORAGE}/from_{name}")
        assert_scored(out, model, expected)
        assert set(out.select("zip", "note", "when").collect()) == {
            (z, rows["note"][0], time) for z in ("02134", "10001")
        }


@classic
def test_a_users_files_are_spared(model, tmp_path):
    for name in ("notes.txt", ".env", "m/generation=1/part-0.parquet"):
        put(f"mine{len(name)}/{name}", b"keep", tmp_path)
        with pytest.raises(CQRError, match="no part of an output"):
            run(f"predict --model @/model --input @/new --output @/mine{len(name)} --overwrite")


@classic
def test_a_model_above_the_size_of_a_spark_message_is_saved(spark):
    large = np.random.default_rng(0).random(18_000_000)
    store.save(f"{STORAGE}/large", large, overwrite=False)
    np.testing.assert_array_equal(store.load(f"{STORAGE}/large", None), large)


@classic
def test_of_saves_at_the_same_moment_exactly_one_succeeds(model):
    for attempt in range(8):
        with ThreadPoolExecutor(3) as pool:
            saves = [pool.submit(model.save, f"{STORAGE}/race{attempt}") for _ in range(3)]
        assert sorted("already exists" in str(save.exception()) for save in saves) == [False, True, True]
        assert len(list(open_files(STORAGE)[0].walk(f"{STORAGE}/race{attempt}"))) == 1
