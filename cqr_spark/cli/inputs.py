"""Opening what a job reads: its model, and its tables or single-cell files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from cqr_spark.checks.validation import Checked, fold
from cqr_spark.cli import options
from cqr_spark.singlecell.places import sample_paths
from cqr_spark.storage.paths import TABLE, local_path
from cqr_spark.tables.locations import Wanted, format_of, list_table


def part_of(job: Checked, settings: type[Checked]) -> dict[str, Any]:
    """Those of a job's settings that were given, and that belong to this group."""
    return {name: getattr(job, name) for name in job.model_fields_set if name in settings.model_fields}


def is_cell_file(location: str) -> bool:
    if path := local_path(location):
        return bool(sample_paths(str(path)))
    return format_of(location) in ("h5ad", "h5mu", "h5", "zarr", "mtx")


class Reader:
    """Opens a job's tables. What is settled about one CSV file holds for the next, and is kept with the model."""

    def __init__(self, spark: Any, job: options.Reads, model: Any = None) -> None:
        from cqr_spark.tables.settings import CsvSettings

        self._spark, self._settings = spark, CsvSettings(**part_of(job, CsvSettings))
        self._memory = {} if model is None else {"na_values": []} | model.file_memory

    def __call__(self, location: str | None, wanted: Wanted, as_written: bool = False) -> Any:
        """A Spark frame; or the location itself, for a single-cell file."""
        from cqr_spark.tables.reading import read_table

        if location is None or is_cell_file(location):
            return location
        return read_table(self._spark, location, self._settings, wanted, as_written, self._memory)

    @contextmanager
    def kept(self, location: str, wanted: Wanted) -> Iterator[Any]:
        """For jobs that pass over their input several times. Text is slow to parse, so it is parsed once."""
        from cqr_spark.engines.spark.exchange import kept

        data = self(location, wanted)
        is_text = (
            not location.startswith(TABLE) and data is not location and list_table(location).kind in ("csv", "json")
        )
        with kept(data) if is_text and not data.isLocal() else nullcontext(data) as rows:
            yield rows

    def remembered_by(self, model: Any) -> Any:
        """The model, with all that was told or found about the files."""
        return replace(model, file_memory=self._memory | self._settings.after(self._memory).to_remember())


def wanted_by(roles: dict[str, Any], others: str | None = None) -> Wanted:
    """How a CSV's columns are to be read. `roles` lists names for each way; of two ways, the later wins."""
    ways = {fold(name): None if way == "none" else way for way, names in roles.items() for name in names if name}
    return lambda name: ways.get(fold(name), others)


def wanted_beside(history: Wanted) -> Wanted:
    """For a forecaster's other tables, whose further columns hold cutoffs and forecasts."""
    return lambda name: history(name) or "any"


def wanted_to_fit(job: options.Fit) -> Wanted:
    given = job.quantile_model.columns
    roles = {
        "any": [*(job.features or []), job.time_col],
        "none": [*job.exclude, "_row"],
        "text": [*job.categorical, *job.split_by],
        "group": [name for name in job.calibrate_by if name not in job.categorical + job.split_by],
        "number": [*job.targets, *given, job.weight_col],
    }
    reads_others = job.features is None and (job.quantile_model.trains or not given)
    return wanted_by(roles, "any" if reads_others else None)


def wanted_to_use(model: Any, labelled: bool, time_col: str | None = None, numbers: Iterable[str] = ()) -> Wanted:
    kinds = ("any", "text", "time", "number")
    roles = {kind: [column.name for column in model.columns if column.kind == kind] for kind in kinds}
    labels = [*model.targets, model.settings.get("weight_col")] if labelled else []
    return wanted_by(roles | {"any": [time_col, *roles["any"]], "number": [*roles["number"], *labels, *numbers]})
