"""A whole fit: the quantile model gets its rows, and what it makes of them is calibrated."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import Rule
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.fitting.calibration import calibrate
from cqr_spark.fitting.calibration_rows import CalibrationRows, check_rows
from cqr_spark.fitting.doubts import with_trends
from cqr_spark.fitting.folds import fold_cuts, out_of_fold
from cqr_spark.fitting.latest import without_bias
from cqr_spark.fitting.own_models import is_biased, seen_before
from cqr_spark.fitting.samples import Sample, sample_rows
from cqr_spark.fitting.splits import UNIT
from cqr_spark.fitting.training_rows import TrainingRows, announce, gather_rows, weight_column
from cqr_spark.fitting.weights import weighed
from cqr_spark.quantile_models.bands import Band
from cqr_spark.quantile_models.choice import Source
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
    rule = rule_of(s, np.empty((len(s.targets), 0)), "given")
    quantiles = Quantiles(s.targets, rule, encoder, bands, table.time_zone, weight=weight_column(s))
    checked = weighed(check_rows(table, quantiles, s, "table", guarded), quantiles, s)
    return calibrate(checked, quantiles, Taught(guarded), s), checked.summary


@dataclass(frozen=True)
class _Untrained:
    """What a band will read. That is enough to check the calibration rows."""

    columns: list[Column]
    reads: list[Column]


class _Rows:
    """Implements `quantile_models.choice.FitRows`."""

    def __init__(self, s: Settings, table: Table, calibration: Table | None, guarded: bool) -> None:
        self.settings, self.header, self.time_zone = s, table.header, table.time_zone
        self._table, self._calibration, self._guarded = table, calibration, guarded
        self.trained: tuple[State, dict[str, Any]] | None = None
        """What `fit_model` returns, once `train` has been called."""

    def train(self, fit_band: "FitBand", sources: Sequence[Source] = ()) -> tuple[Encoder, list[Band]]:
        # LightGBM is slow to import, and scoring needs none.
        from cqr_spark.fitting.strangers import ask_about, find_strangers

        s, rows = self.settings, gather_rows(self._table, self._calibration, self.settings, self._guarded, sources)
        training = rows.training
        rule = rule_of(s, training.y, "around" if sources else "trained")
        more = [UNIT] if s.cross_folds else []
        bands: Any = [_Untrained(one.columns, one.reads + more) for one in sources]
        bands = bands or [_Untrained([], more)] * len(s.targets)
        untrained = Quantiles(s.targets, rule, rows.encoder, bands, self.time_zone, weight=weight_column(s))
        checked = self._check(rows, untrained)

        first, earlier = None, training
        cuts = fold_cuts(training.unit, s.cross_folds) if s.cross_folds else None
        if rows.earlier is not None:
            first = self._trained(untrained, earlier := training.rows(rows.earlier), fit_band)
        final = self._trained(untrained, training, fit_band)
        if first and checked.sample and rows.encoder.time_row is not None:
            first, final = without_bias(first, final, rows.encoder.time_row, checked.sample)
        if cuts is not None:
            first = out_of_fold(final, training, cuts, lambda own: self._bands(own, fit_band))
        if sources and checked.sample and is_biased(first or final, checked.sample):
            log.warning("Your predictions are often far to one side, so some intervals do not hold their prediction.")
            rule = replace(rule, centre="biased")
            first, final = first and replace(first, rule=rule), replace(final, rule=rule)

        summary, labelled = rows.summary | checked.summary, rows.summary["training_rows"]
        labelled += 0 if s.cross_folds else checked.census.labelled
        strangers = find_strangers(final, training) if self._guarded and not s.split_by else None
        if not s.time_col and (asked := ask_about(rows.things, strangers, rows.encoder, labelled)):
            summary["consider_split_by"] = asked
        if seen := seen_before(self._table, training, sources):
            summary["predictions_look_trained"] = seen
        taught = Taught(self._guarded, rows.trained and rows.trained.at_most(_HASHES_KEPT), strangers)
        self.trained = calibrate(checked, first or final, taught, s, kept=final, earlier=earlier.x), summary
        return final.encoder, final.bands

    def _check(self, rows: TrainingRows, quantiles: Quantiles) -> CalibrationRows:
        """Refuse calibration rows that will not do, before any time is spent on training."""
        s, trained = self.settings, rows.trained and rows.trained.at_most(_HASHES_AT_FIT)
        what = None if self._calibration is None else "calibration table"
        # Copies are on one side of a split already, unless they differ in a `split_by` column.
        trained = trained if what or (s.split_by and not s.cross_folds) else None
        return weighed(check_rows(rows.calibration, quantiles, s, what, self._guarded, trained), quantiles, s)

    def _bands(self, training: "Training", fit_band: "FitBand") -> list[Band]:
        training.check()
        count = len(training.targets)
        log.info(f"Training {f'{count} targets ' if count > 1 else ''}on {len(training.unit):,} rows")
        return self._table.for_each(count, fit_band, training, training.megabytes)

    def _trained(self, untrained: Quantiles, training: "Training", fit_band: "FitBand") -> Quantiles:
        quantiles = replace(untrained, bands=self._bands(training, fit_band))
        for target, band in zip(training.targets[:3], quantiles.bands):
            log.info(f"Chosen for {target!r}: {band.description}")
        if not self._guarded or quantiles.rule.keeps_centre:
            return quantiles
        return with_trends(quantiles, {}, training.x, training.y.T, carried=True)

    def types(self, names: list[str]) -> pd.DataFrame:
        return self._table.pandas_types(names)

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


def rule_of(s: Settings, y: np.ndarray, centre: str) -> Rule:
    """`y` is ``[target, row]``."""
    min_width = [_min_width(own[np.isfinite(own)]) for own in y]
    floor, ceiling = (np.array(s.by_target(*limit), float) for limit in (("floor", -np.inf), ("ceiling", np.inf)))
    integer = np.array(s.by_target("integer", False))
    return Rule(s.conformity_score, s.tails, s.alphas, floor, ceiling, integer, np.array(min_width), centre)


def _min_width(y: np.ndarray) -> float:
    """What `cqr_scaled` divides by where a band has no width: 1% of the target's usual distance from its median."""
    off_median = np.abs(y - np.median(y)) if len(y) else y
    return float(0.01 * np.median(off_median[off_median > 0])) if off_median.any() else _GIVEN_MIN_WIDTH
