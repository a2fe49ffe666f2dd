"""A model saved under one set of versions must score the same under another: `exchange_models PYTHON PYTHON`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from cqr_spark import CQR, CQRModel, LocationScale
from tests.tables_for_tests import houses


def save(folder):
    """This also made `tests/format_1`."""
    small = {"quantile_model": LocationScale(folds=2, num_iterations=15), "n_clusters": 4, "min_neighbours": 30}
    model = CQR(target="price", calibrate_by="town", **small).fit(houses(400), calibration=houses(400, seed=1))
    model.save(folder / "model")
    rows = houses(12, seed=2).round(3)
    rows.loc[0, "area"], rows.loc[1, "town"] = None, "Dorf"
    model.explain(rows).to_json(folder / "expected.json", orient="records", double_precision=15, indent=1)


def check(folder):
    expected = pd.read_json(folder / "expected.json", precise_float=True)
    found = CQRModel.load(folder / "model").explain(expected.iloc[:, :5])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=1e-9)


if __name__ == "__main__":
    if sys.argv[1] in ("save", "check"):
        globals()[sys.argv[1]](Path(sys.argv[2]))
    else:
        for pair in (sys.argv[1:], sys.argv[:0:-1]):
            with tempfile.TemporaryDirectory() as folder:
                for python, step in zip(pair, ("save", "check")):
                    subprocess.run([python, "-m", __spec__.name, step, folder], check=True)
            print(f"A model saved by {pair[0]} scores the same under {pair[1]}.")
