import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cqr_spark import CQR
from tests.tables_for_tests import QUICK, houses

ROWS = houses(400).assign(shop=pd.array([2**60 + 1, 2**60 + 2, None, 7] * 100, dtype="Int64"))
ESTIMATOR = CQR(target="price", calibrate_by="shop", quantile_model=QUICK)


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas, lambda rows: pl.from_pandas(rows).lazy()])
def test_arrow_and_polars_tables_give_the_results_of_pandas_in_their_own_kind(convert):
    table, expected = convert(ROWS), ESTIMATOR.fit(ROWS)
    model = ESTIMATOR.fit(table)
    out = model.explain(table)
    assert type(out) is type(table) and model.thresholds.equals(expected.thresholds)
    out = out if isinstance(out, pa.Table) else out.lazy().collect().to_arrow()
    assert out["upper"].to_pylist() == expected.transform(ROWS)["upper"].tolist()
    assert out["shop"].to_pylist()[:3] == [2**60 + 1, 2**60 + 2, None]
    assert model.evaluate(table).coverage == expected.evaluate(ROWS).coverage


def test_columns_may_be_numbered_sparse_or_arrow_dictionaries():
    rows, estimator = houses(400), CQR(target="price", quantile_model=QUICK)
    expected = estimator.fit(rows).transform(rows)["upper"]
    words = pd.arrays.ArrowExtensionArray(pa.chunked_array([pa.array(rows["town"], pa.string()).dictionary_encode()]))
    for odd in (rows.rename(columns={"area": 0}), rows.assign(town=words), rows.astype({"rooms": pd.SparseDtype()})):
        assert estimator.fit(odd).transform(odd)["upper"].equals(expected)


@pytest.mark.slow
def test_the_readme_example_runs_and_reports_without_importing_pyspark(tmp_path):
    example = (Path(__file__).parents[2] / "README.md").read_text().split("```python")[1].split("```")[0]
    more = "model.evaluate(rows).save('report'); model.recalibrate(rows).monitor(rows)\n"
    more += "import sys; print([name for name in sys.modules if 'pyspark' in name or 'py4j' in name])"
    done = subprocess.run([sys.executable, "-c", example + more], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("[]\n") and (tmp_path / "report/report.html").exists(), done.stderr


def test_what_only_polars_or_pandas_can_hold_passes_through():
    model, wide = ESTIMATOR.fit(ROWS), pl.from_pandas(ROWS).cast({"shop": pl.Int128})
    out = model.transform(wide)
    assert out["shop"].equals(wide["shop"]) and out["upper"].to_list() == model.transform(ROWS)["upper"].tolist()
    noted = ROWS.rename_axis(columns="measure")
    noted.attrs["source"] = "survey"
    assert (model.transform(noted).attrs, model.transform(noted).columns.name) == ({"source": "survey"}, "measure")
