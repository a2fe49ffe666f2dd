"""Cells as Spark frames, one row a cell: from a file, or from a table with a column of counts."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from scipy import sparse

from cqr_spark.engines import is_spark
from cqr_spark.engines.pandas.frames import is_frame
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import Parcel, collect, distribute, spark_schema
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.engines.spark.session import get_session
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.engines.spark.udf import add_fields
from cqr_spark.errors import CQRError, suggestion
from cqr_spark.singlecell.dataset import HEAD, Dataset
from cqr_spark.singlecell.recipe import INDICES, VALUES, Recipe, as_matrix
from cqr_spark.singlecell.settings import CellInput
from cqr_spark.singlecell.targets import Target, short_name

NUMBER, PROTEIN = "cqr_spark cell number", "protein:"
_VALUES_PER_RANGE, _CELLS_PER_RANGE = 10_000_000, 20_000
_SAMPLE_VALUES, _SAMPLE_CELLS = 15_000_000, 10_000


def open_source(data: Any, given: CellInput, remembered: dict[str, Any]) -> "FileCells | TableCells":
    if is_spark(data) or is_frame(data):
        counts_col = given.counts_col or remembered.get("counts_col") or "counts"
        return TableCells(SparkTable(as_spark(data)), counts_col, given.genes, remembered.get("genes"))
    return FileCells(Dataset.open(data, given.layer, given.proteins, remembered))


def _protein(target: Target, names: list[str]) -> str | None:
    """Another sample may tag the same antibody with another barcode."""
    alike = [name for name in names if short_name(name) == short_name(target.name)]
    return target.name if target.name in names else alike[0] if len(alike) == 1 else None


class FileCells:
    """Executors each read a range of cells and reduce it to features, so that counts never pass through the JVM."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.genes = dataset, dataset.genes
        self.protein_head = dataset.proteins(HEAD)
        self.obs_names = list(_obs(dataset, HEAD))[1:]
        self.remember = {"layer": dataset.layer, "proteins": dataset.protein_key}
        self._per_cell = max(dataset.file.values_per_cell(dataset.layer), 1)

    def head(self) -> sparse.csr_matrix:
        return self.dataset.counts(HEAD)

    def cells(self) -> SparkTable:
        dataset = self.dataset
        return SparkTable(self._map(lambda rows: _obs(dataset, rows)))

    def identity(self, cells: SparkTable) -> list[SparkColumn]:
        return [col("cell_id")]

    def sample(self, cells: SparkTable, order: SparkColumn) -> sparse.csr_matrix:
        most = int(np.clip(_SAMPLE_VALUES / self._per_cell, 500, _SAMPLE_CELLS))
        wanted = collect(cells.frame.orderBy(order, col(NUMBER)).select(col(NUMBER)).limit(most))[NUMBER].to_numpy()
        dataset = self.dataset

        def read(rows: slice) -> dict[str, Any]:
            own = wanted[(wanted >= rows.start) & (wanted < rows.stop)]
            return {NUMBER: own} | _as_lists(dataset.counts(rows)[own - rows.start])

        found = collect(self._map(read)).set_index(NUMBER).loc[wanted]
        return as_matrix(found["indices"], found["values"], len(self.genes))

    def with_counts(self) -> DataFrame:
        dataset = self.dataset

        def read(rows: slice) -> dict[str, Any]:
            counts = _as_lists(dataset.counts(rows))
            proteins = {PROTEIN + name: values.to_numpy(float) for name, values in dataset.proteins(rows).items()}
            return (
                _obs(dataset, rows) | proteins | {"counts": pa.StructArray.from_arrays(counts.values(), list(counts))}
            )

        return self._map(read).drop(NUMBER).withMetadata("counts", {"genes": self.genes})

    def embedding_names(self, key: str) -> list[str]:
        if key not in self.dataset.file.obsm_keys:
            raise CQRError(f"The file has no embedding {key!r} in obsm. {suggestion(key, self.dataset.file.obsm_keys)}")
        return [f"{key} {i + 1}" for i in range(self.dataset.file.obsm(key, HEAD).shape[1])]

    def featurised(self, recipe: Recipe, proteins: list[Target], embedding: str | None) -> DataFrame:
        dataset, parcel = self.dataset, Parcel(get_session(), recipe)
        labels = {t.label: name for t in proteins if (name := _protein(t, list(self.protein_head)))}
        embedded = self.embedding_names(embedding) if embedding else []
        counted = bool(recipe.fields)

        def read(rows: slice) -> dict[str, Any]:
            columns = _obs(dataset, rows) | (parcel.open().from_counts(dataset.counts(rows)) if counted else {})
            columns |= zip(embedded, dataset.file.obsm(embedding, rows).to_numpy(float).T) if embedding else {}
            measured = dataset.proteins(rows) if labels else pd.DataFrame()
            return columns | {label: measured[[name]].to_numpy(float).sum(axis=1) for label, name in labels.items()}

        return self._map(read)

    def _map(self, read: Callable[[slice], dict[str, Any]]) -> DataFrame:
        spark, cells = get_session(), self.dataset.file.cells
        size = int(np.clip(_VALUES_PER_RANGE / self._per_cell, 100, _CELLS_PER_RANGE))
        ranges = -(-cells // size)

        def table(number: int) -> pa.Table:
            return pa.table(read(slice(number * size, min((number + 1) * size, cells))))

        if not self.dataset.on_disk or ranges == 1:
            return distribute(spark, pa.concat_tables(map(table, range(ranges))))
        schema = pa.table(read(slice(0, 1))).schema
        safe = [f"c{i}" for i in range(len(schema))]

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in (number for batch in batches for number in batch["id"].to_pylist()):
                yield from table(number).rename_columns(safe).to_batches()

        numbers = spark.range(0, ranges, 1, max(min(ranges, 8), ranges // 4))
        return numbers.mapInArrow(run, spark_schema(pa.schema(zip(safe, schema.types)))).toDF(*schema.names)


def _obs(dataset: Dataset, rows: slice) -> dict[str, Any]:
    obs = dataset.file.obs(rows)
    columns = {
        NUMBER: np.arange(rows.start, rows.start + len(obs)),
        "cell_id": pa.array(obs.index.astype(str), pa.string()),
    }
    for name, values in obs.items():
        kind = {"f": pa.float64(), "i": pa.int64(), "u": pa.int64(), "b": pa.bool_()}.get(values.dtype.kind)
        values = values if kind else values.astype(str).astype(object).where(values.notna(), None)
        columns["obs_cell_id" if str(name).lower() == "cell_id" else str(name)] = pa.array(
            values, from_pandas=True
        ).cast(kind or pa.string())
    return columns


def _as_lists(counts: sparse.csr_matrix) -> dict[str, pa.Array]:
    pointers = counts.indptr.astype(np.int32)
    parts = {"indices": counts.indices.astype(np.int32), "values": counts.data.astype(float)}
    return {name: pa.ListArray.from_arrays(pointers, part) for name, part in parts.items()}


class TableCells:
    """The counts are an array, a Vector, or the struct of `indices` and `values` that `read_cells` gives."""

    def __init__(
        self, table: SparkTable, counts_col: str, genes: str | list[str] | None, remembered: list[str] | None
    ) -> None:
        self._name = table.header.find(counts_col, "counts_col")
        field, counts = table.frame.schema[self._name], col(self._name)
        if isinstance(field.dataType, T.UserDefinedType):
            counts = F.unwrap_udt(counts)
        elif not isinstance(field.dataType, T.ArrayType) and "indices" not in getattr(field.dataType, "names", []):
            raise CQRError(
                f"counts_col {self._name!r} must be an array or a Vector, and is {field.dataType.simpleString()}."
            )
        dense = isinstance(field.dataType, T.ArrayType)
        parts = [F.lit(None).cast("array<int>"), counts] if dense else [counts["indices"], counts["values"]]
        self._table = SparkTable(
            table.frame.select("*", *(part.alias(c.name) for part, c in zip(parts, (INDICES, VALUES))))
        )

        if isinstance(genes, str):
            if not Path(genes).is_file():
                raise CQRError(f"genes must be a list of names, or a file of them, and there is no file {genes!r}.")
            genes = Path(genes).read_text(encoding="utf-8-sig").strip().splitlines()
        self.genes: list[str] = [name.strip() for name in genes or field.metadata.get("genes") or remembered or []]
        if not self.genes:
            raise CQRError(f"Set genes to the names of the values in {self._name!r}, in order, or to a file of them.")
        self.remember = {"counts_col": self._name, "genes": self.genes}
        proteins = [name for name in table.frame.columns if name.startswith(PROTEIN)]
        self.obs_names = [name for name in table.frame.columns if name != self._name and name not in proteins]
        head = collect(table.frame.select(*map(col, proteins)).limit(HEAD.stop)) if proteins else pd.DataFrame()
        self.protein_head = head.rename(columns=lambda name: name.removeprefix(PROTEIN))

    def head(self) -> sparse.csr_matrix:
        return self._matrix(self._table.frame.limit(min(HEAD.stop, _SAMPLE_VALUES // len(self.genes))))

    def cells(self) -> SparkTable:
        return self._table

    def identity(self, cells: SparkTable) -> list[SparkColumn]:
        return (
            [col(cells.header.find("cell_id"))] if "cell_id" in cells.header else [col(INDICES.name), col(VALUES.name)]
        )

    def sample(self, cells: SparkTable, order: SparkColumn) -> sparse.csr_matrix:
        size = cells.frame.agg(F.avg(F.size(col(VALUES.name)))).collect()[0][0] or 1
        most = int(np.clip(_SAMPLE_VALUES / size, 500, _SAMPLE_CELLS))
        cut = cells.frame.select(order.alias("draw")).orderBy("draw").limit(most).agg(F.max("draw")).collect()[0][0]
        return self._matrix(cells.frame.where(order <= cut).orderBy(order).limit(most))

    def embedding_names(self, key: str) -> list[str]:
        return [self._table.header.find(key, "embedding")]

    def featurised(self, recipe: Recipe, proteins: list[Target], embedding: str | None) -> DataFrame:
        frame = add_fields(self._table, recipe, [], "") if recipe.fields else self._table.frame
        labels = {t.label: name for t in proteins if (name := _protein(t, list(self.protein_head)))}
        return frame.select("*", *(col(PROTEIN + name).alias(label) for label, name in labels.items()))

    def _matrix(self, frame: DataFrame) -> sparse.csr_matrix:
        found = collect(frame.select(col(INDICES.name), col(VALUES.name)))
        if found.empty:
            raise CQRError("The table has no rows. Check its path and any filter on it.")
        return as_matrix(found[INDICES.name], found[VALUES.name], len(self.genes))
