"""Opening what a job reads: its model, and its tables or single-cell files."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from cqr_spark.cli import options
from cqr_spark.paths import is_ordinary
from cqr_spark.quantile_models.columns import fold
from cqr_spark.tables.locations import format_among, format_of, local_files
from cqr_spark.validation import Checked

if TYPE_CHECKING:
    from cqr_spark.tables.csv_table import Wanted

_HOMES = {"CQRModel": "model", "CellModel": "singlecell", "FittedForecaster": "forecasting"}
UsesModel = TypeVar("UsesModel", bound=options.UsesModel)


def part_of(job: Checked, settings: type[Checked]) -> dict[str, Any]:
    """Those of a job's settings that were given, and that belong to this group."""
    return {name: getattr(job, name) for name in job.model_fields_set if name in settings.model_fields}


def load_model(location: str) -> Any:
    """A saved model of whichever kind."""
    from cqr_spark.store import Saved

    saved = Saved(location)
    kind = saved.kind if saved.kind in _HOMES else "CQRModel"
    getattr(import_module(f"cqr_spark.{_HOMES[kind]}"), kind)
    return saved.part("model", kind)


def remembering_csv(model: Any, job: options.Reads) -> Any:
    """The model, with the settings that say what a CSV's values mean. Later files must be read in the same way."""
    if hasattr(model, "model"):
        return replace(model, model=remembering_csv(model.model, job))
    return replace(model, summary=model.summary | {"csv": {"na_values": job.na_values, "drop_units": job.drop_units}})


def as_at_fit(job: UsesModel, model: Any) -> UsesModel:
    remembered = {"na_values": [], "drop_units": []} | getattr(model, "model", model).summary.get("csv", {})
    return job.model_copy(update={name: [*values, *getattr(job, name)] for name, values in remembered.items()})


def is_cell_file(location: str) -> bool:
    kind = format_among(location, list(local_files(location))) if is_ordinary(location) else format_of(location)
    return kind in ("h5ad", "h5", "mtx")


def read(spark: Any, job: options.Reads, location: str | None, wanted: "Wanted", as_written: bool = False) -> Any:
    """A Spark frame; or the location itself, for a single-cell file."""
    from cqr_spark.tables.reading import read_table
    from cqr_spark.tables.settings import CsvSettings

    if location is None or is_cell_file(location):
        return location
    return read_table(spark, location, CsvSettings(**part_of(job, CsvSettings)), wanted, as_written)


def wanted_by(roles: dict[str, Any], others: str | None = None) -> "Wanted":
    """How a CSV's columns are to be read. `roles` lists names for each way; of two ways, the later wins."""
    ways = {fold(name): None if way == "none" else way for way, names in roles.items() for name in names if name}
    return lambda name: ways.get(fold(name), others)


def wanted_to_fit(job: options.Fit) -> "Wanted":
    spec = job.quantile_model
    given = [name for part in spec.parts() for name in part] if spec.kind == "precomputed" else []
    roles = {
        "any": [*(job.features or []), job.time_col],
        "none": [*job.exclude, "_row"],
        "text": [*job.categorical, *job.split_by],
        "group": [name for name in job.calibrate_by if name not in job.categorical + job.split_by],
        "number": [*job.targets, *given],
    }
    return wanted_by(roles, "any" if job.features is None and not given else None)


def wanted_to_forecast(s: dict[str, Any]) -> "Wanted":
    return wanted_by(
        {"any": [s["time_col"], *s["static"], *s["known"]], "text": s["series_col"], "number": [s["target"]]}
    )


def wanted_to_use(model: Any, labelled: bool, time_col: str | None = None) -> "Wanted":
    if type(model).__name__ == "FittedForecaster":
        return wanted_to_forecast(model.settings)
    core = getattr(model, "model", model)
    roles = {
        kind: [column.name for column in core.columns if column.kind == kind] for kind in ("text", "time", "number")
    }
    return wanted_by({"any": [time_col]} | roles | {"number": roles["number"] + core.targets * labelled})
