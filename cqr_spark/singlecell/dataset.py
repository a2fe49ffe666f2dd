"""A single-cell file with its choices made: which matrix, which columns are genes, and where the proteins are."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing, suggestion
from cqr_spark.singlecell.expression import what_it_holds
from cqr_spark.singlecell.formats import open_cells

_PROTEIN_TYPES, _GENE_TYPES = {"antibody capture", "adt", "protein"}, {"gene expression", "gex", "rna"}
PROTEIN_WORDS = "protein|adt|antibod|cite"
HEAD = slice(0, 500)
"""The cells from which what a matrix holds is judged."""


def choose_layer(file: Any, asked: str | None, remembered: str | None = None) -> str:
    if asked is not None and asked not in file.layers:
        raise CQRError(f"The file has no layer {asked!r}. {suggestion(asked, file.layers)}")
    if not file.layers:
        raise CQRError("The file has no expression matrix.")
    if asked or (remembered in file.layers and remembered != "X"):
        return str(asked or remembered)
    if "counts" in file.layers and ("X" not in file.layers or what_it_holds(file.matrix("X", HEAD).data) != "counts"):
        return "counts"
    return file.layers[0]


@dataclass(frozen=True)
class Dataset:
    file: Any
    layer: str
    protein_key: str | None
    second: "Dataset | None"
    """A file whose columns are all proteins."""

    @classmethod
    def open(cls, data: Any, layer: str | None, proteins: str | None, remembered: dict[str, Any]) -> "Dataset":
        file, second = open_cells(data), None
        if not file.cells:
            raise CQRError("The file has no cells.")
        if proteins is None:
            likely = [key for key in file.obsm_keys if re.search(PROTEIN_WORDS, key, re.I) and key[:2] != "X_"]
            proteins = remembered.get("proteins") if remembered.get("proteins") in file.obsm_keys else None
            proteins = proteins or (likely[0] if len(likely) == 1 else None)
        elif proteins not in file.obsm_keys:
            if not Path(proteins).expanduser().exists():
                raise CQRError(f"proteins={proteins!r} is neither a file nor an obsm key ({listing(file.obsm_keys)}).")
            other, proteins = open_cells(proteins), None
            asked = layer or remembered.get("asked_layer")
            second = cls(other, choose_layer(other, asked if asked in other.layers else None), None, None)
        if layer is None and remembered.get("asked_layer") in file.layers:
            layer = remembered["asked_layer"]
        return cls(file, choose_layer(file, layer, remembered.get("layer")), proteins, second)

    @property
    def on_disk(self) -> bool:
        return self.file.path is not None and (self.second is None or self.second.on_disk)

    @cached_property
    def _columns(self) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        var = self.file.var(self.layer)
        kinds = var["feature_types"].astype(str).str.lower() if "feature_types" in var else pd.Series("rna", var.index)
        proteins, genes = kinds.isin(_PROTEIN_TYPES).to_numpy(), kinds.isin(_GENE_TYPES).to_numpy()
        if (
            proteins.all()
        ):  # With nothing else in the matrix, some proteins are predicted from the others, as genes are.
            proteins = ~proteins
        return var.index.astype(str), genes if genes.any() else ~proteins, proteins

    @cached_property
    def genes(self) -> list[str]:
        names, is_gene, _ = self._columns
        return names[is_gene].tolist()

    def counts(self, rows: slice) -> sparse.csr_matrix:
        matrix, is_gene = self.file.matrix(self.layer, rows), self._columns[1]
        return matrix if is_gene.all() else matrix[:, is_gene]

    def proteins(self, rows: slice) -> pd.DataFrame:
        if self.second is not None:
            return self.second._for_cells(self.file.obs(rows).index, rows)
        if self.protein_key is not None:
            return self.file.obsm(self.protein_key, rows).select_dtypes("number").rename(columns=str)
        names, _, is_protein = self._columns
        if not is_protein.any():
            return pd.DataFrame()
        return pd.DataFrame(self.file.matrix(self.layer, rows)[:, is_protein].toarray(), columns=names[is_protein])

    def _for_cells(self, ids: pd.Index, rows: slice) -> pd.DataFrame:
        """This file's values for these cells, by their ids. A cell that it lacks has no labels."""
        names, is_gene, is_protein = self._columns
        columns = is_protein if is_protein.any() else is_gene
        if self.file.obs(rows).index.equals(ids):
            return pd.DataFrame(self.file.matrix(self.layer, rows)[:, columns].toarray(), columns=names[columns])
        if not self._ids.is_unique:
            raise CQRError(
                "The proteins' file has its cells in another order, and their ids repeat. Make the ids unique."
            )
        place = self._ids.get_indexer(ids)
        values = np.full((len(ids), columns.sum()), np.nan)
        for block in np.unique(place[place >= 0] // 20_000) * 20_000:
            own = (place >= block) & (place < block + 20_000)
            values[own] = self.file.matrix(self.layer, slice(block, block + 20_000))[place[own] - block][
                :, columns
            ].toarray()
        return pd.DataFrame(values, columns=names[columns])

    @cached_property
    def _ids(self) -> pd.Index:
        return self.file.ids()
