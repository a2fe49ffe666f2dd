"""Peak memory of the predict command, Parquet to Parquet, on 2,000,000 rows and on ten times as many."""

import os
import sys
import tempfile

from benchmarks.synthetic import table
from benchmarks.timing import show, watched
from cqr_spark import CQR


def measure(folder, files):
    os.mkdir(source := f"{folder}/{files}")
    for i in range(files):
        os.link(f"{folder}/rows.parquet", f"{source}/{i}.parquet")
    flags = [f"--model={folder}/model", f"--input={source}", f"--output={source}-out"]
    return {"rows": files * 1_000_000} | watched([sys.executable, "-m", "cqr_spark", "predict", *flags])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        CQR(target="y", quantile_model="lightgbm").fit(table(2_000)).save(f"{folder}/model")
        table(1_000_000, seed=1).to_parquet(f"{folder}/rows.parquet")
        show(measure(folder, files) for files in (2, 20))
