"""Whole jobs, from the start of the process, on tables of many shapes, each beside `bare_job.py` on the same table."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.synthetic import table
from benchmarks.timing import show, watched


def plain(rows, features=5, files=1):
    return (table(rows // files, features, seed) for seed in range(files))


def text_heavy():
    rng = np.random.default_rng(0)
    for rows in plain(1_000_000, files=4):
        words = {f"t{i}": rng.zipf(1.3, len(rows)) % (10 * 2**i) for i in range(10)}
        rows["y"] += sum(np.sin(codes) for codes in words.values())
        yield rows.assign(**{name: np.char.add("value ", codes.astype(str)) for name, codes in words.items()})


def skewed():
    rng = np.random.default_rng(0)
    for rows in plain(1_000_000, files=4):
        yield rows.assign(g=np.where(rng.random(len(rows)) < 0.9, 0, rng.integers(20_000, size=len(rows))))


def many_targets():
    rows = table(1_000, 5)
    yield rows.assign(**{f"y{i}": rows["y"] + i * rows["x1"] for i in range(99)})


def text_dates():
    for rows in plain(1_000_000):
        times = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(10**8, size=len(rows)).astype("m8[s]")
        yield rows.assign(when=times.astype(str))


CASES = {
    "1k": (lambda: plain(1_000, 20), ""),
    "1m": (lambda: plain(1_000_000, files=2), "--max-training-mb 20"),
    "10m": (lambda: plain(10_000_000, files=20), "--max-training-mb 20"),
    "wide": (lambda: plain(5_000, 2_000), ""),
    "text": (text_heavy, ""),
    "files": (lambda: plain(100_000, files=2_000), ""),
    "csv": (lambda: plain(1_000_000, files=4), "--max-training-mb 20"),
    "one-csv": (lambda: plain(2_000_000), "--max-training-mb 20"),
    "dates": (text_dates, "--max-training-mb 20"),
    "skew": (skewed, "--calibrate-by g --max-training-mb 20"),
    "targets": (many_targets, "--target y " + " ".join(f"y{i}" for i in range(99))),
}


def measure(case, jobs, folder):
    make, flags = CASES[case]
    ending = "csv" if "csv" in case else "parquet"
    source = Path(folder, f"in.{ending}")
    source.mkdir()
    for i, rows in enumerate(make()):
        rows = rows.assign(w=np.exp(rows["x1"])) if "weighted" in jobs else rows
        getattr(rows, f"to_{ending}")(source / f"{i}.{ending}", index=False)
    rows[:1].to_parquet(Path(folder, "one.parquet"))
    here, tools = Path(__file__).parent, Path(sys.executable).parent
    lines = {
        job: f"{job} --input {source} --model m --output {job}"
        for job in ("predict", "attribute", "explain", "evaluate", "monitor", "recalibrate")
    }
    lines |= {
        "fit": f"fit --input {source} --model m --target y {flags}",
        "quantiles": f"predict --input {source} --model m --output quantiles --quantiles 0.1 0.5 0.9 --above 1 --mean",
        "weighted": f"fit --input {source} --model weighted --target y --weight-col w {flags}",
        "around": f"fit --input {source} --model around --target y {flags} --quantile-model",
        "one-row": "predict --input one.parquet --model m --output one",
    }
    commands = {job: [sys.executable, "-m", "cqr_spark", *line.split()] for job, line in lines.items()}
    commands["around"].append("{kind: around, center: x0}")
    commands["spark-submit"] = [
        tools / "spark-submit",
        here.parent / "jobs/predict.py",
        *lines["predict"].split()[1:],
        "--overwrite",
    ]
    load = "from cqr_spark import CQRModel; score = CQRModel.load('m').transform; "
    scripts = {
        "on-spark": "from cqr_spark.engines.spark.session import get_session; "
        f"score(get_session().read.parquet('{source}')).write.parquet('on-spark')",
        "on-pandas": f"import pandas; score(pandas.read_parquet('{source}')).to_parquet('on-pandas')",
    }
    commands |= {job: [sys.executable, "-c", load + script] for job, script in scripts.items()}
    where = {
        "cwd": folder,
        "env": os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"},
    }
    floor = watched([sys.executable, here / "bare_job.py", source, "bare"], **where)["seconds"]
    for job in jobs:
        found = watched(commands[job], **where)
        yield {"case": case, "job": job, "floor (s)": floor, "× floor": found["seconds"] / floor} | found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES))
    parser.add_argument(
        "--jobs",
        nargs="+",
        default=["fit", "predict"],
        help="fit first; also explain, one-row, spark-submit, on-spark, on-pandas…",
    )
    args = parser.parse_args()
    print(f"--help: {min(watched([sys.executable, '-m', 'cqr_spark', '--help'])['seconds'] for _ in range(3)):.2f} s")
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            show(measure(case, args.jobs, folder))
