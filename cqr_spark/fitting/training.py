"""A whole fit: the quantile model gets its rows, and what it makes of them is calibrated."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import tail_share
from cqr_spark.conformal.thresholds import require_rows
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError, listing
from cqr_spark.fitting.calibration import calibrate, count_calibration_rows
from cqr_spark.fitting.labels import Census, Labels, take_census
from cqr_spark.fitting.samples import Sample, sample_rows
from cqr_spark.fitting.splits import split_rows
from cqr_spark.quantile_models.bands import Band
from cqr_spark.schema.columns import Column, Inputs, take
from cqr_spark.schema.encoding import Encoder, learn_encoder
from cqr_spark.schema.features import choose_features, with_dates_read
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.scoring.state import State
from cqr_spark.settings import Settings

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training

log = logging.getLogger("cqr_spark")
_GIVEN_MIN_WIDTH = 1e-12


def fit_model(s: Settings, table: Table, calibration: Table | None) -> tuple[State, dict[str, Any]]:
    """Return the fitted state, and counts of the rows that were used and left out."""
    if calibration is not None and not s.quantile_model.trains:
        raise CQRError(f"{type(s.quantile_model).__name__} trains nothing. Give the calibration table alone to fit.")
    rows = _Rows(s, table, calibration)
    encoder, bands = s.quantile_model.fit(rows)
    quantiles = Quantiles(s.targets, rows.rule, encoder, bands, table.time_zone)
    if rows.census is None:
        _announce(encoder, {})
        rows.census, rows.summary = count_calibration_rows(table, quantiles, s)
    state = calibrate(rows.calibration or table, quantiles, rows.census, s)
    return state, rows.summary | {"calibration_rows": rows.census.labelled}


class _Rows:
    """Implements `quantile_models.choice.FitRows`. Training leaves here what calibration then needs."""

    def __init__(self, s: Settings, table: Table, calibration: Table | None) -> None:
        self.settings, self.header, self._table, self.calibration = s, table.header, table, calibration
        self.rule = _rule(s, [_GIVEN_MIN_WIDTH] * len(s.targets))
        self.census: Census | None = None
        self.summary: dict[str, Any] = {}

    def train(self, fit_band: "Callable[[Training, int, int], Band]") -> tuple[Encoder, list[Band]]:
        from cqr_spark.quantile_models.training import Training  # LightGBM is slow to import, and scoring needs none.

        s, header = self.settings, self.header
        labels = Labels(s.targets, [[] for _ in s.targets])
        columns, left_out = choose_features(header, s, s.features)
        _require_features(columns, left_out)
        log.info("Splitting the table")
        split = split_rows(self._table, self.calibration, columns, labels, s)
        values = {f"y{t}": value for t, value in enumerate(labels.values(split.training))}
        inputs, rows = split.training.fetch(columns, order=split.order, unit=split.unit, **values)
        order = np.argsort(rows["order"].to_numpy())
        inputs = with_dates_read(take(inputs, order), columns, set(map(header.find, s.categorical)))
        named = {header.find(name) for name in [*(s.features or []), *s.categorical]}
        encoder, unusable = learn_encoder(list(inputs), inputs, named)
        _announce(encoder, left_out := left_out | unusable)
        _require_features(encoder.features, left_out)

        y = rows[list(values)].to_numpy(float)[order].T
        self.rule = _rule(s, [_min_width(own[np.isfinite(own)]) for own in y])
        self.summary = {"training_rows": len(rows), "unlabelled_rows": split.left_out, "columns_left_out": left_out}
        self._count(split.calibration, encoder, labels)

        levels = [level for alpha in s.alphas for share in [tail_share(alpha, s.tails)] for level in (share, 1 - share)]
        x, unit = encoder.encode(inputs, len(rows)), rows["unit"].to_numpy(float)[order]
        del inputs, rows
        training = Training(s.targets, x, y, unit, list(encoder.categories), levels, s.seed)
        training.check()
        log.info(f"Training {f'{len(y)} targets ' if len(y) > 1 else ''}on {len(unit):,} rows")
        bands = self._table.for_each(len(y), fit_band, training, training.megabytes)
        for target, band in zip(s.targets[:3], bands):
            log.info(f"Chosen for {target!r}: {band.description}")
        return encoder, bands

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

    def _count(self, calibration: Table, encoder: Encoder, labels: Labels) -> None:
        """Refuse calibration rows that will not do, before any time is spent on training."""
        for feature in encoder.features:
            calibration.header.bind(feature.column, "feature")
        self.census = take_census(calibration, labels, self.settings.calibrate_by, self.rule)
        if self.calibration is None:
            way_out = "Add rows, or raise alpha or calibration_fraction."
            require_rows(self.rule, labels.targets, self.census.counts.sum(axis=0), way_out)
        else:
            self.summary["unlabelled_calibration_rows"] = self.census.report(labels, self.rule, "calibration table")
        self.calibration = calibration


def _rule(s: Settings, min_width: list[float]) -> Rule:
    floor, ceiling = (np.array(s.by_target(*limit), float) for limit in (("floor", -np.inf), ("ceiling", np.inf)))
    integer = np.array(s.by_target("integer", False))
    return Rule(s.conformity_score, s.tails, s.alphas, floor, ceiling, integer, np.array(min_width))


def _min_width(y: np.ndarray) -> float:
    """What `cqr_scaled` divides by where a band has no width: 1% of the target's usual distance from its median."""
    off_median = np.abs(y - np.median(y)) if len(y) else y
    return float(0.01 * np.median(off_median[off_median > 0])) if off_median.any() else _GIVEN_MIN_WIDTH


def _require_features(features: list, left_out: dict[str, str]) -> None:
    if not features:
        reasons = "".join(f" {name!r} was left out: {why}." for name, why in left_out.items())
        raise CQRError(f"No column can serve as a feature.{reasons} Add some, or name them in `features`.")


def _announce(encoder: Encoder, left_out: dict[str, str]) -> None:
    words = {"number": "numbers", "text": "categories", "time": "dates", "array": "arrays"}
    for kind, word in words.items():
        if names := [feature.column.name for feature in encoder.features if feature.column.kind == kind]:
            log.info(f"Features ({word}): {listing(names, most=20)}")
    for name, why in left_out.items():
        log.warning(f"Not a feature: {name!r} ({why})")
