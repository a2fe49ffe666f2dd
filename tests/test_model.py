import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cqr_spark import CQRError, CQRModel
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.storage import format
from tests.tables_for_tests import houses

NEW = houses(300, seed=5)
KEPT = Path(__file__).parent / "format_1"


def test_spark_and_pandas_give_the_same_bits(spark, rich_model):
    pd.testing.assert_frame_equal(
        collect(rich_model.transform(as_spark(NEW))), rich_model.transform(NEW), check_exact=True
    )


def test_order_case_and_index_of_a_frame_change_nothing(model):
    expected = model.transform(NEW)["upper"]
    odd = NEW.iloc[::-1, ::-1].rename(columns=lambda name: f" {name.upper()}").set_axis([7] * 300)
    assert model.transform(odd)["upper"].tolist() == expected[::-1].tolist()
    assert model.transform(NEW[:0]).columns.tolist() == [*NEW, "prediction", "lower", "upper", "caveat"]
    assert model.transform(NEW[:2].assign(area=None, town=float("nan")))["upper"].notna().all()


def test_a_table_that_does_not_fit_is_refused_at_once(model, engine):
    with pytest.raises(CQRError, match="no column 'area'"):
        model.transform(engine(NEW.drop(columns="area")))
    with pytest.raises(CQRError, match="'area' must hold numbers"):
        model.transform(engine(NEW.astype({"area": str})))
    with pytest.raises(CQRError, match=r"already has 'Lower'.*prefix"):
        model.transform(engine(NEW.assign(Lower=1)))
    assert model.transform(engine(NEW.assign(Lower=1)), prefix="c.").columns[-1] == "c.caveat"


def test_a_filter_on_the_result_runs_the_udf_once(spark, model):
    rows = as_spark(NEW)
    scored = model.transform(rows)
    plan = scored.where(rows["price"] > scored["upper"])._jdf.queryExecution().executedPlan().toString()
    assert plan.count("ArrowEvalPython") == 1


def test_a_stream_is_scored_like_a_table(spark, model, tmp_path):
    NEW.to_parquet(tmp_path / "a.parquet")
    stream = spark.readStream.schema(as_spark(NEW).schema).parquet(str(tmp_path))
    query = model.transform(stream).writeStream.format("memory").queryName("scored").trigger(availableNow=True).start()
    query.awaitTermination()
    assert collect(spark.table("scored"))["upper"].tolist() == model.transform(NEW)["upper"].tolist()


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_saving_and_loading_change_nothing(model, rich_model, tmp_path, scheme):
    path = f"{scheme}{tmp_path}/m"
    model.save(path)
    with pytest.raises(CQRError, match="already exists"):
        rich_model.save(path)
    rich_model.save(path, overwrite=True)
    loaded, which = CQRModel.load(path), {"target": "rooms", "alpha": 0.2, "trace": True}
    pd.testing.assert_frame_equal(loaded.explain(NEW, **which), rich_model.explain(NEW, **which), check_exact=True)
    assert loaded.settings == rich_model.settings


def test_damaged_newer_and_missing_models_say_so(model, tmp_path, monkeypatch):
    model.save(tmp_path / "m")
    (file,) = tmp_path.glob("m/generation=1/*.parquet")
    rows, whole = pq.ParquetFile(file).read().to_pylist(), file.read_bytes()
    rows[0]["data"] += b" "
    pq.write_table(pa.Table.from_pylist(rows), file)
    with pytest.raises(CQRError, match=r"damaged.*checksum"):
        CQRModel.load(tmp_path / "m")
    file.write_bytes(whole[:1000])
    with pytest.raises(CQRError, match="damaged"):
        CQRModel.load(tmp_path / "m")
    with pytest.raises(CQRError, match="no model at"):
        CQRModel.load(tmp_path / "none")
    with pytest.raises(CQRError, match="is not a model"):
        model.save(tmp_path, overwrite=True)
    with monkeypatch.context() as later:
        later.setattr(format, "MIGRATIONS", [*format.MIGRATIONS, None])
        model.save(tmp_path / "m", overwrite=True)
    with pytest.raises(CQRError, match=r"newer.*Upgrade"):
        CQRModel.load(tmp_path / "m")


def test_a_model_of_format_1_opens_whole_without_pyspark():
    script = """if True:
        import sys
        sys.modules["pyspark"] = None
        import pandas as pd
        from cqr_spark import CQRModel
        rows = pd.read_json(sys.argv[1] + "/expected.json", precise_float=True).iloc[:, :5]
        print(CQRModel.load(sys.argv[1] + "/model").explain(rows).to_json(orient="records", double_precision=15))
    """
    found = subprocess.run([sys.executable, "-c", script, str(KEPT)], capture_output=True, text=True, check=True).stdout
    expected = pd.DataFrame(json.loads((KEPT / "expected.json").read_text()))
    found = pd.DataFrame(json.loads(found))
    assert not found.pop("caveat").str.contains("missing|range|category", na=False).any()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=1e-9)
