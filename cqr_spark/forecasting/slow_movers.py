"""Making the means of series that seldom sell add up to their sales."""

import numpy as np

from cqr_spark.forecasting.band import floor_of
from cqr_spark.forecasting.rows import LABEL, Rows
from cqr_spark.forecasting.stretches import Stretches
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.curves import Curves
from cqr_spark.scoring.scorer import Scorer

_ZERO_SHARES = [0.4, 0.65, 0.8, 0.88, 0.93, 0.965]
_MOST_ROWS, _DOUBT = 40_000, 30


def slowness(rows: Rows) -> np.ndarray:
    """Class each row by its series' share of zeros. Class 0 sells at most steps."""
    return np.searchsorted(_ZERO_SHARES, np.asarray(rows.inputs[Column("zero_share", "number")]))


def learn_mean_factors(rows: Rows, scorer: Scorer, stretches: Stretches) -> np.ndarray:
    """Return, for each `slowness`, what the means of these rows had to be multiplied by to add up to their values.

    A slow mover's mean lies in the last few quantiles, between which a curve is only a guess.
    """
    slow = (slowness(rows) > 0) & (rows["worth"] > 0) & (rows.inputs[Column("never_negative", "number")] > 0)
    rows, classes = rows.where(slow & (np.cumsum(slow) % (slow.sum() // _MOST_ROWS + 1) == 0)), len(_ZERO_SHARES) + 1
    if not len(rows):
        return np.ones(classes)
    scored = scorer.score({**rows.inputs, **stretches.groups(rows)}, len(rows))
    zero = floor_of(scored.x)
    means = Curves.of(scorer.quantiles, scored).mean(lambda values: np.maximum(values - zero, 0))
    found, wanted = (np.bincount(slowness(rows), own * rows["worth"], classes) for own in (means, rows[LABEL] - zero))
    sales = np.bincount(slowness(rows), rows["mean"] > 0, classes)
    return 1 + (np.clip(wanted / np.maximum(found, 1e-12), 0.3, 3) - 1) * sales / (sales + _DOUBT)
