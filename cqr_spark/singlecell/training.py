"""Training each target's band on the cells and their copies, and calibrating it by kind of cell and depth."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.thresholds import require_rows
from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.engines.protocol import for_each_here
from cqr_spark.errors import listing
from cqr_spark.fitting.calibration import calibrate
from cqr_spark.fitting.calibration_rows import check_rows
from cqr_spark.fitting.folds import OutOfFold
from cqr_spark.fitting.labels import Labels
from cqr_spark.fitting.splits import UNIT
from cqr_spark.fitting.training import rule_of
from cqr_spark.fitting.training_rows import weight_column
from cqr_spark.fitting.weights import weighed
from cqr_spark.localise.localisation import Localisation
from cqr_spark.model import CQRModel
from cqr_spark.quantile_models.bands import Band
from cqr_spark.quantile_models.choice import Trained
from cqr_spark.quantile_models.training import Training
from cqr_spark.schema.columns import Column
from cqr_spark.schema.encoding import Encoder, Feature, learn_encoder
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.scoring.state import State, Taught
from cqr_spark.scoring.trained_rows import TrainedRows, row_hashes
from cqr_spark.settings import Settings
from cqr_spark.singlecell.band import CellBand
from cqr_spark.singlecell.copies import Copies
from cqr_spark.singlecell.learning import Cells, learn_reference
from cqr_spark.singlecell.measured import Scales
from cqr_spark.singlecell.mixture import fit_mixtures, mixture_inputs
from cqr_spark.singlecell.rates import fit_rate
from cqr_spark.singlecell.reference import DEPTH_CLASS, KIND, Reference
from cqr_spark.singlecell.settings import CellSettings
from cqr_spark.singlecell.targets import Target

log = logging.getLogger("cqr_spark")
_SURE = 1.3
"""Copies of a cell miss together, and groups are small, so the level is raised by this many standard errors."""


@dataclass(frozen=True)
class _Rows:
    """Cells and their copies."""

    cells: Cells
    copies: Copies
    features: np.ndarray
    y: np.ndarray
    """[row, target]."""


@dataclass(frozen=True)
class Trainer:
    s: Settings
    """With the targets under their labels."""
    own: CellSettings
    targets: list[Target]
    scales: Scales
    model: Trained | None
    """The user's choice of quantile model. Without one, each target is a mixture."""

    def fit(
        self, cells: Cells, others: Cells | None, start: dict[str, Any]
    ) -> tuple[Reference, CQRModel, list[Localisation]]:
        """Calibrate on the `others`, or without any on the cells themselves, out of fold.

        Also return the clusters of the cells without their copies, which is what `monitor` must compare with.
        """
        s, rule = self.s, self._rule(cells, others)
        require_rows(rule, s.targets, np.isfinite((others or cells).y).sum(axis=0), "Add cells, or raise alpha.")
        log.info(f"Learning from {len(cells):,} cells")
        reference, copies, features, state = learn_reference(cells, self._scaled(cells.y), start, s, self.own)
        _report_unmeasured(reference, state, cells.y, s.targets)
        rows = _Rows(cells, copies, features, self._targets_of(cells, copies, features))
        table = self._table(reference, rows, np.arange(len(features)))
        encoder = self._encoder(reference, table)
        training = self._training(rows, table, encoder, rule)

        def bands(kept: np.ndarray) -> list[Band]:
            return self._bands(training, kept, state[copies.cell], reference)

        final = Quantiles(s.targets, rule, encoder, bands(np.ones(len(features), bool)), "UTC", weight=weight_column(s))
        if others is None:
            fold = cells.folds(s)[copies.cell]
            by_fold = [bands(fold != k) for k in range(fold.max() + 1)]
            cuts = np.arange(1, len(by_fold)) - 0.5
            judged = replace(
                final, bands=[OutOfFold(one, list(own), cuts) for one, own in zip(final.bands, zip(*by_fold))]
            )
        else:
            copies = Copies.of(others.values, reference.holds, s.seed + 1)
            features = reference.features(copies.values, reference.embedding.seeing())
            rows, judged = _Rows(others, copies, features, self._targets_of(others, copies, features)), final
            fold = np.zeros(len(features))

        def calibrated(which: np.ndarray, told: bool, by: list[str], taught: Taught) -> State:
            tables = [
                self._table(reference, rows, which),
                *([self._table(reference, rows, which, True)] if told else []),
            ]
            frame = pd.concat([own.assign(**{UNIT.name: fold[own.index] + 0.0}) for own in tables], ignore_index=True)
            how = s.model_copy(update={"calibrate_by": by})
            checked = weighed(check_rows(PandasTable(frame, "UTC"), judged, how, None, True), judged, how)
            return calibrate(checked, judged, taught, how, self._alphas(rows.cells), final, shapes=taught.guarded)

        taught = Taught(True, self._trained(reference, cells, encoder), doubts=bool(s.features))
        groups = [KIND, DEPTH_CLASS, *(name for name in s.calibrate_by if name != reference.label)]
        found = calibrated(np.flatnonzero(copies.is_plain), bool(reference.label), groups, taught)
        found = found if self.model else _never_narrowing(found, self.targets)
        watched = calibrated(np.arange(len(rows.cells)), False, [], Taught(False, doubts=False))
        # States and components are a little different out of fold, so only the other features are compared one by one.
        bins = watched.bins and watched.bins.only(watched.bins.features >= len(reference.names) - 3)
        missing = {name: int(count) for name, count in zip(s.targets, np.isnan(cells.y).sum(axis=0)) if count}
        summary = {"training_rows": len(cells), "unlabelled_rows": missing, "calibration_rows": len(rows.cells)}
        return reference, CQRModel(s.model_dump(), summary, replace(found, bins=bins)), watched.localisations

    def _rule(self, cells: Cells, others: Cells | None) -> Rule:
        """Counts get a floor of 0 and whole-number bounds, and no bound of a protein passes its largest count."""
        rule, logged = rule_of(self.s, self._scaled(cells.y).T, "trained"), self.scales.counts
        top = np.nanmax(np.vstack([cells.y, (others or cells).y]), axis=0)
        proteins = logged & np.array([target.kind == "protein" for target in self.targets])
        ceiling = np.where(proteins & np.isinf(rule.ceiling), np.maximum(top, 1), rule.ceiling)
        return replace(rule, floor=np.where(logged, rule.floor.clip(0), rule.floor), ceiling=ceiling, logged=logged)

    def _scaled(self, y: np.ndarray) -> np.ndarray:
        return np.where(self.scales.counts, np.log1p(np.maximum(y, 0)), y)

    def _alphas(self, cells: Cells) -> np.ndarray:
        alphas, count = np.array(self.s.alphas), np.isfinite(cells.y).sum(axis=0)[:, None]
        lowered = np.maximum(alphas - _SURE * np.sqrt(alphas * (1 - alphas) / count), alphas / 2)
        least = np.minimum(2.001 / (count + 1), alphas)  # Below that, there would be no threshold at all.
        return np.ceil(1e6 * np.maximum(lowered, least).round(8)) / 1e6

    def _targets_of(self, cells: Cells, copies: Copies, features: np.ndarray) -> np.ndarray:
        """A copy has its cell's proteins, and fewer of its genes. It has no value that is a measure of depth."""
        y, rng = cells.y[copies.cell], np.random.default_rng(self.s.seed)
        for t, target in enumerate(self.targets):
            if target.kind == "gene" and len(y) > len(cells):
                known = np.isfinite(y[:, t])
                y[known, t] = rng.binomial(y[known, t].astype(np.int64), copies.share[known])
            elif target.kind == "obs":
                both = pd.DataFrame({"y": cells.y[:, t], "depth": features[: len(cells), -3]})
                y[len(cells) :, t] *= np.nan if abs(both.corr("spearman").iloc[0, 1]) > 0.7 else 1
        return y

    def _table(self, reference: Reference, rows: _Rows, which: np.ndarray, told: bool = False) -> pd.DataFrame:
        """Return some rows, with their numbers as the index. If `told`, their labels are used."""
        cell, given = rows.copies.cell[which], np.full(len(which), -1)
        if told:
            given = pd.Index(reference.types).get_indexer(rows.cells.labels(str(reference.label)))[cell]
            which, cell, given = (own[given >= 0] for own in (which, cell, given))
        made = reference.columns(rows.features[which], given) | dict(zip(self.s.targets, rows.y[which].T))
        obs = rows.cells.obs.drop(columns=list(made), errors="ignore").iloc[cell]
        return pd.concat([obs.set_axis(which), pd.DataFrame(made, which)], axis=1)

    def _encoder(self, reference: Reference, frame: pd.DataFrame) -> Encoder:
        table, s = PandasTable(frame, "UTC"), self.s
        names, as_text = ([table.header.find(name) for name in own] for own in (s.features or [], s.categorical))
        columns = [Column(name, "text" if name in as_text else table.header.kinds[name]) for name in names]
        own = learn_encoder(columns, table.fetch(columns)[0], set(names))[0]
        return Encoder([*(Feature(Column(name, "number")) for name in reference.names), *own.features])

    def _training(self, rows: _Rows, frame: pd.DataFrame, encoder: Encoder, rule: Rule) -> Training:
        s, table, cell = self.s, PandasTable(frame, "UTC"), rows.copies.cell
        Labels(s.targets, [[]] * len(s.targets), weight_column(s)).check_weights(table)
        weight = table.read(column) if (column := weight_column(s)) else np.ones(len(cell))
        weight = weight / np.bincount(cell)[cell] / weight.mean()
        levels = [float(level) for share in rule.shares for level in (share, 1 - share)]
        y, unit = self._scaled(rows.y).T, rows.cells.units(s)[cell] + 0.0
        return Training(s.targets, _encoded(encoder, frame), y, unit, list(encoder.categories), levels, s.seed, weight)

    def _bands(self, whole: Training, kept: np.ndarray, state: np.ndarray, reference: Reference) -> list[Band]:
        logged, row = self.scales.counts.tolist(), len(reference.names) - 1
        genes = [target.kind == "gene" for target in self.targets]
        (training := whole.rows(order := np.random.default_rng(whole.seed).permutation(np.flatnonzero(kept)))).check()
        inner: list[Any]
        if self.model:
            inner = for_each_here(len(whole.targets), self.model.fit_band, training)
        else:
            inputs = len(reference.type_of), *mixture_inputs(whole.x, len(reference.names), whole.categorical)
            inner = [*fit_mixtures(training, state[order], *inputs)]
            for t in np.flatnonzero(np.logical_and(genes, logged)).tolist() if reference.holds == "counts" else []:
                inner[t] = fit_rate(training, t, row - 1, *inputs)
        return [
            CellBand.around(band, training.x, row, y, *own) for band, y, *own in zip(inner, training.y, logged, genes)
        ]

    def _trained(self, reference: Reference, cells: Cells, encoder: Encoder) -> TrainedRows:
        count = len(cells)
        plain = Copies(cells.values, np.arange(count), np.ones(count, bool), np.ones(count))
        rows = _Rows(cells, plain, reference.features(cells.values, reference.embedding.seeing()), cells.y)
        tables = [self._table(reference, rows, plain.cell, told) for told in {False, bool(reference.label)}]
        hashes = [row_hashes(_encoded(encoder, own), cells.y[own.index].T) for own in tables]
        return TrainedRows(encoder, self.s.targets, np.unique(np.concatenate(hashes)), True)


def _report_unmeasured(reference: Reference, state: np.ndarray, y: np.ndarray, targets: list[str]) -> None:
    measured = pd.DataFrame(np.isfinite(y)).groupby(reference.type_of[state]).any()
    if pairs := [f"{targets[t]} in {reference.types[measured.index[k]]}" for k, t in np.argwhere(~measured.to_numpy())]:
        log.warning(f"Never measured in the reference: {listing(pairs)}. Such cells' intervals span all values seen.")


def _never_narrowing(state: State, targets: list[Target]) -> State:
    """Where shallow cells could be of two types, a negative threshold would give up the rarer one for the commoner."""
    least = np.array([0 if target.kind == "protein" else -np.inf for target in targets])[:, None, None]
    thresholds = replace(state.scorer.thresholds, q=np.maximum(state.scorer.thresholds.q, least))
    return replace(state, scorer=replace(state.scorer, thresholds=thresholds))


def _encoded(encoder: Encoder, frame: pd.DataFrame) -> np.ndarray:
    return encoder.encode(PandasTable(frame, "UTC").fetch([one.column for one in encoder.features])[0], len(frame))
