"""Checking and counting the rows that are to calibrate, and leaving out any that trained."""

import logging
from dataclasses import dataclass
from typing import Any

from cqr_spark.conformal.ranks import rows_needed
from cqr_spark.conformal.thresholds import require_rows
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.fitting.labels import Census, Labels, take_census
from cqr_spark.fitting.samples import LabelledSample, labelled_sample
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.scoring.trained_rows import TRAINED, TrainedRows
from cqr_spark.settings import Settings

log = logging.getLogger("cqr_spark")
_HARMLESS = 0.05
"""This share of rows that trained lowers coverage by at most a twentieth of alpha."""
_WHY = (
    "Such rows look easier than new ones, and make intervals too narrow. Remove the copies, or calibrate on other rows."
)


@dataclass(frozen=True)
class CalibrationRows:
    table: Table
    census: Census
    sample: LabelledSample | None
    """None for a model that has no features, or gives no caveats."""
    summary: dict[str, Any]
    heaviest: int | None = None
    """The largest weight, if the table has a column of them."""


def check_rows(
    table: Table, quantiles: Quantiles, s: Settings, what: str | None, guarded: bool, trained: TrainedRows | None = None
) -> CalibrationRows:
    """`what` names a table that the user gave, whose rows all calibrate. It is None for one side of a split."""
    for column in quantiles.required:
        table.read(column, "feature" if quantiles.rule.centre == "trained" else "column")
    labels, rule = Labels.of(quantiles), quantiles.rule
    labels.check_weights(table)
    census, summary = take_census(table, labels, s.calibrate_by, rule), dict[str, Any]()
    if what is None:
        way_out = f"Add rows, or raise alpha{'' if s.cross_folds else ' or calibration_fraction'}."
        require_rows(rule, labels.targets, census.counts.sum(axis=0), way_out)
    else:
        key = "unlabelled_rows" if what == "table" else "unlabelled_calibration_rows"
        summary[key] = census.report(labels, rule, what)
    if not guarded or not quantiles.encoder.width:
        return CalibrationRows(table, census, None, summary | {"calibration_rows": census.labelled})

    sample = labelled_sample(table, quantiles, census, s.seed)
    if trained and (share := trained.share(sample.x, sample.y.T)):
        what = what or "split's calibration side"
        if not trained.complete and share > _HARMLESS:
            raise CQRError(f"About {share:.0%} of the rows of the {what} also trained this model. {_WHY}")
        table = table.beside(trained)
        table, before = table.where(~table[TRAINED]), census.labelled
        census = take_census(table, labels, s.calibrate_by, rule)
        found = f"{before - census.labelled:,} of the {before:,} labelled rows of the {what} also trained this model"
        if census.counts.sum(axis=0).min() < max(rows_needed(rule.side_alpha(min(rule.alphas))), 0.1 * before):
            raise CQRError(f"{found}. {_WHY}")
        log.warning(f"{found}, and are left out of calibration.")
        summary["trained_rows_left_out"] = before - census.labelled
        sample = labelled_sample(table, quantiles, census, s.seed)
    return CalibrationRows(table, census, sample, summary | {"calibration_rows": census.labelled})
