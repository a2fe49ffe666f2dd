"""Starting a job: first what can be refused without Spark, then a session that suits its size."""

import threading
from importlib import import_module

from cqr_spark.cli import options
from cqr_spark.cli.console import progress
from cqr_spark.cli.guards import check_places, tables_read
from cqr_spark.engines.spark.session import SMALL_JOB, job_session
from cqr_spark.singlecell.places import sample_paths
from cqr_spark.storage.paths import is_ordinary, local_path
from cqr_spark.tables.locations import list_table

_SMALL_BYTES = 8_000_000


def _size(place: str) -> float:
    if not is_ordinary(place):
        return _SMALL_BYTES
    if samples := sample_paths(str(local_path(place))):
        return sum(one.stat().st_size if one.is_file() else _SMALL_BYTES for one in samples)
    return list_table(place).size


def run(job: options.Job) -> None:
    sizes = list(map(_size, tables_read(job).values()))
    check_places(job, None)
    # The JVM takes seconds to start, and LightGBM and Numba to import. They can do so side by side.
    slow = (
        "cqr_spark.quantile_models.training" if isinstance(job, options.Fit | options.Forecast) else "cqr_spark.model"
    )
    import_module("pandas")
    loading = threading.Thread(target=import_module, args=[slow])
    loading.start()
    small = SMALL_JOB if sum(sizes) < _SMALL_BYTES and not isinstance(job, options.Forecast) else {}
    with job_session(job.spark_conf, quiet=not job.verbose, if_local=small) as spark, progress(spark):
        loading.join()
        check_places(job, spark)
        home = import_module("cqr_spark.cli.demo" if isinstance(job, options.Demo) else "cqr_spark.cli.jobs")
        print(getattr(home, type(job).__name__.lower())(spark, job), flush=True)
