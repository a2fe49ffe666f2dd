"""Opening whatever a user gives as cells."""

from collections.abc import Collection
from typing import Any

from cqr_spark.engines import is_spark
from cqr_spark.engines.pandas.frames import is_frame
from cqr_spark.singlecell.dataset import Dataset
from cqr_spark.singlecell.files import FileCells
from cqr_spark.singlecell.frames import TableCells
from cqr_spark.singlecell.opening import is_object, open_samples
from cqr_spark.singlecell.settings import CellInput

Source = FileCells | TableCells


def open_source(data: Any, given: CellInput, remembered: dict[str, Any], asked: Collection[str] = ()) -> Source:
    """`asked` are the `obs` columns that the user has named."""
    if is_spark(data) or is_frame(data):
        counts_col = given.counts_col or remembered.get("counts_col") or "counts"
        return TableCells(data, counts_col, given.genes, remembered.get("genes"))
    datasets = [Dataset.open(sample, given.layer, given.proteins, remembered) for sample in open_samples(data)]
    return FileCells(datasets, is_object(data), asked)
