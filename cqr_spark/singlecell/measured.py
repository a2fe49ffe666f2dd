"""The measured values of the targets, on the model's own scale."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing
from cqr_spark.singlecell.batches import Batch, Part
from cqr_spark.singlecell.genes import Gathering
from cqr_spark.singlecell.targets import Target, protein_among
from cqr_spark.singlecell.values import IN_WORDS, LARGEST_LOG, Values


@dataclass(frozen=True)
class Scales:
    """The units of the targets. The arrays have a value for each, once the scales have been `learnt`."""

    values: Values
    """What the reference's matrix holds, which is also what a target gene is measured in."""
    panel: list[str]
    """With `clr`, the proteins whose mean logarithm is taken off each."""
    counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Whether it is a count, or one that a correction has left with fractions."""
    whole: np.ndarray = field(default_factory=lambda: np.empty(0))
    top: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Its largest size."""
    gates: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The value above which a cell is positive."""

    def learnt(self, targets: list[Target], y: np.ndarray) -> "Scales":
        """`y` is ``[cell, target]``. The proteins are judged together, since one of them may be low in every cell."""
        kinds = np.array([target.kind for target in targets])
        proteins = y[:, kinds == "protein"]
        proteins = proteins[np.isfinite(proteins)]
        are_whole, are_genes = _are_counts(proteins), (kinds == "gene") & (self.values.holds == "counts")
        are_counts = _could_be_counts(proteins)
        counts, whole = (are_genes | ((kinds == "protein") & own) for own in (are_counts, are_whole))
        gates = [_gate(own[np.isfinite(own)], *how) for own, *how in zip(y.T, kinds, counts, whole)]
        return replace(self, counts=counts, whole=whole, top=np.nanmax(np.abs(y), axis=0), gates=np.array(gates))


@dataclass(frozen=True)
class Measured:
    """Reads the genes and proteins among the targets from one sample, as far as it has them."""

    targets: list[Target]
    scales: Scales | None
    """None for a model of format 1, which takes values as they are."""
    values: Values | None
    """What the sample's matrix holds, if a target is among its `genes`."""
    genes: list[str]
    proteins: dict[str, str]
    """The sample's name for each target that is a protein."""
    panel: list[str]

    @classmethod
    def of(
        cls, targets: list[Target], scales: Scales | None, part: Part, genes: list[str], values: Values | None
    ) -> "Measured":
        names = part.protein_names
        found = {t.label: name for t in targets if t.kind == "protein" and (name := protein_among(t.name, names))}
        panel = {name: protein_among(name, names) for name in scales.panel} if scales and found else {}
        if absent := [name for name in panel if not panel[name]]:
            raise CQRError(f"The model's CLR values are over all its proteins, and these cells lack {listing(absent)}.")
        return cls(targets, scales, values, genes, found, list(filter(None, panel.values())))

    @cached_property
    def fields(self) -> dict[str, str]:
        return dict.fromkeys([*(target.label for target in self._genes), *self.proteins], "double")

    def __call__(self, batch: Batch) -> dict[str, np.ndarray]:
        genes = list(self._gene_values(batch.matrix).toarray().T) if self._genes else []
        proteins = np.array([batch.protein(name) for name in self.proteins.values()])
        if self.panel:
            panel = np.array([batch.protein(name) for name in self.panel])
            if np.nanmin(panel, initial=0) < 0 or _look_logged(panel[np.isfinite(panel)]):
                raise CQRError("With clr, the proteins must be counts, and these are normalised already. Give counts.")
            logs = np.ma.masked_invalid(np.log1p(panel))
            proteins = np.log1p(proteins) - logs.mean(axis=0).filled(np.nan)
        elif self.proteins:
            self._check(proteins[np.isfinite(proteins)])
        return dict(zip(self.fields, [*genes, *proteins]))

    @cached_property
    def _genes(self) -> list[Target]:
        return [target for target in self.targets if target.kind == "gene" and target.name in self.genes]

    def _gene_values(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        if self.scales and self.values:
            if not self.values.can_be(wanted := self.scales.values):
                kinds = IN_WORDS[wanted.holds], IN_WORDS[self.values.holds]
                raise CQRError("The model's genes are {}, and these cells hold {}. Set layer.".format(*kinds))
            matrix = self.values.as_in(wanted, matrix)
        return Gathering.of(self.genes, [target.name for target in self._genes])(matrix)

    def _check(self, found: np.ndarray) -> None:
        scales = self.scales
        if scales is None or not len(scales.top) or not len(found):
            return
        own = [target.label in self.proteins for target in self.targets]
        top, theirs = scales.top[own].max(), f"from {found.min():.3g} to {found.max():,.6g}"
        if scales.counts[own].any():
            if found.min() < 0 or (top > LARGEST_LOG and _look_logged(found)):
                raise CQRError(
                    f"The model's proteins are counts, and these are normalised values, {theirs}. Give their counts."
                )
        elif found.max() > (2 if _are_counts(found) else 10) * top:
            raise CQRError(
                f"The model's proteins are normalised values of at most {top:.3g}, and these run {theirs}. Normalise "
                "them as the reference's were; or fit on counts with clr=True, and the model will do that itself."
            )


def refuse_mixed_scales(proteins: dict[str, pd.DataFrame]) -> None:
    """`proteins` are each sample's."""
    found = {name: own.to_numpy()[np.isfinite(own.to_numpy(float))] for name, own in proteins.items()}
    examples = {_could_be_counts(own): name for name, own in found.items() if len(own) > 20}
    if len(examples) > 1:
        raise CQRError(
            f"The proteins of sample {examples[True]!r} are counts, and those of {examples[False]!r} are normalised "
            "values. Give counts for all samples."
        )


def _could_be_counts(values: np.ndarray) -> bool:
    return _are_counts(values) or bool(values.min() >= 0 and values.max() > LARGEST_LOG)


def _are_counts(values: np.ndarray) -> bool:
    return bool(np.all((values >= 0) & (values % 1 == 0)))


def _look_logged(values: np.ndarray) -> bool:
    return len(values) > 20 and not _are_counts(values) and values.max() < LARGEST_LOG


def _gate(y: np.ndarray, kind: str, logged: bool, whole: bool) -> float:
    """A gene is positive above 0. Anything else is cut where that best parts the cells in two (Otsu, 1979)."""
    values = np.sort(np.log1p(y) if logged else y)
    if (kind == "gene" and y.min() >= 0) or values[0] == values[-1]:
        return float(y.min() if kind != "gene" else 0)
    below = np.arange(1, len(values))
    between = np.cumsum(values - values.mean())[:-1] ** 2 / (below * below[::-1])
    gate = values[np.argmax(between) :][:2].mean()
    gate = np.expm1(gate) if logged else gate
    return float(np.floor(gate) if whole else f"{gate:.3g}")
