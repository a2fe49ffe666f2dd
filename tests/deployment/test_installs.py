"""The package as users get it, outside the checkout."""

import sys

import pytest

from tests.deployment.cluster import BARE_PYTHON, ROOT, run, submit
from tests.tables_for_tests import houses

pytestmark = pytest.mark.deployment


def test_the_wheel_scores_without_pyspark_and_an_install_from_git_runs_the_demo(tmp_path):
    run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT])
    (wheel,) = tmp_path.glob("*.whl")
    run([BARE_PYTHON, "-m", "venv", tmp_path / "venv"])
    pip, python, command = (tmp_path / "venv/bin" / name for name in ("pip", "python", "cqr-spark"))
    run([python, "-m", "pip", "install", "pip>=24.1"])  # Earlier ones refuse `name @ git+file:///`.
    run([pip, "install", "--no-compile", wheel])
    script = f"""if True:
        import importlib.util, pandas, cqr_spark
        assert importlib.util.find_spec("pyspark") is None
        rows = pandas.read_json("{ROOT}/tests/format_1/expected.json", precise_float=True)
        out = cqr_spark.CQRModel.load("{ROOT}/tests/format_1/model").explain(rows.iloc[:, :5])
        print((out["upper"] - rows["upper"]).abs().max() < 1e-9)
    """
    assert run([python, "-c", script], cwd=tmp_path).stdout == "True\n"
    run([pip, "uninstall", "-y", "cqr-spark"])
    run([pip, "install", "--no-compile", f"cqr-spark[spark] @ git+{ROOT.as_uri()}"])
    done = run([command, "demo"], cwd=tmp_path)
    assert "decile of x" in done.stdout and "WARN" not in done.stderr
    assert (tmp_path / "demo_output/toy/report.html").stat().st_size > 100_000


def test_the_job_scripts_run_under_spark_submit(tmp_path):
    houses(200).to_parquet(tmp_path / "new.parquet")
    flags = ["--model", ROOT / "tests/format_1/model", "--input", "new.parquet", "--output", "out.csv"]
    assert "Wrote 200 rows" in submit("local[2]", ROOT / "jobs/predict.py", *flags, cwd=tmp_path).stdout
