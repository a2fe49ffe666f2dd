"""Two questions about the predictions that `Around` is given: are they biased, and has their model seen these rows?"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cqr_spark.engines.protocol import Table
from cqr_spark.fitting.samples import LabelledSample
from cqr_spark.quantile_models.choice import Source
from cqr_spark.schema.columns import Column, Inputs, take
from cqr_spark.scoring.scorer import Quantiles

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training

log = logging.getLogger("cqr_spark")
SEEN_BEFORE = (
    "The predictions of {!r} look as if their model was trained on these very rows. Its errors on new rows would then "
    "be larger, and the intervals too narrow. Fit on rows that your model has not seen."
)
_BIASED, _ROWS = 0.03, 2_000
_BETTER, _TOO_GOOD, _COMPARED_ROWS, _FEWEST_ROWS = 0.95, 0.55, 20_000, 200
"""A model's errors, as a share of those that quick trees make on held-out rows."""


def is_biased(quantiles: Quantiles, sample: LabelledSample) -> bool:
    """Whether making each band hold the user's prediction would make it much wider. No label is looked at."""
    inputs = take(sample.inputs, rows := np.arange(min(len(sample.y), _ROWS)))
    rule, widest = quantiles.rule, int(np.argmin(quantiles.rule.alphas))
    if widest not in rule.centred_levels:
        return False
    lo, centre, hi = np.moveaxis(rule.tidy(quantiles.raw_band(sample.x[:, rows], inputs))[:, :, widest], -1, 0)
    beyond = np.maximum(lo - centre, centre - hi).clip(min=0)
    return bool((np.nansum(beyond, axis=0) > _BIASED * np.nansum(hi - lo, axis=0)).any())


def seen_before(table: Table, training: "Training", sources: Sequence[Source]) -> list[str]:
    """Warn of each target whose predictions are too good to be new. Only the user can know, so nothing is refused."""
    found = []
    for t, source in enumerate(sources):
        share = _share_of_errors(training, t)
        # A column's model may know more than the table holds.
        too_good = share < _TOO_GOOD and not source.columns
        if too_good or (share < _BETTER and _errors_cancel(table, _Errors(source, training.targets[t]))):
            log.warning(SEEN_BEFORE.format(training.targets[t]))
            found.append(training.targets[t])
    return found


def _share_of_errors(training: "Training", t: int) -> float:
    assert training.predictions is not None
    rows = np.flatnonzero(np.isfinite(training.y[t]))[:_COMPARED_ROWS]
    if len(rows) < _FEWEST_ROWS:
        return 1.0
    (held, rest), y = np.split(rows, [len(rows) // 4]), training.y[t]
    trees = training.trainer(training.categorical, 2).imitate(training.x[:, rest], y[rest])
    theirs, ours = (
        np.abs(y[held] - own).mean() for own in (training.predictions[t, held], trees.centre(training.x[:, held]))
    )
    return float(theirs / ours) if ours else 1.0


@dataclass(frozen=True)
class _Errors:
    source: Source
    target: str

    @property
    def columns(self) -> list[Column]:
        return [*self.source.reads, Column(self.target, "number")]

    @property
    def fields(self) -> dict[str, str]:
        return {"error": "double"}

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        labelled = np.flatnonzero(np.isfinite(y := inputs[self.columns[-1]]))
        error = y[labelled] - self.source.predict(take(inputs, labelled), len(labelled))
        return {"error": error[np.isfinite(error)]}


def _errors_cancel(table: Table, task: _Errors) -> bool:
    """A fit by least squares leaves errors that add up to 0 on its own rows. Chance does so once in 1,000 times."""
    rows = table.map(task)
    error = rows["error"]
    total, squares = rows.totals({"total": ("sum", error), "squares": ("sum", error * error)}).iloc[0]
    return bool(abs(total) <= 1e-3 * np.sqrt(squares))
