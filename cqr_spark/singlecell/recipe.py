"""What is computed from a batch of cells' counts: their expression features, and the values of target genes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cqr_spark.errors import CQRError
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.singlecell.expression import IN_WORDS, Expression, gather, what_it_holds
from cqr_spark.singlecell.targets import Target

INDICES, VALUES = Column("cqr_spark indices", "array"), Column("cqr_spark values", "array")


@dataclass(frozen=True)
class Recipe:
    """Bound to one input's `genes`. As a task, it reads a table's counts."""

    genes: list[str]
    expression: Expression | None
    targets: list[Target]
    """The target genes."""
    check_counts: bool

    @property
    def columns(self) -> list[Column]:
        return [INDICES, VALUES]

    @cached_property
    def fields(self) -> dict[str, str]:
        names = self.expression.names if self.expression else []
        return dict.fromkeys([*names, *(target.label for target in self.targets)], "double")

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        return self.from_counts(as_matrix(inputs[INDICES], inputs[VALUES], len(self.genes)))

    def from_counts(self, counts: sparse.csr_matrix) -> dict[str, np.ndarray]:
        holds = what_it_holds(counts.data)
        if self.check_counts and holds != "counts":
            raise CQRError(
                f"The first cells hold raw counts, and later ones {IN_WORDS[holds]}. Use one kind throughout."
            )
        features = list(self.expression.features(counts, self._to_model).T) if self.expression else []
        labels = list((counts @ self._to_targets).toarray().T) if self.targets else []
        return dict(zip(self.fields, features + labels))

    @cached_property
    def _to_model(self) -> sparse.csr_matrix:
        return gather(self.genes, self.expression.genes if self.expression else [])

    @cached_property
    def _to_targets(self) -> sparse.csr_matrix:
        return gather(self.genes, [target.name for target in self.targets])


def as_matrix(indices: Any, values: Any, width: int) -> sparse.csr_matrix:
    """From each cell's values, with their indices unless they are dense."""
    rows = []
    for places, own in zip(indices, values):
        if own is None or (len(own) != width if places is None else places.max(initial=-1) >= width):
            raise CQRError(f"Each cell's counts must match the {width:,} names in genes, and one's are null or do not.")
        rows.append((np.flatnonzero(own), own[own != 0]) if places is None else (places, own))
    pointers = np.cumsum([0, *(len(own) for _, own in rows)])
    places, data = (np.concatenate([np.empty(0), *(row[i] for row in rows)]) for i in (0, 1))
    return sparse.csr_matrix((data, places.astype(np.int32), pointers), (len(rows), width))
