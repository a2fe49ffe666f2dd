"""Which features are spread differently in new rows than in the calibration rows, in plain sentences."""

import numpy as np
import pandas as pd

from cqr_spark.schema.encoding import Encoder
from cqr_spark.scoring.feature_bins import BINS, CUTS, FeatureBins

EVENTS = 2 * CUTS + 1
"""The ways in which a feature can move: down or up across each cut, or to missing."""
_BELOW = np.tri(CUTS, BINS)
_OF_NUMBERS = np.vstack([_BELOW, (1 - _BELOW) * (np.arange(BINS) < BINS - 1), np.eye(BINS)[-1]])
_OF_CATEGORIES = np.vstack([np.eye(BINS)[:-1], np.zeros((EVENTS - BINS, BINS)), np.eye(BINS)[-1]])


def largest_moves(counts: pd.DataFrame, windows: int, bins: FeatureBins, encoder: Encoder) -> pd.DataFrame:
    """For each window and feature, find the `event` that has grown most. It had `before` of `sampled` rows."""
    flat = np.zeros((windows, bins.counts.size))
    flat[counts["window"], counts["place"]] = counts["n"]
    now, sampled = flat.reshape(windows, -1, BINS), bins.counts[0].sum()
    events = np.where(np.isin(bins.features, list(encoder.categories))[:, None, None], _OF_CATEGORIES, _OF_NUMBERS)
    hits, before = np.einsum("wfb,feb->wfe", now, events), np.einsum("fb,feb->fe", bins.counts, events)
    n = now[:, 0].sum(axis=1)
    event = (hits / n[:, None, None] - before / sampled).round(12).argmax(axis=2)
    window, feature = (index.ravel() for index in np.indices(event.shape))
    event = event.ravel()
    found = {"window": window, "feature": feature, "event": event, "n": n[window].astype(np.int64)}
    return pd.DataFrame(
        found | {"rows": hits[window, feature, event], "before": before[feature, event], "sampled": sampled}
    )


def in_words(moves: pd.DataFrame, bins: FeatureBins, encoder: Encoder) -> pd.DataFrame:
    """Name each move's `feature`, and add its `finding`."""
    names, findings = [str(encoder.names[bins.features[i]]) for i in moves["feature"]], []
    for name, move in zip(names, moves.itertuples()):
        known, share = encoder.categories.get(bins.features[move.feature]), f"{move.rows / move.n:.0%} of rows"
        if move.event == EVENTS - 1:
            now = f"is missing{', or has a new value,' if known else ''} in {share}"
        elif known and move.event < CUTS:
            value = known.values[move.event]
            now = f"is {'missing' if value is None else repr(value)} in {share}"
        elif known:
            now = f"has one of its rarer values in {share}"
        else:
            way, side = ("lower", "at most") if move.event < CUTS else ("higher", "above")
            now = f"is {way} than before: it is {side} {bins.cuts[move.feature, move.event % CUTS]:.6g} in {share}"
        findings.append(f"{name!r} {now}, against {move.before / move.sampled:.0%} in calibration.")
    return moves.assign(feature=names, finding=findings)
