"""Learning the errors of a user's model."""

from dataclasses import replace

import numpy as np

from cqr_spark.quantile_models.around.band import AroundBand
from cqr_spark.quantile_models.choice import Source
from cqr_spark.quantile_models.location_scale import LocationScale
from cqr_spark.quantile_models.training import Training

_IMITATED_ROWS = 30_000


def fit_around(sources: list[Source], training: Training, target: int, threads: int) -> AroundBand:
    """Fit the default model to the errors. It learns where they are biased, as well as how large they are."""
    assert training.predictions is not None
    x, centre = training.x, training.predictions[target]
    own = replace(training, targets=[training.targets[target]], y=training.y[[target]] - centre, predictions=None)
    errors = LocationScale().fit_band(replace(own, x=np.vstack([x, centre])), 0, threads)

    known = np.flatnonzero(np.isfinite(centre))
    labelled = np.isfinite(training.y[target])
    imitated = known[:_IMITATED_ROWS]
    stand_in = training.trainer(training.categorical, threads).imitate(x[:, imitated], centre[imitated])
    offsets = centre[known] - stand_in.centre(x[:, known])
    # The stand-in is nearer to the rows that it learnt from than to others.
    limits = 1.5 * np.array([min(offsets.min(), 0), max(offsets.max(), 0)])
    usual = np.array([centre[known].min(), centre[known].max()]) + np.array([-1, 1]) * np.ptp(
        training.y[target, labelled]
    )
    used = np.union1d(stand_in.used, errors.used[errors.used < len(x)])
    return AroundBand(own.targets[0], sources[target], errors, stand_in, limits, usual, used)
