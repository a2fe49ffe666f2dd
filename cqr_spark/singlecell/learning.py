"""From the reference's cells, as they were given, to a `Reference`."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.errors import CQRError
from cqr_spark.fitting.splits import unit_of
from cqr_spark.schema.columns import Column
from cqr_spark.settings import Settings
from cqr_spark.singlecell.batches import Part
from cqr_spark.singlecell.copies import Copies, learn_out_of_fold
from cqr_spark.singlecell.embedding import learn_embedding
from cqr_spark.singlecell.reference import Reference, agreement
from cqr_spark.singlecell.settings import CellSettings
from cqr_spark.singlecell.states import find_states

FOLDS, _MOST_TYPES, _NO_LABEL = 5, 200, "(no label)"
_NO_TYPE = re.compile(
    "sample|donor|batch|patient|subject|individual|site|lane|library|study|dataset|orig|condition|stim|treat|"
    "time|day|sex|gender|disease|status|chemistry|tissue",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cells:
    """Labelled cells in random order, in the model's genes."""

    values: sparse.csr_matrix
    y: np.ndarray
    """[cell, target]."""
    obs: pd.DataFrame

    def __len__(self) -> int:
        return len(self.y)

    def where(self, kept: np.ndarray) -> "Cells":
        return Cells(self.values[kept], self.y[kept], self.obs[kept].reset_index(drop=True))

    @property
    def table(self) -> PandasTable:
        return PandasTable(self.obs, "UTC")

    def units(self, s: Settings) -> np.ndarray:
        """Number from 0, in random order, the sets of cells that stay on one side of any split."""
        if not s.split_by:  # Copies of a cell are one set.
            return np.asarray(pd.factorize(self.values @ np.random.default_rng(0).random(self.values.shape[1]))[0])
        return np.asarray(np.unique(unit_of(self.table, s), return_inverse=True)[1])

    def folds(self, s: Settings) -> np.ndarray:
        if (units := self.units(s)).max() == 0:
            what = (
                f"split_by {s.split_by} has a single value" if s.split_by else "All the cells have the same expression"
            )
            raise CQRError(f"{what}, so no cells can be set aside. {'Leave it out' if s.split_by else 'Check layer'}.")
        return units % (s.cross_folds or FOLDS)

    def labels(self, name: str) -> pd.Series:
        return self.table.fetch([column := Column(name, "text")])[0][column].values


def shared_genes(parts: list[Part], targets: set[str]) -> tuple[list[str], dict[str, str]]:
    """Return the reference's genes, and the gene of each id.

    A gene that a sample lacks was most likely filtered out of it, and counts as 0; unless the samples have such
    different genes that they must be of different panels.
    """
    ids = {key: name for part in reversed(parts) for key, name in part.genes.ids.items() if key != name}
    each = [set(part.genes.as_known(parts[0].genes.names, ids)) for part in parts]
    samples = Counter(name for names in each for name in names)
    least = (
        1 if min(map(len, each)) > len(samples) / 2 and len(set.intersection(*each)) > len(samples) / 4 else len(each)
    )
    if not (genes := sorted(name for name in samples if samples[name] >= least and name not in targets)):
        raise CQRError("The samples have no gene in common, apart from any targets. Name their genes in one way.")
    return genes, ids


def label_among(cells: Cells, calibrate_by: list[str]) -> str | None:
    """Choose the column that holds cell types."""
    likely = (name for name in calibrate_by if re.search("cell|type|cluster", name, re.I) or not _NO_TYPE.search(name))
    return next((name for name in likely if 1 < cells.labels(name).nunique() <= _MOST_TYPES), None)


def learn_reference(
    cells: Cells, y: np.ndarray, start: dict[str, Any], s: Settings, own: CellSettings
) -> tuple[Reference, Copies, np.ndarray, np.ndarray]:
    """Also return the cells' copies, each copy's features from models that did not see it, and each cell's state.

    `y` is on the scale that it is scored on. `start` has the `holds`, `total`, `genes`, `ids` and `label`.
    """
    holds, label, width = start["holds"], start["label"], cells.values.shape[1]
    genes, components = (width, width) if own.embedding else (own.n_genes, own.n_components)
    embedding = learn_embedding(cells.values, holds == "scaled", genes, components, s.seed)
    given, types = pd.factorize(cells.labels(label).fillna(_NO_LABEL), sort=True) if label else (None, None)
    state, type_of = find_states(embedding.seeing()(cells.values)[0], y, given, s.seed)
    copies = Copies.of(cells.values, holds, s.seed)
    # The training side of a split may be one donor, whose cells are then dealt to the folds singly.
    fold = cells.folds(s if cells.units(s).max() else s.model_copy(update={"split_by": []}))
    states, profiles, limits, features = learn_out_of_fold(copies, embedding, state, type_of, fold, holds, s.seed)
    reference = Reference(
        **start,
        embedding=embedding,
        states=states,
        profiles=profiles,
        limits=limits,
        type_of=type_of,
        types=[str(i + 1) for i in range(type_of.max() + 1)] if types is None else list(types),
        agreement=agreement(features[: len(cells)], type_of, type_of[state]),
    )
    return reference, copies, features, state
