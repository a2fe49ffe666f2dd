"""What each job can be told. A setting has one name, in Python, in YAML and as a flag."""

from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from cqr_spark.checks.validation import Checked, Names
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings, Settings
from cqr_spark.singlecell.settings import CallSettings, CellInput, CellSettings
from cqr_spark.tables.settings import CsvSettings

_TABLE = "a path (Parquet unless its ending says otherwise), or table:catalog.schema.name."


def _as_text(conf: dict) -> dict:
    return {key: str(value).lower() if isinstance(value, bool) else value for key, value in dict(conf).items()}


class Job(Checked):
    overwrite: bool = Field(False, description="Replace an existing output.")
    verbose: bool = Field(False, description="Show Spark's log and full tracebacks.")
    spark_conf: Annotated[dict[str, str], BeforeValidator(_as_text)] = Field(
        {}, description="key=value settings for a Spark session that the job starts."
    )


class Reads(CsvSettings, Job):
    input: str = Field(description=f"The table to read: {_TABLE}")


class ReadsForecasts(Checked):
    forecasts: str | None = Field(
        None, description="For a forecaster, a table of your own forecasts, with the origin of each in `cutoff`."
    )


class UsesModel(CellInput, ReadsForecasts, Reads):
    model: str = Field(description="Folder of the saved model.")
    generation: int | None = Field(None, ge=1, description="Which save of the model to use. By default, the newest.")


class WritesTable(Checked):
    output: str = Field(description=f"The table to write: {_TABLE}")
    partition_by: Names = Field([], description="Columns to partition the output by.")
    future: str | None = Field(None, description="For a forecaster, a table of the known covariates' future values.")


class Tracks(Checked):
    mlflow_experiment: str | None = Field(None, description="Log the run to this MLflow experiment.")


class Fit(Tracks, CellSettings, Reads, Settings):
    """Train and calibrate a model, and save it."""

    model: str = Field(description="Folder to save the model in.")
    calibration: str | None = Field(None, description="A table to calibrate on, in place of a split of the input.")


class Scores(UsesModel, WritesTable):
    prefix: str = Field("", description="Put before the name of each new column.")
    max_caveats: float | None = Field(
        None, ge=0, le=1, description="Fail, and write nothing, if more than this share of the rows have a caveat."
    )


class Predict(CallSettings, OutputSettings, Scores):
    """Add prediction, lower, upper and caveat to every row; and any quantiles, probabilities and mean."""


class Attribute(Scores):
    """Predict, and say how much each feature widens or narrows each interval."""

    target: str | None = Field(None, description="One target to attribute. By default, all.")
    alpha: float | None = Field(None, description="One level to attribute. By default, all.")


class Explain(Scores):
    """Predict, and say how each interval would change if only similar rows calibrated it."""

    trace: bool = Field(
        False, description="Also give the width after each cluster is removed, and each cluster's contribution."
    )
    target: str | None = Field(None, description="The target to explain, where the model has several.")
    alpha: float | None = Field(None, description="The level to explain, where the model has several.")


class Evaluate(Tracks, UsesModel):
    """Measure coverage and sharpness on labelled rows."""

    output: str = Field(description="Folder for metrics.json and report.html.")
    by: Names = Field([], description="Columns to break the metrics down by.")
    min_coverage: float | list[float] | None = Field(
        None, description="Fail below this; one value, or one for each alpha."
    )
    promote_to: str | None = Field(None, description="Folder to save the model to as well, if it meets min_coverage.")

    @model_validator(mode="after")
    def _has_a_gate(self) -> "Evaluate":
        if self.promote_to and self.min_coverage is None:
            raise ValueError("promote_to needs min_coverage, which the model must meet")
        return self


class Recalibrate(UsesModel, RecalibrationSettings):
    """Calibrate a saved model on fresh rows, without training."""

    output: str = Field(description="Folder for the new model. With overwrite, it may be the same.")
    match: str | None = Field(None, description="An unlabelled table whose mix of rows the calibration should match.")


class Monitor(UsesModel, DriftSettings):
    """Test whether new rows still look like the calibration rows."""

    output: str = Field(description="Folder for metrics.json and report.html.")
    fail_on_drift: bool = Field(False, description="Fail if any alarm is raised.")


class Forecast(OutputSettings, ReadsForecasts, Reads, WritesTable, ForecastSettings):
    """Fit a forecaster to a history, and write its forecasts."""

    model: str | None = Field(None, description="Folder to save the forecaster in, for `predict` and `explain`.")
    backtest: str | None = Field(None, description="Folder for a rolling backtest's report, metrics and forecasts.")
    windows: int = Field(
        3, ge=1, le=100, description="How many past periods, each one horizon long, the backtest forecasts."
    )
    refit: bool = Field(False, description="Train again for each window of the backtest.")


class Demo(Job):
    """Fit, evaluate and explain a toy and a real table."""

    output: str = Field("demo_output", description="Folder for the demo's models and reports.")


JOBS: dict[str, type[Job]] = {
    job.__name__.lower(): job
    for job in (Demo, Fit, Predict, Attribute, Explain, Evaluate, Recalibrate, Monitor, Forecast)
}
