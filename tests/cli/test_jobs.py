import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from cqr_spark import CQRModel
from cqr_spark.cli.arguments import parse
from cqr_spark.cli.main import main
from cqr_spark.engines.spark.frames import as_spark
from tests.tables_for_tests import houses

QUICK = ["--quantile-model", "{kind: lightgbm, n_estimators: 20}"]


@pytest.fixture
def here(spark, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    houses(400, seed=7).to_parquet("new.parquet")
    return tmp_path


def run(line, *more):
    main([*line.split(), *more])


@pytest.mark.slow
def test_a_messy_csv_gives_the_same_model_as_parquet(here, capsys):
    rows = houses(400, seed=7)
    (here / "messy.csv").write_text("Houses\n" + rows.to_csv(sep=";", decimal=","))
    for name, source in (("a", "new.parquet"), ("b", "messy.csv")):
        run(f"fit --input {source} --target price --model {name} --alpha 0.1 0.2 --calibrate-by town", *QUICK)
    pd.testing.assert_frame_equal(
        CQRModel.load("a").explain(rows, alpha=0.2), CQRModel.load("b").explain(rows, alpha=0.2)
    )
    printed = capsys.readouterr()
    assert "Features (categories): 'town'" in printed.err and "Saved the model to b." in printed.out


def test_around_weights_quantiles_and_attributions_by_flags_and_yaml(here, capsys):
    rows = houses(400, seed=7).eval("yhat = 3 * area + 2").eval("w = 1 + age").eval("limit = yhat + 1")
    rows.to_csv("rows.csv", sep=";", decimal=",", index=False)
    (here / "job.yaml").write_text(
        "{input: rows.csv, model: m, target: price, exclude: limit, weight_col: w, quantiles: [0.5], mean: true,"
        " quantile_model: {kind: around, center: yhat}}"
    )
    run("fit --config job.yaml")
    run("predict --config job.yaml --output out.parquet --above -2.5 limit")
    run("attribute --config job.yaml --output reasons.parquet")
    model = CQRModel.load("m")
    assert (
        model.features == ["area", "age", "town", "rooms"] and "with their weights count as" in capsys.readouterr().out
    )
    asked = model.transform(rows, quantiles=0.5, above=[-2.5, "limit"], mean=True)
    for name, expected in (("out", asked), ("reasons", model.attribute(rows))):
        pd.testing.assert_frame_equal(pd.read_parquet(f"{name}.parquet"), expected, check_dtype=False)


@pytest.mark.slow
def test_a_model_remembers_what_its_csv_meant(here):
    rows = houses(400, seed=7)
    rows.loc[::5, "area"] = None
    rows.assign(area=rows["area"].fillna(-999), age=rows["age"].map("{} years".format, "ignore")).to_csv("t.csv")
    run("fit --input t.csv --target price --model m --na-values -999 --drop-units age", *QUICK)
    run("recalibrate --model m --input t.csv --output fresh")
    run("predict --model fresh --input t.csv --output out.csv")
    assert pd.read_csv("out.csv")["upper"].tolist() == pytest.approx(
        CQRModel.load("fresh").transform(rows)["upper"].tolist()
    )


def test_a_job_counts_caveats_by_cause_and_too_many_leave_the_old_output(spark, here, capsys):
    rows = houses(400, seed=7)
    rows.loc[:39, "area"], rows.loc[30:49, "town"] = None, "Dorf; am See"
    rows.to_parquet("spoilt.parquet")
    counts = "50 rows have a caveat: 'missing: area' in 40, 'new category: town' in 20."
    for output in ("out.csv", "parts --partition-by town", "table:spoilt_houses"):
        run(f"predict --model model --input spoilt.parquet --output {output}")
        assert counts in capsys.readouterr().out
    before = (here / "out.csv").read_text()
    for output in ("out.csv", "table:spoilt_houses"):
        with pytest.raises(SystemExit, match=r"50 of 400 rows \(12.5%\) have a caveat"):
            run(f"explain --model model --input spoilt.parquet --output {output} --overwrite --max-caveats 0.12")
    assert (here / "out.csv").read_text() == before and "reducible" not in spark.table("spoilt_houses").columns
    run("predict --model model --input spoilt.parquet --output out.csv --overwrite --max-caveats 0.125 --prefix p_")
    assert pd.read_csv("out.csv")["p_caveat"].count() == 50


def test_predict_writes_every_row_in_each_format(spark, here, model, capsys):
    expected = model.transform(houses(400, seed=7))
    run("predict --model model --input new.parquet --output out.csv.gz")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv.gz").drop(columns="caveat"), expected.drop(columns="caveat"))
    assert "Wrote 400 rows" in capsys.readouterr().out
    run("explain --model model --input new.parquet --output parts --partition-by town --trace")
    assert sorted(pd.read_parquet("parts/town=Aue")["upper"]) == sorted(expected.query("town == 'Aue'")["upper"])
    as_spark(houses(400, seed=7)).write.saveAsTable("new_houses")
    run("predict --model model --input table:new_houses --output table:default.scored_houses")
    run("predict --model model --input table:new_houses --output table:default.scored_houses --overwrite --prefix p_")
    assert sorted(row.p_upper for row in spark.table("scored_houses").collect()) == sorted(expected["upper"])
    assert not [table for table in spark.sql("SHOW TABLES").collect() if "writing" in table.tableName]


@pytest.mark.slow
def test_gates_fail_the_job_after_writing_their_results(here, model):
    run("evaluate --model model --input new.parquet --output passed --min-coverage 0.8")
    rows = houses(400, seed=7)
    rows.assign(price=rows["price"] + 4).to_parquet("moved.parquet")
    with pytest.raises(SystemExit, match=r"below min_coverage=0\.8"):
        run("evaluate --model model --input moved.parquet --output failed --min-coverage 0.8")
    assert json.loads((here / "failed/metrics.json").read_text())["coverage"] < 0.8
    with pytest.raises(SystemExit, match="have drifted"):
        run("monitor --model model --input moved.parquet --output drift --fail-on-drift")
    assert json.loads((here / "drift/metrics.json").read_text())["drift"] is True
    run("recalibrate --model model --input moved.parquet --output model --overwrite")
    assert CQRModel.load("model").q_hat > model.q_hat + 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict --model model --input new.parquet --output old", "already exists"),
        ("predict --model model --input new.parquet --output . --overwrite", "holds or lies inside the input"),
        ("predict --model model --input new.parquet --output model --overwrite", "inside the model"),
        ("predict --model model --input new.parquet --output mine --overwrite", "no part of an output"),
        ("predict --model model --input new.parquet --output file://HERE/mine --overwrite", "no part of an output"),
        ("predict --model model --input new.parquet --output file:HERE/x/../model --overwrite", "inside the model"),
        ("predict --model model --input new.parquet --output other --overwrite", "no part of an output"),
        ("predict --model model --input new.parquet --output other/generation=1 --overwrite", "in a saved model"),
        ("evaluate --model model --input new.parquet --output other/generation=2", "in a saved model"),
        ("predict --model model --input file://HERE/linked --output old --overwrite", "inside the input"),
        ("predict --model model --input linked --output old --overwrite", "inside the input"),
        ("predict --model model --input new.parquet --output out --generation 2", "no generation 2. It has 1"),
        ("fit --input new.parquet --target price --model file://HERE/mine --overwrite", "is not a model"),
        ("evaluate --model model --input new.parquet --output out --promote-to best", "needs min_coverage"),
        ("predict --model model --input old --output new.parquet --overwrite", "no column 'area'"),
        (
            "predict --model model --input new.parquet --output old --overwrite --partition-by twon",
            "Did you mean 'town'",
        ),
        ("predict --model model --input empty.parquet --output old --overwrite", "has no rows"),
        ("predict --model model --input n*.parquet --output new.parquet --overwrite", "inside the input"),
        ("predict --model model --input table:t --output table:default.T --overwrite", "inside the input"),
        ("predict --model model --input none.csv --output out", "no file or folder 'none.csv'"),
        ("predict --model model --input table:none --output out", "no table 'none'"),
        ("predict --model model --input mine/notes --output out", "not a whole Parquet file"),
        ("predict --model old --input new.parquet --output out", "no model at 'old'"),
        ("fit --input new.parquet --target price --model model", "already exists"),
        ("fit --input new.parquet --target town --model model --overwrite", "must hold numbers"),
        ("fit --input new.parquet --target price --model m --alpha 1.5", "between 0 and 1"),
        ("fit --input new.parquet --target price --model m --alhpa 0.1", "Did you mean '--alpha'"),
        ("fit --input new.parquet --model m", "'target' is required"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(here, line, words):
    for folder in ("old", "mine", "linked"):
        (here / folder).mkdir()
    shutil.copytree("model", "other")
    (here / "linked/a.parquet").symlink_to(here / "old/part-0.parquet")
    pd.DataFrame({"a": [1]}).to_parquet("old/part-0.parquet")
    houses(1)[:0].to_parquet("empty.parquet")
    (here / "mine/notes").write_text("keep")
    before = {file: file.read_bytes() for file in here.rglob("*") if file.is_file()}
    with pytest.raises(SystemExit, match=words) as failure:
        run(line.replace("HERE", str(here)))
    assert "\n" not in str(failure.value)
    assert before == {file: file.read_bytes() for file in here.rglob("*") if file.is_file()}


def test_a_table_is_not_replaced_by_what_is_read_from_it(spark, here):
    as_spark(houses(100)).write.saveAsTable("sold")
    spark.sql("CREATE VIEW recent AS SELECT * FROM sold LIMIT 5")
    spark.sql("CREATE VIEW dear AS SELECT * FROM recent")
    spark.read.parquet(f"{here}/new.parquet").createTempView("offers")
    spark.sql("CREATE TEMP VIEW above AS SELECT * FROM offers WHERE price > (SELECT avg(price) FROM sold)")
    spark.sql("CACHE TABLE cached AS SELECT * FROM offers LIMIT 5")
    folder = spark.table("sold").inputFiles()[0].rpartition("/")[0]
    pairs = [(source, "table:sold") for source in ("table:recent", "table:dear", "table:above", folder)]
    for source, output in [
        *pairs,
        ("table:recent", folder),
        ("table:offers", "new.parquet"),
        ("table:cached", "new.parquet"),
    ]:
        with pytest.raises(SystemExit, match="inside the input"):
            run(f"predict --model model --input {source} --output {output} --overwrite")
    with pytest.raises(SystemExit, match="is a view"):
        run("predict --model model --input new.parquet --output table:recent --overwrite")
    assert spark.table("sold").count() == 100


def test_a_model_remembers_its_decimal_mark_through_recalibration(here):
    rows = houses(400, seed=7).assign(area=lambda f: f["area"] * 1000)
    rows.to_csv("t.csv", sep=";", decimal=",", index=False)
    (here / "one.csv").write_text("area;age;town;rooms\n2.500;30;Aue;2\n")
    rows.to_parquet("t.parquet")
    run("fit --input t.csv --target price --model m", *QUICK)
    run("recalibrate --model m --input t.parquet --output m --overwrite")
    run("predict --model m --input one.csv --output out.parquet")
    assert pd.read_parquet("out.parquet")["area"].tolist() == [2500]


def test_a_write_that_fails_half_way_leaves_the_earlier_output(spark, here):
    rows = houses(300).assign(v=[[1.0, float(i)] for i in range(300)])
    rows.assign(price=rows.index * 1.0).to_parquet("arrays.parquet")
    rows.assign(v=[[1.0]] * 300).to_parquet("short.parquet")
    run("fit --input arrays.parquet --target price --model m", *QUICK)
    run("predict --model m --input arrays.parquet --output out")
    with pytest.raises(SystemExit, match=r"^error: Column 'v' must hold arrays of 2 numbers[^\n]*$"):
        run("predict --model m --input short.parquet --output out --overwrite")
    assert len(pd.read_parquet("out")) == 300 and not list(here.glob("_*"))


def test_flags_win_over_a_jobs_section_and_that_over_the_top(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text(
        "model: m\ninput: a\ntarget: [y]\nseed: 1\nfit:\n  input: b\n  alpha: 0.2\npredict:\n  output: o\n"
    )
    job = parse(["fit", "--config", str(config), "--seed", "2", "--floor", "-5", "--spark-conf", "a.b=c=d"])
    assert (job.input, job.target, job.alpha, job.seed, job.floor, job.spark_conf) == (
        "b",
        ["y"],
        0.2,
        2,
        -5,
        {"a.b": "c=d"},
    )
    assert parse(["predict", "--config", str(config)]).input == "a"
    config.write_text("calibrate_bye: x\n")
    with pytest.raises(SystemExit, match="Did you mean 'calibrate_by'"):
        main(["fit", "--config", str(config)])


def test_help_imports_nothing_heavy():
    script = "import sys, atexit; atexit.register(lambda: print(sorted({'numpy', 'pyspark'} & set(sys.modules))))\n"
    script += "from cqr_spark.cli.main import main; main(['fit', '--help'])"
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--calibrate-by" in shown and shown.endswith("[]\n")
