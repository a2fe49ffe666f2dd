"""One sample with its choices made: which matrix, which columns are genes, and where the proteins are."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing, suggestion
from cqr_spark.singlecell.formats import Rows, read_rows
from cqr_spark.singlecell.genes import Genes
from cqr_spark.singlecell.opening import Sample, open_samples
from cqr_spark.singlecell.values import Values, what_it_holds

_PROTEIN_TYPES, _GENE_TYPES = {"antibody capture", "adt", "protein"}, {"gene expression", "gex", "rna"}
PROTEIN_WORDS = "protein|adt|antibod|cite"
HEAD = slice(0, 500)
"""The cells from which what a matrix holds is judged."""


def choose_layer(file: Any, asked: str | None, remembered: str | None = None, wants_counts: bool = False) -> str:
    """`wants_counts` lets `raw` stand in for an `X` from which no counts can be had."""
    if asked is not None and asked not in file.layers:
        raise CQRError(f"The file has no layer {asked!r}. {suggestion(asked, file.layers)}")
    if not file.layers:
        raise CQRError("The file has no expression matrix.")
    if asked or (remembered in file.layers and remembered != "X"):
        return str(asked or remembered)

    def head(layer: str) -> sparse.csr_matrix:
        return read_rows(file.matrix(layer), HEAD)

    if "counts" in file.layers and ("X" not in file.layers or what_it_holds(head("X").data) != "counts"):
        return "counts"
    if wants_counts and {"X", "raw"} <= set(file.layers) and not Values.of(head("X")).has_counts:
        return "raw" if Values.of(head("raw")).has_counts else "X"
    return str(file.layers[0])


@dataclass(frozen=True)
class Dataset:
    name: str
    file: Any
    layer: str
    protein_key: str | None = None
    second: "Dataset | None" = None
    """A file whose columns are all proteins."""

    @classmethod
    def open(cls, sample: Sample, layer: str | None, proteins: str | None, remembered: dict[str, Any]) -> "Dataset":
        name, file, other = sample
        if not len(file.obs):
            raise CQRError(f"{file.path or name or 'The input'} has no cells.")
        if proteins is None:
            likely = [key for key in file.obsm_keys if re.search(PROTEIN_WORDS, key, re.I) and key[:2] != "X_"]
            proteins = remembered.get("proteins") if remembered.get("proteins") in file.obsm_keys else None
            proteins = None if other else proteins or (likely[0] if len(likely) == 1 else None)
        elif proteins in file.obsm_keys:
            other = None
        elif not Path(proteins).expanduser().exists():
            raise CQRError(f"proteins={proteins!r} is neither a file nor an obsm key ({listing(file.obsm_keys)}).")
        else:
            other, proteins = open_samples(proteins)[0].file, None
        if other and not other.obs.index.isin(file.obs.index).any():
            ours, theirs = (listing(one.obs.index, 1) for one in (file, other))
            raise CQRError(
                f"No cell of the proteins has the id of one of the RNA's: {theirs}, against {ours}. Match them."
            )
        asked = layer or remembered.get("asked_layer")
        second = other and cls(name, other, choose_layer(other, asked if asked in other.layers else None))
        layer = layer or (asked if asked in file.layers else None)
        chosen = choose_layer(file, layer, remembered.get("layer"), remembered.get("wants_counts", False))
        return cls(name, file, chosen, proteins, second)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __len__(self) -> int:
        return len(self.file.obs)

    @property
    def on_disk(self) -> bool:
        return self.file.path is not None and (self.second is None or self.second.on_disk)

    @cached_property
    def genes(self) -> Genes:
        var, is_gene, _ = self._columns
        return Genes.of(var[is_gene])

    @cached_property
    def protein_names(self) -> list[str]:
        return list(self.proteins(slice(0, 1)))

    def counts(self, rows: Rows) -> sparse.csr_matrix:
        matrix, is_gene = read_rows(self._matrix, rows), self._columns[1]
        return matrix if is_gene.all() else matrix[:, is_gene]

    def proteins(self, rows: Rows) -> pd.DataFrame:
        if self.second is not None:
            return self.second._for_cells(self.file.obs.index, rows)
        if self.protein_key is not None:
            return self.file.obsm(self.protein_key, rows).select_dtypes("number").rename(columns=str)
        return self._dense(rows, self._columns[2]) if self._columns[2].any() else pd.DataFrame()

    def embedding(self, key: str, rows: Rows) -> np.ndarray:
        if key not in self.file.obsm_keys:
            raise CQRError(f"The file has no embedding {key!r} in obsm. {suggestion(key, self.file.obsm_keys)}")
        return np.asarray(self.file.obsm(key, rows).to_numpy(float))

    @cached_property
    def _matrix(self) -> Any:
        return self.file.matrix(self.layer)

    @cached_property
    def _columns(self) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        var = self.file.var(self.layer)
        kinds = var["feature_types"].astype(str).str.lower() if "feature_types" in var else pd.Series("rna", var.index)
        proteins, genes = kinds.isin(_PROTEIN_TYPES).to_numpy(), kinds.isin(_GENE_TYPES).to_numpy()
        # With nothing else in the matrix, some proteins are predicted from the others, as genes are.
        proteins = ~proteins if proteins.all() else proteins
        return var, genes if genes.any() else ~proteins, proteins

    def _dense(self, rows: Rows, columns: np.ndarray) -> pd.DataFrame:
        names = self._columns[0].index.astype(str)[columns]
        return pd.DataFrame(read_rows(self._matrix, rows)[:, columns].toarray(), columns=names)

    def _for_cells(self, ids: pd.Index, rows: Rows) -> pd.DataFrame:
        """This file's values for some of another's cells, by their ids. A cell that it lacks has none."""
        _, is_gene, is_protein = self._columns
        columns, own = is_protein if is_protein.any() else is_gene, self.file.obs.index
        if len(own) == len(ids) and own[rows].equals(ids[rows]):
            return self._dense(rows, columns)
        if not own.is_unique:
            raise CQRError(
                "The proteins' file has its cells in another order, and their ids repeat. Make the ids unique."
            )
        place = own.get_indexer(ids[rows])
        found = np.unique(place.clip(0))
        return self._dense(found, columns).set_axis(found).reindex(place).reset_index(drop=True)
