"""After `match`, `monitor` compares new rows with those that were matched."""

from dataclasses import replace

import numpy as np

from cqr_spark.engines.protocol import Table
from cqr_spark.fitting.monitoring import feature_bins
from cqr_spark.fitting.samples import sample_rows
from cqr_spark.scoring.state import State


def expecting(state: State, match: Table, seed: int) -> State:
    """Take the clusters' shares, their radius and the features' bins from a sample of `match`."""
    quantiles = state.scorer.quantiles
    sample = sample_rows(match, match.count(), quantiles.required, quantiles.encoder.width, seed)
    (x, band), rows = quantiles.band(sample.inputs, len(sample.copies)), sample.as_often(seed)
    localisations = []
    for t, one in enumerate(state.localisations):
        own = rows[np.isfinite(band[rows, t, 0, 1])]
        sizes = np.bincount(one.clusters.nearest(x[:, own], band[own, t, 0])[0], minlength=len(one.sizes))
        clusters = one.clusters.reaching(x[:, own], band[own, t, 0])
        localisations.append(replace(one, clusters=clusters, weights=sizes / np.maximum(one.sizes, 1)))
    return replace(state, localisations=localisations, bins=state.bins and feature_bins(quantiles, x[:, rows]))
