"""Bringing one sample's expression to the reference's genes and to its kind of values."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing
from cqr_spark.schema.categories import Categories
from cqr_spark.schema.columns import Column, Header
from cqr_spark.singlecell.batches import Batch, Part
from cqr_spark.singlecell.embedding import Projection
from cqr_spark.singlecell.genes import Gathering
from cqr_spark.singlecell.reference import DEPTH_CLASS, KIND, PREDICTED, Reference, agreement
from cqr_spark.singlecell.values import IN_WORDS, Values, to_total

log = logging.getLogger("cqr_spark")
_LEAST_SEEN, _LEAST_AGREEMENT, _RARE = 0.02, 0.5, 12


@dataclass(frozen=True)
class Reading:
    """`holds` and `total` are as for a `Reference`."""

    values: Values
    to_model: Gathering
    holds: str
    total: float
    embedding: str | None

    def __post_init__(self) -> None:
        own = self.values
        if (self.holds == "scaled") != (own.holds == "scaled") or (self.holds == "counts" and not own.has_counts):
            wanted = "normalised values" if self.holds == "linear" else IN_WORDS[self.holds]
            raise CQRError(
                f"The model was fitted on {wanted}, and these cells hold {IN_WORDS[own.holds]} from which those cannot "
                "be had. Set layer to one that holds them, or fit on values like these."
            )

    def __call__(self, batch: Batch) -> sparse.csr_matrix:
        if self.embedding:
            if (own := batch.embedded(self.embedding)).shape[1] != self.to_model.places.size or not np.isfinite(
                own
            ).all():
                size = self.to_model.places.size
                raise CQRError(f"The embedding {self.embedding!r} must have {size} numbers for each cell, as at fit.")
            return sparse.csr_matrix(own)
        plain = self.values.counts if self.holds == "counts" else self.values.unlogged
        found = self.to_model(plain(batch.matrix))
        return to_total(found, self.total) if self.holds == "linear" else found


@dataclass(frozen=True)
class Features:
    """A `Reference`, bound to one sample."""

    reference: Reference
    reading: Reading
    projection: Projection
    kinds: list[list[Any]]
    """As `Reference.kinds`, but those that calibration had."""
    label: str | None
    """The sample's own column of labels, if it has one that can be used."""

    @classmethod
    def of(
        cls, reference: Reference, part: Part, values: Values, embedding: str | None, calibrated: list[str]
    ) -> "Features":
        """`calibrated` are the kinds of cell that have thresholds. With none, the sample's labels are passed over."""
        names = reference.genes if embedding else part.genes.as_known(reference.genes, reference.ids)
        present = pd.Index(reference.genes).isin(names)
        projection = reference.embedding.seeing(_or_filtered(reference, present, part))
        _report_genes(reference, present, projection, names)
        total = reference.total * projection.share
        reading = Reading(values, Gathering.of(names, reference.genes), reference.holds, total, embedding)
        guessed, given = reference.kinds
        had = np.isin(reference.kinds, calibrated)
        kinds = [
            list(np.where(had[0] | ~had[1], guessed, given)),
            [one if ok else None for one, ok in zip(given, had[1])],
        ]
        header = Header((name, "text") for name in part.obs_names)
        label = header.find(reference.label) if reference.label and reference.label in header and had[1].any() else None
        features = cls(reference, reading, projection, kinds, label)
        return (
            features
            if label is None or features._agrees(part.head)
            else cls(reference, reading, projection, kinds, None)
        )

    @property
    def fields(self) -> dict[str, str]:
        return dict.fromkeys(self.reference.names, "double") | dict.fromkeys([KIND, DEPTH_CLASS, PREDICTED], "string")

    @property
    def reads(self) -> list[Column]:
        label = [Column(self.label, "text")] if self.label else []
        return label + ([Column(self.reading.embedding, "array")] if self.reading.embedding else [])

    def __call__(self, batch: Batch) -> dict[str, Any]:
        features = self.reference.features(self.reading(batch), self.projection)
        return self.reference.columns(features, self._given(batch, len(features)), self.kinds)

    @cached_property
    def _types(self) -> Categories:
        return Categories(list(self.reference.types), False)

    def _given(self, batch: Batch, cells: int) -> np.ndarray:
        if self.label is None:
            return np.full(cells, -1)
        given = self._types.codes(batch.text(self.label))
        return np.where(pd.isna(self.kinds[1])[given], -1, given)

    def _agrees(self, head: Batch) -> bool:
        """Another study's cluster 3 is not the reference's."""
        reference, features = self.reference, self.reference.features(self.reading(head), self.projection)
        given = self._given(head, len(features))
        if (
            np.sum(given >= 0) < 20
            or agreement(features, reference.type_of, given) > _LEAST_AGREEMENT * reference.agreement
        ):
            return True
        log.warning(f"These cells' {self.label!r} does not mean what the reference's does. The predicted one is used.")
        return False


def _or_filtered(reference: Reference, present: np.ndarray, part: Part) -> np.ndarray:
    """Where nearly all the missing genes are rare, a filter took them out, and they are zeros and not unknown."""
    shares = reference.embedding.centre
    if present.all() or reference.holds == "scaled":
        return present
    rare = shares * part.head.matrix.nnz < _RARE * shares[present].sum()
    return present | rare if shares[present & ~rare].sum() > 0.9 * shares[~rare].sum() else present


def _report_genes(reference: Reference, present: np.ndarray, projection: Projection, names: list[str]) -> None:
    missing = np.array(reference.genes, object)[~present]
    what = f"{len(missing):,} of the model's {len(reference.genes):,} genes are missing"
    if projection.seen < _LEAST_SEEN:
        raise CQRError(
            f"{what}, such as {listing(missing, 3)}, which leaves too few. These cells have {listing(names, 3)}. Name "
            "the genes as the reference does, give a file with all genes, or fit on those that are shared."
        )
    if len(missing) and projection.seen > 0.99:
        log.info(f"{what}. They were too rare to matter.")
    elif len(missing):
        level = logging.WARNING if projection.seen < 0.8 else logging.INFO
        log.log(
            level, f"{what}. The others carry {projection.seen:.0%} of what it reads, and intervals allow for that."
        )
