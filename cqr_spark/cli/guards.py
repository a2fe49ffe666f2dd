"""Refusing a job before it works, if it would write over what it reads or over what someone else has put there."""

import glob
import os
from itertools import combinations
from typing import Any

from cqr_spark.cli import options
from cqr_spark.errors import CQRError
from cqr_spark.singlecell.places import sample_paths
from cqr_spark.storage.files import REPORT_FILES, check_report
from cqr_spark.storage.generations import Generations
from cqr_spark.storage.paths import TABLE, is_ordinary, is_same, local_path, overlap, refuse_overlap
from cqr_spark.tables.locations import list_table


def tables_read(job: options.Job) -> dict[str, str]:
    return _given(job, "input", "calibration", "match", "future", "forecasts")


def check_places(job: options.Job, spark: Any) -> None:
    """Check all that a job reads and writes. Without a session, only ordinary paths are opened."""
    saves = "model" if isinstance(job, options.Fit | options.Forecast) else "promote_to"
    saves = "output" if isinstance(job, options.Recalibrate) else saves
    writes, reads = _given(job, "output", "backtest", saves), tables_read(job) | _given(job, "proteins")
    model = job.model if isinstance(job, options.UsesModel) else None
    # A report is two files, so other things may be written in its folder.
    taken = {role: f"{place}/{REPORT_FILES[0]}" if role == _report(job) else place for role, place in writes.items()}
    for (one, place), (other, second) in combinations(taken.items(), 2):
        if overlap(place, second):
            raise CQRError(
                f"{one} and {other} must be different places, and are {writes[one]!r} and {writes[other]!r}."
            )
    for role, place in writes.items():
        adds_generation = role == saves and model and is_same(place, model)
        refuse_overlap(place, **reads, model=None if adds_generation else model)

    def can_open(place: str) -> bool:
        return spark is not None or is_ordinary(place)

    for role, location in tables_read(job).items() if writes else []:
        sources = [location, *_sources(location, spark)] if can_open(location) else []
        for place in filter(can_open, writes.values()):
            for own in _spellings(place, spark):
                if source := next((source for source in sources if overlap(own, source)), None):
                    raise CQRError(
                        f"The output {place!r} is, holds or lies inside the {role}: {location!r} reads {source!r}. "
                        "Write elsewhere."
                    )
    if (report := writes.get(_report(job))) and can_open(report):
        check_report(report, job.overwrite)
    if saves in writes and can_open(writes[saves]):
        Generations(writes[saves]).check(job.overwrite)
    if model and can_open(model):
        Generations(model).require()


def _given(job: options.Job, *names: str) -> dict[str, str]:
    return {name: getattr(job, name) for name in names if getattr(job, name, None)}


def _report(job: options.Job) -> str:
    return "output" if isinstance(job, options.Evaluate | options.Monitor) else "backtest"


def _sources(location: str, spark: Any) -> list[str]:
    """What an input reads beyond its own name: through a view, a pattern or a link."""
    if location.startswith(TABLE):
        from cqr_spark.tables.catalog import CatalogTable

        return CatalogTable(spark, location).sources()
    if (path := local_path(location)) and (samples := sample_paths(str(path))):
        return list(map(str, samples))
    if glob.has_magic(location):
        return list(list_table(location).files)
    return (
        [file for file in list_table(location).files if os.path.realpath(file) != file] if local_path(location) else []
    )


def _spellings(output: str, spark: Any) -> list[str]:
    """An output, and for a catalog table that exists, its whole name and its folder."""
    if not output.startswith(TABLE):
        return [output]
    from cqr_spark.tables.catalog import CatalogTable

    table = CatalogTable(spark, output)
    return [table.whole_name(), *table.folders()] if table.exists() else []
