"""`CQR`: split a table, train on one part, and calibrate on the other."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import tail_share
from cqr_spark.conformal.thresholds import require_rows
from cqr_spark.errors import CQRError, listing
from cqr_spark.features import choose_features
from cqr_spark.model import CQRModel
from cqr_spark.quantile_models.bands import Band, PrecomputedBand
from cqr_spark.quantile_models.columns import Column
from cqr_spark.quantile_models.encoding import Encoder, learn_encoder
from cqr_spark.quantile_models.pandas_inputs import with_dates_read
from cqr_spark.quantile_models.pretrained import BoosterInputs, pretrained_band
from cqr_spark.quantile_models.specs import LightGBMQuantiles, LocationScale, Precomputed, Pretrained
from cqr_spark.scorer import Quantiles
from cqr_spark.settings import Settings

if TYPE_CHECKING:
    from cqr_spark.spark.inputs import Table

log = logging.getLogger("cqr_spark")
_GIVEN_MIN_WIDTH = 1e-12


class CQR:
    """Conformalized quantile regression (Romano, Patterson and Candès, 2019).

    Takes the keyword settings of `cqr_spark.settings.Settings`, of which only `target` is required.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)

    def __repr__(self) -> str:
        given = ", ".join(
            f"{name}={value!r}" for name, value in self.settings if name in self.settings.model_fields_set
        )
        return f"CQR({given})"

    def fit(self, data: Any, calibration: Any = None) -> CQRModel:
        """Fit on a Spark or pandas frame. Without `calibration`, part of `data` is set aside for it.

        With `Pretrained` or `Precomputed` nothing is trained, and every row of `data` calibrates.
        """
        from cqr_spark.spark.inputs import Table, as_spark
        from cqr_spark.spark.session import plain_errors

        spec = self.settings.quantile_model
        with plain_errors():
            table = Table(as_spark(data, self.settings.reads))
            if isinstance(spec, LocationScale | LightGBMQuantiles):
                return self._train(
                    spec, table, None if calibration is None else Table(as_spark(calibration, self.settings.reads))
                )
            if calibration is not None:
                raise CQRError(f"{type(spec).__name__} trains nothing. Give the calibration table alone to fit.")
            return CQRModel.calibrated(self.settings, self._adopt(spec, table, data), table, {})

    def _train(self, spec: LocationScale | LightGBMQuantiles, table: "Table", given: "Table | None") -> CQRModel:
        from cqr_spark.quantile_models.boosting import check_params
        from cqr_spark.quantile_models.training import Training
        from cqr_spark.spark.labels import Labels, take_census
        from cqr_spark.spark.splits import split_rows
        from cqr_spark.spark.training import train_targets

        s = self.settings
        check_params(spec.params)
        columns, left_out = choose_features(table.header, s, s.features)
        labels, by = Labels(s.targets, [[] for _ in s.targets]), [Column(name, "text") for name in s.calibrate_by]
        _require_features(columns, left_out)

        log.info("Splitting the table")
        split = split_rows(table, given, columns, labels, s)
        more = {f"y{t}": value for t, value in enumerate(labels.values(table))}
        inputs, rows = split.training.fetch(columns, split.order, unit=split.unit, **more)
        columns, inputs = with_dates_read(columns, inputs, set(map(table.header.find, s.categorical)))
        named = {table.header.find(name) for name in [*(s.features or []), *s.categorical]}
        encoder, unusable = learn_encoder(columns, inputs, named)
        _announce(encoder, left_out := left_out | unusable)
        columns = [feature.column for feature in encoder.features]
        _require_features(columns, left_out)

        y = rows[list(more)].to_numpy(float).T
        rule = self._rule(np.array([_min_width(values[np.isfinite(values)]) for values in y]))
        for column in columns:
            split.calibration.header.bind(column, "feature")
        census = take_census(split.calibration, labels, by, rule)
        summary = {"training_rows": len(rows), "unlabelled_rows": split.survey.left_out, "columns_left_out": left_out}
        if given is None:
            require_rows(
                rule, s.targets, census.counts.sum(axis=0), "Add rows, or raise alpha or calibration_fraction."
            )
        else:
            summary["unlabelled_calibration_rows"] = census.report(labels, rule, "calibration table")

        levels = [level for alpha in s.alphas for share in [tail_share(alpha, s.tails)] for level in (share, 1 - share)]
        x, unit = encoder.encode(inputs, len(rows)), rows["unit"].to_numpy(float)
        del inputs
        training = Training(spec.model_dump(), s.targets, x, y, unit, list(encoder.categories), levels, s.seed)
        training.check()
        log.info(f"Training {f'{len(y)} targets ' if len(y) > 1 else ''}on {len(rows):,} rows")
        quantiles = Quantiles(s.targets, rule, encoder, train_targets(table.spark, training), table.time_zone)
        return CQRModel.calibrated(s, quantiles, split.calibration, summary, census)

    def _adopt(self, spec: Pretrained | Precomputed, table: "Table", data: Any) -> Quantiles:
        from cqr_spark.spark.samples import array_sizes, describe_features, sample_rows

        s, parts = self.settings, self._parts(spec)
        bands: list[Band]
        if isinstance(spec, Precomputed):
            bands = [PrecomputedBand([name and Column(name, "number") for name in own]) for own in parts]
            encoder = describe_features(table, choose_features(table.header, s, s.features or [])[0], s.seed)
        else:
            bands = [pretrained_band(own) for own in parts]
            expected = BoosterInputs.of([text for own in parts for text in own if text is not None])
            columns, _ = choose_features(table.header, s, s.features or expected.features_in(table.header))
            kinds = data.dtypes.items() if isinstance(data, pd.DataFrame) else []
            marked = {str(name) for name, kind in kinds if isinstance(kind, pd.CategoricalDtype)}
            sizes = array_sizes(table, columns)
            encoder = expected.encoder(
                columns,
                sizes,
                marked,
                lambda: sample_rows(table, table.frame.count(), columns, sum(sizes), s.seed).inputs,
            )
        _announce(encoder, {})
        return Quantiles(s.targets, self._rule(np.full(len(bands), _GIVEN_MIN_WIDTH)), encoder, bands, table.time_zone)

    def _parts(self, spec: Pretrained | Precomputed) -> list[list[Any]]:
        """For each target, its lower, centre and upper part."""
        s, name = self.settings, type(spec).__name__
        parts = [part * len(s.targets) if part == [None] else part for part in spec.parts()]
        if any(len(part) != len(s.targets) for part in parts):
            raise CQRError(
                f"{name} needs one lower and one upper for each of the {len(s.targets)} targets. Give lists."
            )
        needed = {"lower": parts[0], "upper": parts[2]}
        if s.conformity_score == "absolute" and None not in parts[1]:
            needed = {}
        for edge, part in needed.items():
            if None in part and s.tails in (edge, "symmetric", "asymmetric"):
                raise CQRError(f"{name} has no {edge}, which tails={s.tails!r} needs. Give it, or choose one tail.")
        return [list(own) for own in zip(*parts)]

    def _rule(self, min_width: np.ndarray) -> Rule:
        s = self.settings
        floor, ceiling = (np.array(s.by_target(*limit), float) for limit in (("floor", -np.inf), ("ceiling", np.inf)))
        return Rule(
            s.conformity_score, s.tails, s.alphas, floor, ceiling, np.array(s.by_target("integer", False)), min_width
        )


def _min_width(y: np.ndarray) -> float:
    """What `cqr_scaled` divides by where a band has no width: 1% of the target's usual distance from its median."""
    off_median = np.abs(y - np.median(y)) if len(y) else y
    return float(0.01 * np.median(off_median[off_median > 0])) if off_median.any() else _GIVEN_MIN_WIDTH


def _require_features(columns: list[Column], left_out: dict[str, str]) -> None:
    if not columns:
        reasons = "".join(f" {name!r} was left out: {why}." for name, why in left_out.items())
        raise CQRError(f"No column can serve as a feature.{reasons} Add some, or name them in `features`.")


def _announce(encoder: Encoder, left_out: dict[str, str]) -> None:
    words = {"number": "numbers", "text": "categories", "time": "dates", "array": "arrays"}
    for kind, word in words.items():
        if names := [feature.column.name for feature in encoder.features if feature.column.kind == kind]:
            log.info(f"Features ({word}): {listing(names, most=20)}")
    for name, why in left_out.items():
        log.warning(f"Not a feature: {name!r} ({why})")
