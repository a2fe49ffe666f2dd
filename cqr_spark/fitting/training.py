"""A whole fit: the quantile model gets its rows, and what it makes of them is calibrated."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.fitting.calibration import calibrate
from cqr_spark.fitting.calibration_rows import CalibrationRows, check_rows
from cqr_spark.fitting.doubts import with_trends
from cqr_spark.fitting.latest import without_bias
from cqr_spark.fitting.samples import Sample, sample_rows
from cqr_spark.fitting.training_rows import TrainingRows, announce, gather_rows
from cqr_spark.quantile_models.bands import Band
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.schema.encoding import Encoder, learn_encoder
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.scoring.state import State, Taught
from cqr_spark.settings import Settings

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training

    FitBand = Callable[[Training, int, int], Band]

log = logging.getLogger("cqr_spark")
_GIVEN_MIN_WIDTH = 1e-12
_HASHES_AT_FIT, _HASHES_KEPT = 4_000_000, 50_000


def fit_model(s: Settings, table: Table, calibration: Table | None, guarded: bool) -> tuple[State, dict[str, Any]]:
    """Return the fitted state, and counts of the rows that were used and left out.

    A model that is not `guarded` follows no trend, gives no caveat, and may be calibrated on any rows.
    """
    if calibration is not None and not s.quantile_model.trains:
        raise CQRError(f"{type(s.quantile_model).__name__} trains nothing. Give the calibration table alone to fit.")
    rows = _Rows(s, table, calibration, guarded)
    encoder, bands = s.quantile_model.fit(rows)
    if rows.trained:
        return rows.trained
    announce(encoder, {})
    rule = _rule(s, [_GIVEN_MIN_WIDTH] * len(s.targets), "given")
    quantiles = Quantiles(s.targets, rule, encoder, bands, table.time_zone)
    checked = check_rows(table, quantiles, s, "table", guarded)
    return calibrate(checked, quantiles, Taught(guarded), s), checked.summary


class _Rows:
    """Implements `quantile_models.choice.FitRows`."""

    def __init__(self, s: Settings, table: Table, calibration: Table | None, guarded: bool) -> None:
        self.settings, self.header = s, table.header
        self._table, self._calibration, self._guarded = table, calibration, guarded
        self.trained: tuple[State, dict[str, Any]] | None = None
        """What `fit_model` returns, once `train` has been called."""

    def train(self, fit_band: "FitBand") -> tuple[Encoder, list[Band]]:
        # LightGBM is slow to import, and scoring needs none.
        from cqr_spark.fitting.strangers import ask_about, find_strangers

        s, rows = self.settings, gather_rows(self._table, self._calibration, self.settings, self._guarded)
        rule = _rule(s, [_min_width(own[np.isfinite(own)]) for own in rows.y], "trained")
        untrained = Quantiles(s.targets, rule, rows.encoder, [], self._table.time_zone)
        checked = self._check(rows, untrained)
        first, earlier = None, rows.x
        if rows.earlier is not None:
            first = self._trained(untrained, early := self._training(rows, rule, rows.earlier), fit_band)
            earlier = early.x
        final = self._trained(untrained, training := self._training(rows, rule, slice(None)), fit_band)
        if first and checked.sample and rows.encoder.time_row is not None:
            first, final = without_bias(first, final, rows.encoder.time_row, checked.sample)

        summary, labelled = rows.summary | checked.summary, rows.summary["training_rows"] + checked.census.labelled
        strangers = find_strangers(final, training) if self._guarded and not s.split_by else None
        if not s.time_col and (asked := ask_about(rows.things, strangers, rows.encoder, labelled)):
            summary["consider_split_by"] = asked
        taught = Taught(self._guarded, rows.trained and rows.trained.at_most(_HASHES_KEPT), strangers)
        self.trained = calibrate(checked, first or final, taught, s, kept=final, earlier=earlier), summary
        return final.encoder, final.bands

    def _check(self, rows: TrainingRows, quantiles: Quantiles) -> CalibrationRows:
        """Refuse calibration rows that will not do, before any time is spent on training."""
        trained = rows.trained and rows.trained.at_most(_HASHES_AT_FIT)
        if self._calibration is None:  # Copies are on one side already, unless they differ in a `split_by` column.
            trained = trained if self.settings.split_by else None
            return check_rows(rows.calibration, quantiles, self.settings, None, self._guarded, trained)
        return check_rows(rows.calibration, quantiles, self.settings, "calibration table", self._guarded, trained)

    def _training(self, rows: TrainingRows, rule: Rule, which: Any) -> "Training":
        from cqr_spark.quantile_models.training import Training

        s, levels = self.settings, [float(level) for share in rule.shares for level in (share, 1 - share)]
        x, y, unit = np.ascontiguousarray(rows.x[:, which]), rows.y[:, which], rows.unit[which]
        return Training(s.targets, x, y, unit, list(rows.encoder.categories), levels, s.seed)

    def _trained(self, untrained: Quantiles, training: "Training", fit_band: "FitBand") -> Quantiles:
        training.check()
        count = len(training.targets)
        log.info(f"Training {f'{count} targets ' if count > 1 else ''}on {len(training.unit):,} rows")
        bands = self._table.for_each(count, fit_band, training, training.megabytes)
        for target, band in zip(training.targets[:3], bands):
            log.info(f"Chosen for {target!r}: {band.description}")
        quantiles = replace(untrained, bands=bands)
        return with_trends(quantiles, {}, training.x, training.y.T, carried=True) if self._guarded else quantiles

    def sample(self, columns: list[Column]) -> Inputs:
        return self._sample(columns).inputs

    def array_sizes(self, columns: list[Column]) -> list[int]:
        table = self._table
        arrays = {c.name: table.ops.length(table.read(c), "array") for c in columns if c.kind == "array"}
        sizes = table.totals({name: ("max", size) for name, size in arrays.items()}).fillna(0).iloc[0] if arrays else {}
        return [int(sizes.get(column.name, 1)) for column in columns]

    def describe(self, columns: list[Column]) -> Encoder:
        if not columns:
            return Encoder([])
        sample = self._sample(columns)
        return learn_encoder(columns, sample.inputs, {column.name for column in columns}, sample.copies)[0]

    def _sample(self, columns: list[Column]) -> Sample:
        return sample_rows(
            self._table, self._table.count(), columns, sum(self.array_sizes(columns)), self.settings.seed
        )


def _rule(s: Settings, min_width: list[float], centre: str) -> Rule:
    floor, ceiling = (np.array(s.by_target(*limit), float) for limit in (("floor", -np.inf), ("ceiling", np.inf)))
    integer = np.array(s.by_target("integer", False))
    return Rule(s.conformity_score, s.tails, s.alphas, floor, ceiling, integer, np.array(min_width), centre)


def _min_width(y: np.ndarray) -> float:
    """What `cqr_scaled` divides by where a band has no width: 1% of the target's usual distance from its median."""
    off_median = np.abs(y - np.median(y)) if len(y) else y
    return float(0.01 * np.median(off_median[off_median > 0])) if off_median.any() else _GIVEN_MIN_WIDTH
