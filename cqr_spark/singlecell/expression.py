"""The features of a model of format 1: components of log-normalised expression, or an embedding as it is."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.errors import CQRError, listing
from cqr_spark.schema.columns import Column
from cqr_spark.singlecell.batches import Batch, Part
from cqr_spark.singlecell.genes import Gathering
from cqr_spark.singlecell.values import IN_WORDS, times_rows, totals, what_it_holds

log = logging.getLogger("cqr_spark")
_MOST_MISSING, _SAME_SIZE = 0.05, 2.0


@dataclass(frozen=True)
class Expression:
    holds: str
    genes: list[str]
    """Those that count towards library size: all but the targets."""
    shares: np.ndarray
    """Each one's share of the training cells' counts."""
    size: float
    """The library size that cells are scaled to."""
    chosen: np.ndarray
    components: np.ndarray
    """[chosen gene, component]."""

    @property
    def names(self) -> list[str]:
        extra = ["library size", "genes detected"] if self.holds == "counts" else []
        return [*(f"expression {i + 1}" for i in range(self.components.shape[1])), *extra]

    def bound(self, part: Part, detected: bool) -> "Components":
        """Refuse a sample whose genes or values are not the reference's."""
        names, head = part.genes.as_known(self.genes, {}), part.head.matrix
        if detected and (holds := what_it_holds(head.data)) != self.holds:
            raise CQRError(
                f"The model was fitted on {IN_WORDS[self.holds]}, and these cells hold {IN_WORDS[holds]}. "
                "Set layer to one that holds the same kind, or fit again."
            )
        self._check_genes(names)
        to_model = Gathering.of(names, self.genes)
        if (
            self.holds in ("log", "linear")
            and not 1 / _SAME_SIZE < np.median(totals(to_model(head))) / self.size < _SAME_SIZE
        ):
            raise CQRError("These cells were not normalised as the model's were. Do that, or fit again.")
        return Components(self, to_model)

    def _check_genes(self, names: list[str]) -> None:
        absent = ~pd.Index(self.genes).isin(names)
        missing = [self.genes[i] for i in self.chosen if absent[i]]
        lost = self.shares[absent].sum() if self.holds == "counts" else 0.0
        what = f"{absent.sum():,} of the model's genes are missing"
        what += f", {len(missing):,} of them among its {len(self.chosen):,} variable ones"
        examples = listing(missing or np.array(self.genes, dtype=object)[absent], 5)
        if max(len(missing) / len(self.chosen), lost) > _MOST_MISSING:
            raise CQRError(f"{what} ({examples}). Give a file with all genes, named as at fit, or fit again.")
        if absent.any():
            log.warning(f"{what} ({examples}). They are taken as 0.")


@dataclass(frozen=True)
class Components:
    expression: Expression
    to_model: Gathering

    @property
    def fields(self) -> dict[str, str]:
        return dict.fromkeys(self.expression.names, "double")

    @property
    def reads(self) -> list[Column]:
        return []

    def __call__(self, batch: Batch) -> dict[str, Any]:
        model, own = self.expression, self.to_model(batch.matrix)
        what_it_holds(own.data)
        values, library = own[:, model.chosen], totals(own)
        values = times_rows(values, model.size / np.maximum(library, 1e-9)) if model.holds == "counts" else values
        values = values.log1p() if model.holds in ("counts", "linear") else values
        extra = [np.log1p(library), np.diff(own.indptr).astype(float)] if model.holds == "counts" else []
        return dict(zip(self.fields, [*(values @ model.components).T, *extra]))


@dataclass(frozen=True)
class AsEmbedded:
    key: str
    names: list[str]
    """The model's features that are its components. There are none if it was a column of a table."""

    @property
    def fields(self) -> dict[str, str]:
        return dict.fromkeys(self.names, "double")

    @property
    def reads(self) -> list[Column]:
        return [Column(self.key, "array")]

    def __call__(self, batch: Batch) -> dict[str, Any]:
        return dict(zip(self.names, batch.embedded(self.key).T))
