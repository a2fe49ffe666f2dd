"""Cells as the rows of a table, whose counts are an array, a Vector, or the struct that `read_cells` gives."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.engines import is_spark, open_table
from cqr_spark.engines.pandas.frames import as_pandas, like
from cqr_spark.errors import CQRError
from cqr_spark.schema.columns import Column, Inputs, Text
from cqr_spark.schema.encoding import array_size, stack_arrays
from cqr_spark.singlecell.batches import Drawn
from cqr_spark.singlecell.calls import Scoring
from cqr_spark.singlecell.genes import Genes
from cqr_spark.singlecell.obs import CELL_ID
from cqr_spark.singlecell.recipe import Recipe
from cqr_spark.singlecell.targets import PROTEIN, Target, protein_among

_COUNTS = INDICES, VALUES = Column("cqr_spark indices", "array"), Column("cqr_spark values", "array")
_HEAD_CELLS, _HEAD_VALUES = 500, 15_000_000


@dataclass(frozen=True)
class TableBatch:
    inputs: Inputs
    width: int

    @cached_property
    def matrix(self) -> sparse.csr_matrix:
        rows = []
        for places, own in zip(self.inputs[INDICES], self.inputs[VALUES]):
            if own is None or (len(own) != self.width if places is None else places.max(initial=-1) >= self.width):
                raise CQRError(
                    f"Each cell's counts must match the {self.width:,} names in genes, and one's are null or do not."
                )
            rows.append((np.flatnonzero(own), own[own != 0]) if places is None else (places, own))
        pointers = np.cumsum([0, *(len(own) for _, own in rows)])
        places, data = (np.concatenate([np.empty(0), *(row[i] for row in rows)]) for i in (0, 1))
        return sparse.csr_matrix((data, places.astype(np.int32), pointers), (len(rows), self.width))

    def embedded(self, key: str) -> np.ndarray:
        arrays = self.inputs[Column(key, "array")]
        return stack_arrays(arrays, array_size(arrays), key)

    def protein(self, name: str) -> np.ndarray:
        return np.asarray(self.inputs[Column(PROTEIN + name, "number")])

    def text(self, name: str) -> Text:
        return self.inputs[Column(name, "text")]


@dataclass(frozen=True)
class _Featurise:
    """A `Recipe` as a task."""

    recipe: Recipe
    width: int

    @property
    def columns(self) -> list[Column]:
        measured = self.recipe.measured
        proteins = dict.fromkeys([*measured.proteins.values(), *measured.panel] if measured else [])
        return [*_COUNTS, *self.recipe.features.reads, *(Column(PROTEIN + name, "number") for name in proteins)]

    @property
    def fields(self) -> dict[str, str]:
        return self.recipe.fields

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        return self.recipe(TableBatch(inputs, self.width))


class _Fetched(dict[Column, Any]):
    """The columns of a few rows, each fetched when it is first read."""

    def __init__(self, frame: Any) -> None:
        self._table = open_table(frame)

    def __missing__(self, column: Column) -> Any:
        columns = list(_COUNTS) if column in _COUNTS else [column]
        self.update(self._table.fetch(columns)[0])
        return self[column]


class TableCells:
    """The table is its own one part."""

    name = ""

    def __init__(self, data: Any, counts_col: str, genes: str | list[str] | None, remembered: list[str] | None) -> None:
        self._given, frame = data, data if is_spark(data) else as_pandas(data)
        name = open_table(frame).header.find(counts_col, "counts_col")
        self._frame, stored = _on_spark(frame, name) if is_spark(data) else (_in_pandas(frame, name), None)
        if isinstance(genes, str):
            if not Path(genes).is_file():
                raise CQRError(f"genes must be a list of names, or a file of them, and there is no file {genes!r}.")
            genes = Path(genes).read_text(encoding="utf-8-sig").strip().splitlines()
        if not (names := [one.strip() for one in genes or stored or remembered or []]):
            raise CQRError(f"Set genes to the names of the values in {name!r}, in order, or to a file of them.")
        self.genes, self.parts, self.remember = Genes([names]), [self], {"counts_col": name, "genes": names}
        columns = list(map(str, frame.columns))
        self.protein_names = [one.removeprefix(PROTEIN) for one in columns if one.startswith(PROTEIN)]
        self.obs_names = [one for one in columns if one != name and not one.startswith(PROTEIN)]

    @cached_property
    def head(self) -> TableBatch:
        count = min(_HEAD_CELLS, _HEAD_VALUES // len(self.genes.names))
        head = self._batch(self._frame.limit(count) if is_spark(self._frame) else self._frame.iloc[:count])
        if not len(head.inputs[VALUES]):
            raise CQRError("The table has no rows. Check its path and any filter on it.")
        return head

    def draw(self, most: int, seed: int, targets: list[Target], columns: list[Column]) -> Drawn:
        """Take at most `most` labelled cells, with the `columns`."""
        table = open_table(self._frame)
        if all(target.kind != "gene" for target in targets):
            proteins = (protein_among(t.name, self.protein_names) for t in targets if t.kind == "protein")
            names = [*(PROTEIN + one for one in proteins if one), *(t.name for t in targets if t.kind == "obs")]
            table = table.where(table.ops.first([table.read(Column(name, "number")) for name in names]) > -np.inf)
        identity = [Column(CELL_ID, "text")] if CELL_ID in table.header else list(_COUNTS)
        order = table.ops.uniform(seed, "cells", *table.content(identity))
        measured = [Column(PROTEIN + name, "number") for name in self.protein_names]
        found = table.first_by(order, most + 1, [*_COUNTS, *measured, *columns])
        is_all, found = len(found) <= most, found.iloc[:most]
        return Drawn([(self, self._batch(found))] * bool(len(found)), found, np.arange(len(found)), is_all)

    def table(self, recipes: list[Recipe], scoring: Scoring | None = None) -> Any:
        """Return the table's columns, and what the recipe or the scoring gives."""
        task = _Featurise(recipes[0], len(self.genes.names))
        frame = open_table(self._frame).with_results(task, [], "") if task.fields else self._frame
        if scoring is None:
            return frame
        frame = scoring(frame, [*task.fields, INDICES.name, VALUES.name])
        return frame if is_spark(frame) else like(self._given, frame, scoring.text)

    def _batch(self, frame: Any) -> TableBatch:
        return TableBatch(_Fetched(frame), len(self.genes.names))


def _on_spark(frame: Any, name: str) -> tuple[Any, list[str] | None]:
    """Add `INDICES` and `VALUES`. Also return any names of genes that the column carries."""
    from pyspark.sql import functions as F
    from pyspark.sql import types as T

    from cqr_spark.engines.spark.columns import col

    field, counts = frame.schema[name], col(name)
    if isinstance(field.dataType, T.UserDefinedType):
        counts = F.unwrap_udt(counts)
    elif not isinstance(field.dataType, T.ArrayType) and "indices" not in getattr(field.dataType, "names", []):
        raise CQRError(f"counts_col {name!r} must be an array or a Vector, and is {field.dataType.simpleString()}.")
    dense = isinstance(field.dataType, T.ArrayType)
    parts = [F.lit(None).cast("array<int>"), counts] if dense else [counts["indices"], counts["values"]]
    return frame.select("*", *(part.alias(c.name) for part, c in zip(parts, _COUNTS))), field.metadata.get("genes")


def _in_pandas(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    def part(key: str) -> pd.Series:
        whole = key == "values"
        return frame[name].map(lambda one: one[key] if isinstance(one, dict) else one if whole else None)

    return frame.assign(**{INDICES.name: part("indices"), VALUES.name: part("values")})
