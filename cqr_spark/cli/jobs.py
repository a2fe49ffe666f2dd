"""The jobs. Each takes a session and its settings, and returns a short summary."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import SparkSession

from cqr_spark.base import Model, load
from cqr_spark.cli import options
from cqr_spark.cli.inputs import (
    Reader,
    is_cell_file,
    part_of,
    wanted_beside,
    wanted_by,
    wanted_to_fit,
    wanted_to_use,
)
from cqr_spark.doubt.caveats import CAVEAT, causes_in_words
from cqr_spark.engines.spark.caveat_counts import CaveatCounts
from cqr_spark.errors import CQRError, GateFailed, listing
from cqr_spark.estimator import CQR
from cqr_spark.fitting.own_models import SEEN_BEFORE
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.model import CQRModel
from cqr_spark.results import coverage_limits
from cqr_spark.scoring.tasks import Task
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings, Settings
from cqr_spark.singlecell.settings import CallSettings, CellSettings
from cqr_spark.tables.locations import format_of, no_rows
from cqr_spark.tables.parquet.scoring import parquet_job
from cqr_spark.tables.parquet.types import NeedsSpark
from cqr_spark.tables.writing import check_output, output_format, write_table

log = logging.getLogger("cqr_spark")


def fit(spark: SparkSession, job: options.Fit) -> str:
    _check_tracking(job)
    estimator: Any = CQR(**part_of(job, Settings))
    if is_cell_file(job.input) or job.counts_col:
        from cqr_spark.singlecell import CellCQR

        estimator = CellCQR(**part_of(job, Settings), **part_of(job, CellSettings))
    elif given := part_of(job, CellSettings):
        raise CQRError(f"{listing(given)} is for single-cell input. Give an .h5ad or 10x file, or set counts_col.")
    read, wanted = Reader(spark, job), wanted_to_fit(job)
    with read.kept(job.input, wanted) as data:
        model = read.remembered_by(estimator.fit(data, read(job.calibration, wanted)))
    model.save(job.model, overwrite=job.overwrite)
    _track(job, model=model)
    return _describe(model, job.model)


def predict(spark: SparkSession, job: options.Predict) -> str:
    return _score(spark, job, "transform", part_of(job, OutputSettings))


def attribute(spark: SparkSession, job: options.Attribute) -> str:
    if format_of(job.output) == "h5ad":
        raise CQRError("attribute writes a table, and not an .h5ad file. Give a Parquet or CSV output.")
    return _score(spark, job, "attribute", {"alpha": job.alpha, "target": job.target})


def explain(spark: SparkSession, job: options.Explain) -> str:
    return _score(spark, job, "explain", {"trace": job.trace, "alpha": job.alpha, "target": job.target})


def _score(spark: SparkSession, job: options.Scores, method: str, settings: dict[str, Any]) -> str:
    model, read = _load(spark, job)
    limits = [one for one in settings.get("above", []) if isinstance(one, str)]
    wanted, kind = wanted_to_use(model, labelled=False, numbers=limits), format_of(job.output)
    annotate = getattr(model, "annotate", None) if kind == "h5ad" else None
    caveats = CaveatCounts(job.prefix + CAVEAT, job.max_caveats) if model.state.scorer.gives_caveats else None
    if caveats is None and job.max_caveats is not None:
        raise CQRError("max_caveats needs a model that gives caveats. A forecast has a `status` column in their place.")
    if kind in ("h5mu", "zarr", "h5", "mtx") and hasattr(model, "annotate"):
        raise CQRError(f"This job cannot write {job.output!r}. End the name in .h5ad, .parquet or .csv.")
    if annotate is None:
        check_output(spark, job.output, job.overwrite)
    data = read(job.input, wanted, as_written=output_format(job.output) == "csv")
    settings |= {"prefix": job.prefix} | _keywords(model, job, read)
    log.info("Scoring")
    if isinstance(model, CQRModel) and (files := parquet_job(data, job.input, job.output)):
        task = _task(model, method, settings)
        added = [job.prefix + name for name in task.fields]
        with suppress(NeedsSpark):
            rows = files.score(model.state, task, added, job.partition_by, job.overwrite, caveats)
            return _wrote(job, rows, added, caveats)
        log.info("These files need Spark's own reader and writer, which are slower")
    if not isinstance(data, str) and data.isEmpty():
        raise no_rows(job.input)
    if annotate:
        settings |= {"explain": method == "explain", "overwrite": job.overwrite, "max_caveats": job.max_caveats}
        found = causes_in_words(annotate(data, job.output, **settings))
        wrote = f"Wrote a copy of the input to {job.output}, with the results in obsm[{job.prefix + 'cqr'!r}]."
        return f"{wrote}\nCaveats: {found or 'none'}."
    out, had = getattr(model, method)(data, **settings), set(getattr(data, "columns", []))
    rows = write_table(out, job.output, job.partition_by, job.overwrite, caveats)
    return _wrote(job, rows, [name for name in out.columns if name not in had], caveats)


def _task(model: CQRModel, method: str, settings: dict[str, Any]) -> Task:
    """Return the work on each batch that the model's method of this name does."""
    own = {name: value for name, value in settings.items() if name != "prefix"}
    if method == "transform":
        return model.state.outputs_task(**dict(OutputSettings(**own)))
    return model.state.explain_task(**own) if method == "explain" else model.state.attribute_task(**own)


def _wrote(job: options.Scores, rows: int, added: list[str], caveats: CaveatCounts | None) -> str:
    wrote = f"Wrote {rows:,} rows to {job.output}, with {listing(added, 16)}."
    return f"{wrote}\n{caveats.in_words()}" if caveats else wrote


def evaluate(spark: SparkSession, job: options.Evaluate) -> str:
    _check_tracking(job)
    model, read = _load(spark, job)
    if job.min_coverage is not None:
        coverage_limits(job.min_coverage, model.alphas)
    with read.kept(job.input, wanted_to_use(model, labelled=True)) as data:
        evaluation = model.evaluate(data, by=job.by, **_keywords(model, job, read))
        log.info("Writing the report")
        evaluation.save(job.output, overwrite=job.overwrite)
    _track(job, evaluation=evaluation)
    summary = f"{evaluation!r}\nWrote metrics.json and report.html to {job.output}."
    if job.min_coverage is not None:
        with _summary_first(summary):
            evaluation.require_coverage(job.min_coverage)
    if job.promote_to:
        model.save(job.promote_to, overwrite=job.overwrite)
        summary += f"\nThe model met min_coverage, and was saved to {job.promote_to}."
    return summary


def recalibrate(spark: SparkSession, job: options.Recalibrate) -> str:
    model, read = _load(spark, job)
    settings = part_of(job, RecalibrationSettings) | _keywords(model, job, read)
    if job.match:
        settings["match"] = read(job.match, wanted_to_use(model, labelled=False))
    with read.kept(job.input, wanted_to_use(model, labelled=True)) as data:
        model = read.remembered_by(model.recalibrate(data, **settings))
    model.save(job.output, overwrite=job.overwrite)
    return _describe(model, job.output)


def monitor(spark: SparkSession, job: options.Monitor) -> str:
    model, read = _load(spark, job)
    with read.kept(job.input, wanted_to_use(model, True, job.time_col)) as data:
        drift = model.monitor(data, **part_of(job, DriftSettings), **_keywords(model, job, read))
    drift.save(job.output, overwrite=job.overwrite)
    summary = f"{drift!r}\nWrote metrics.json and report.html to {job.output}."
    if job.fail_on_drift and drift.drifted:
        with _summary_first(summary):
            raise GateFailed("The rows have drifted. Recalibrate on recent labelled rows, or fit again.")
    return summary


def forecast(spark: SparkSession, job: options.Forecast) -> str:
    from cqr_spark.forecasting import Forecaster

    judged = job.backtest and f"{job.backtest.rstrip('/')}/backtest_forecasts.parquet"
    for output in filter(None, [job.output, judged]):
        check_output(spark, output, job.overwrite)
    if is_cell_file(job.input):
        raise CQRError(f"{job.input!r} is a single-cell file, and forecast needs a table of series, time and value.")
    forecaster, read, lines = Forecaster(**part_of(job, ForecastSettings)), Reader(spark, job), []
    wanted = wanted_by({kind: [n for n, own in job.columns.items() if own == kind] for kind in job.columns.values()})
    with read.kept(job.input, wanted) as history:
        future, forecasts = (read(place, wanted_beside(wanted)) for place in (job.future, job.forecasts))
        own = (
            forecasts if job.own_forecast or not judged else None
        )  # Otherwise they are only there to be compared with.
        fitted = read.remembered_by(forecaster.fit(history, forecasts=own))
        if job.model:
            fitted.save(job.model, overwrite=job.overwrite)
            lines.append(f"Saved the forecaster to {job.model}.")
        log.info("Forecasting")
        out = fitted.predict(history, future=future, forecasts=own, **part_of(job, OutputSettings))
        rows = write_table(out, job.output, job.partition_by, job.overwrite)
        lines.append(f"Wrote {rows:,} rows to {job.output}: {job.horizon} steps of {fitted.frequency} for each series.")
        if job.backtest and judged:
            backtest = forecaster.backtest(history, windows=job.windows, refit=job.refit, forecasts=forecasts)
            backtest.save(job.backtest, overwrite=job.overwrite)
            write_table(backtest.forecasts, judged, [], job.overwrite)
            lines += [repr(backtest), f"Wrote the backtest's report, metrics and forecasts to {job.backtest}."]
    return "\n".join(lines)


def _load(spark: SparkSession, job: options.UsesModel) -> tuple[Model, Reader]:
    model = load(job.model, generation=job.generation)
    if is_cell_file(job.input) and "layer" not in model.keywords:
        raise CQRError(f"{job.input!r} is a single-cell file, and the model was fitted on a table. Give a table.")
    return model, Reader(spark, job, model)


def _keywords(model: Model, job: options.UsesModel, read: Reader) -> dict[str, Any]:
    """Those of a job's settings that only this kind of model takes. Any that names a table is read."""
    given = {name: getattr(job, name) for name in model.keywords & job.model_fields_set}
    if asked := [name for name in CallSettings.model_fields if getattr(job, name, None) and name not in given]:
        raise CQRError(f"{asked[0]} is for a model of cells. For another, use above.")
    for name in ("future", "forecasts"):
        if name in given:
            given[name] = read(given[name], wanted_beside(wanted_to_use(model, labelled=False)))
        elif getattr(job, name, None):
            raise CQRError(f"{name} is for a forecaster, and {job.model!r} holds another kind of model. Leave it out.")
    return given


@contextmanager
def _summary_first(summary: str) -> Iterator[None]:
    """A gate that fails should still show the figures that failed it."""
    try:
        yield
    except GateFailed:
        print(summary, flush=True)
        raise


def _describe(model: Model, location: str) -> str:
    thresholds, rows = model.thresholds, model.summary
    found = f"q_hat = {model.q_hat:.6g}" if len(thresholds) == 1 else f"{len(thresholds):,} thresholds"
    levels = ", ".join(f"{100 * (1 - alpha):.4g}%" for alpha in model.alphas)
    trained = f"trained on {rows['training_rows']:,} rows, " if "training_rows" in rows else ""
    calibrated = f"calibrated on {rows['calibration_rows']:,}"
    if effective := rows.get("effective_calibration_rows"):
        calibrated += f", which with their weights count as {effective:,}"
    lines = [f"{levels} intervals for {listing(model.targets)}: {trained}{calibrated}; {found}."]
    for key in ("unlabelled_rows", "unlabelled_calibration_rows"):
        lines += [
            f"Left out {count:,} rows with no usable {name!r}." for name, count in list(rows.get(key, {}).items())[:5]
        ]
    if count := rows.get("trained_rows_left_out"):
        lines.append(f"Left {count:,} rows out of calibration, since they also trained the model.")
    if left_out := rows.get("columns_left_out"):
        lines.append(f"Not features: {listing(left_out)}.")
    lines += [SEEN_BEFORE.format(name) for name in rows.get("predictions_look_trained", [])]
    for name in rows.get("consider_split_by", []):
        lines.append(f"If new rows will come from new values of {name!r}, fit again with split_by={name!r}.")
    return "\n".join([*lines, f"Saved the model to {location}."])


def _check_tracking(job: options.Tracks) -> None:
    if job.mlflow_experiment:
        from cqr_spark.tracking import open_experiment

        open_experiment(job.mlflow_experiment)


def _track(job: options.Tracks, **what: Any) -> None:
    if job.mlflow_experiment:
        from cqr_spark.tracking import log_run

        log_run(job.mlflow_experiment, **what)
