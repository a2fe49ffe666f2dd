"""Starting a job: first what can be refused without Spark, then a session that suits its size."""

import glob
import threading
from importlib import import_module

from cqr_spark.cli import options
from cqr_spark.cli.console import progress
from cqr_spark.paths import REPORT_FILES, check_folder, is_ordinary, refuse_overlap
from cqr_spark.spark.session import SMALL_JOB, job_session
from cqr_spark.tables.locations import local_files

_SMALL_BYTES = 8_000_000
_READ = ("input", "calibration", "match", "future")


def run(job: options.Job) -> None:
    reads = {name: getattr(job, name) for name in _READ if getattr(job, name, None)}
    sizes = [sum(local_files(place).values()) if is_ordinary(place) else _SMALL_BYTES for place in reads.values()]
    _refuse_early(job, reads)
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
        home = import_module("cqr_spark.cli.demo" if isinstance(job, options.Demo) else "cqr_spark.cli.jobs")
        print(getattr(home, type(job).__name__.lower())(spark, job), flush=True)


def _refuse_early(job: options.Job, reads: dict[str, str]) -> None:
    saves_model = isinstance(job, options.Fit | options.Forecast)
    model, proteins = getattr(job, "model", None), getattr(job, "proteins", None)
    writes = [getattr(job, "output", None), getattr(job, "backtest", None), model if saves_model else None]
    keeps_generations = isinstance(job, options.Recalibrate) and job.output == model
    for place in filter(None, writes):
        refuse_overlap(place, **reads, proteins=proteins, model=None if place is model or keeps_generations else model)
        for file in (
            file
            for pattern in reads.values()
            if is_ordinary(pattern) and glob.has_magic(pattern)
            for file in local_files(pattern)
        ):
            refuse_overlap(place, input=file)
    reports = job.output if isinstance(job, options.Evaluate | options.Monitor) else getattr(job, "backtest", None)
    if reports:
        check_folder(reports, REPORT_FILES, job.overwrite)
    if model and is_ordinary(model) and not saves_model:
        from cqr_spark.store import require_model

        require_model(model)
