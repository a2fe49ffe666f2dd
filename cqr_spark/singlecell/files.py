"""Cells from files or objects, read a range at a time. Files are read by Spark's executors, and objects here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from cqr_spark.checks.validation import fold
from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.schema.columns import Column, Text
from cqr_spark.singlecell.batches import Drawn
from cqr_spark.singlecell.calls import Scoring
from cqr_spark.singlecell.dataset import HEAD, Dataset
from cqr_spark.singlecell.formats import Rows
from cqr_spark.singlecell.genes import Gathering, Genes
from cqr_spark.singlecell.obs import CELL_ID, Obs
from cqr_spark.singlecell.recipe import Recipe
from cqr_spark.singlecell.targets import PROTEIN, Target, protein_among

NUMBER = "cqr_spark cell number"
_VALUES_PER_RANGE, _CELLS_PER_RANGE = 10_000_000, 20_000


@dataclass(frozen=True)
class FilePart:
    dataset: Dataset
    obs: Obs

    def __getstate__(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "obs": self.obs}

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def genes(self) -> Genes:
        return self.dataset.genes

    @property
    def protein_names(self) -> list[str]:
        return self.dataset.protein_names

    @property
    def obs_names(self) -> list[str]:
        return self.obs.columns

    @cached_property
    def head(self) -> "FileBatch":
        return FileBatch(replace(self), HEAD)  # A circle of references would keep the file open.


@dataclass(frozen=True)
class FileBatch:
    part: FilePart
    rows: Rows

    @cached_property
    def matrix(self) -> sparse.csr_matrix:
        return self.part.dataset.counts(self.rows)

    @cached_property
    def obs(self) -> dict[str, pa.Array]:
        dataset = self.part.dataset
        return self.part.obs.arrays(dataset.file.obs.iloc[self.rows], dataset.name)

    def embedded(self, key: str) -> np.ndarray:
        return self.part.dataset.embedding(key, self.rows)

    def protein(self, name: str) -> np.ndarray:
        return np.asarray(self._proteins[[name]].to_numpy(float, na_value=np.nan).sum(axis=1))

    def text(self, name: str) -> Text:
        column = Column(name, "text")
        return PandasTable(pa.table({name: self.obs[name]}), "UTC").fetch([column])[0][column]

    def has_any(self, targets: list[Target]) -> np.ndarray:
        """Say which cells have a value for some target."""
        found = np.full(len(self.obs[CELL_ID]), any(target.kind == "gene" for target in targets))
        for target in [] if found.all() else targets:
            if target.kind == "obs":
                found |= self.obs[target.name].is_valid().to_numpy(zero_copy_only=False)
            elif name := protein_among(target.name, self.part.protein_names):
                found |= np.isfinite(self.protein(name))
        return found

    @cached_property
    def _proteins(self) -> pd.DataFrame:
        return self.part.dataset.proteins(self.rows)


class FileCells:
    def __init__(self, datasets: list[Dataset], are_objects: bool, asked: Collection[str]) -> None:
        earlier = [name for dataset in datasets for name in dataset.file.annotations]
        obs = Obs.of([dataset.file.obs for dataset in datasets], asked, earlier)
        self.parts, self.are_objects = [FilePart(dataset, obs) for dataset in datasets], are_objects
        self.remember = {"layer": datasets[0].layer, "proteins": datasets[0].protein_key}

    def draw(self, most: int, seed: int, targets: list[Target], columns: list[Column]) -> Drawn:
        """Take at most `most` labelled cells, by their ids, so that the order of cells and samples plays no part."""
        indexes = [part.dataset.file.obs.index.astype(str).to_numpy(object) for part in self.parts]
        ids = PandasTable(pd.DataFrame({CELL_ID: np.concatenate(indexes)}), "UTC")
        draws, starts = (
            ids.ops.uniform(seed, "cells", ids.read(Column(CELL_ID, "text"))),
            np.cumsum([0, *map(len, indexes)]),
        )

        def batches(numbers: np.ndarray) -> list[FileBatch]:
            each = np.split(numbers, np.searchsorted(numbers, starts[1:-1]))
            return [FileBatch(part, own - start) for part, own, start in zip(self.parts, each, starts) if len(own)]

        chosen, order = np.empty(0, np.int64), np.argsort(draws, kind="stable")
        while len(chosen) < most and len(order):
            tried, order = np.sort(order[:most]), order[most:]
            chosen = np.r_[chosen, tried[np.concatenate([one.has_any(targets) for one in batches(tried)])]]
        found = batches(kept := np.sort(chosen[np.argsort(draws[chosen], kind="stable")[:most]]))
        obs = pd.concat([pa.table(one.obs).to_pandas() for one in found] or [pd.DataFrame()], ignore_index=True)
        is_all = not len(order) and len(chosen) <= most
        return Drawn([(one.part, one) for one in found], obs, np.argsort(draws[kept], kind="stable"), is_all)

    def table(self, recipes: list[Recipe], scoring: Scoring | None = None, narrow: bool = False) -> Any:
        """Return `cell_id`, `obs`, and what the recipes or the scoring give. If `narrow`, `NUMBER` and the results."""
        fields = {name: kind for recipe in recipes for name, kind in recipe.fields.items()}
        return self._map(_Featurised(recipes, fields, scoring, narrow), self.are_objects)

    def with_counts(self) -> Any:
        genes = list(dict.fromkeys(name for part in self.parts for name in part.genes.names))
        genes = self.parts[0].genes.names if len(self.parts) == 1 else genes
        proteins = list(dict.fromkeys(name for part in self.parts for name in part.protein_names))
        read = _WithCounts(genes if len(self.parts) > 1 else None, proteins)
        return self._map(read, False).withMetadata("counts", {"genes": genes})

    def _map(self, read: Callable[[int, FileBatch], pa.Table], here: bool) -> Any:
        ranges = []
        for number, part in enumerate(self.parts):
            head = part.head.matrix
            size = int(np.clip(_VALUES_PER_RANGE * head.shape[0] / max(head.nnz, 1), 100, _CELLS_PER_RANGE))
            cells = len(part.dataset)
            ranges += [(number, slice(start, min(start + size, cells))) for start in range(0, cells, size)]
        parts = self.parts

        def batch(number: int, rows: slice) -> tuple[int, FileBatch]:
            return number, FileBatch(parts[number], rows)

        if here:
            frame = pa.concat_tables(read(*batch(*one)) for one in ranges).to_pandas()
            return frame.set_axis(frame[CELL_ID].to_numpy()) if CELL_ID in frame else frame
        from cqr_spark.singlecell.streaming import streamed

        return streamed(read, batch, ranges, all(part.dataset.on_disk for part in parts))


@dataclass(frozen=True)
class _Featurised:
    recipes: list[Recipe]
    fields: dict[str, str]
    scoring: Scoring | None
    narrow: bool

    def __call__(self, number: int, batch: FileBatch) -> pa.Table:
        found, cells, scoring = self.recipes[number](batch), len(batch.obs[CELL_ID]), self.scoring
        kinds = {name: pa.string() if kind == "string" else pa.float64() for name, kind in self.fields.items()}
        made = {n: pa.array(found[n], kind) if n in found else pa.nulls(cells, kind) for n, kind in kinds.items()}
        table = pa.table(batch.obs | made)
        if scoring is None:
            return table
        if not self.narrow:
            return scoring(table, list(made))
        assert isinstance(batch.rows, slice)
        read = {fold(column.name) for column in [*scoring.task.columns, *scoring.required]}
        table = table.select([name for name in table.column_names if fold(name) in read])
        return scoring(table, table.column_names).append_column(NUMBER, pa.array(batch.rows.start + np.arange(cells)))


@dataclass(frozen=True)
class _WithCounts:
    genes: list[str] | None
    """Those of all the samples, if there are several."""
    proteins: list[str]

    def __call__(self, number: int, batch: FileBatch) -> pa.Table:
        counts = Gathering.of(batch.part.genes.names, self.genes)(batch.matrix) if self.genes else batch.matrix
        parts = {"indices": counts.indices.astype(np.int32), "values": counts.data}
        lists = [pa.ListArray.from_arrays(counts.indptr.astype(np.int32), one) for one in parts.values()]
        missing, has = np.full(counts.shape[0], np.nan), batch.part.protein_names
        measured = {PROTEIN + name: batch.protein(name) if name in has else missing for name in self.proteins}
        return pa.table(batch.obs | measured | {"counts": pa.StructArray.from_arrays(lists, list(parts))})
