"""Tests of whether new rows are still exchangeable with the calibration rows.

Each allows for the calibration table being a sample too: under exchangeability the count in a window is
beta-binomial, not binomial. Holm's adjustment over every test of a run keeps false alarms under control.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cqr_spark.conformal.metrics import holm
from cqr_spark.fitting.moved_features import EVENTS, in_words, largest_moves
from cqr_spark.localise.clusters import FAR_SHARE
from cqr_spark.localise.localisation import Localisation
from cqr_spark.schema.encoding import Encoder
from cqr_spark.scoring.counting import WindowCounts
from cqr_spark.scoring.feature_bins import FeatureBins
from cqr_spark.scoring.scorer import Scorer
from cqr_spark.scoring.state import State

COLUMNS = ["check", "window", "target", "alpha", "group", "n", "observed", "expected", "p_value", "alarm"]
_MOVED = ["window", "feature", "observed", "expected", "finding"]
LEAST_EFFECT = {"coverage": 0.005, "cluster shift": 0.05, "far rows": 0.01, "unseen groups": 0.005, "features": 0.1}
"""On a huge table everything is significant. An alarm also needs a difference that could matter."""
# Centroids were fitted to the calibration rows, which therefore lie nearer to them, and spread over them more evenly,
# than new rows do. Both allowances were set by simulation, with 1 to 40 features and 100 to 3,000 calibration rows.
_FAR_ROWS_PER_CLUSTER = 0.25
_MORE_VARIANCE = 0.5


def drift_tests(counts: WindowCounts, state: State, level: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for each test, with its adjusted p-value; and one for each feature that moved in each window."""
    scorer, localisations, moves = state.scorer, state.localisations, pd.DataFrame(columns=_MOVED)
    parts = [_coverage(counts.misses, scorer)] if len(counts.misses) else []
    for t, own in counts.inputs.groupby("target"):
        target, localisation = scorer.quantiles.targets[t], localisations[t]
        totals = own.groupby("window", as_index=False)[["n", "far", "unseen"]].sum()
        sampled = localisation.clusters.sampled + 1
        far = np.floor(FAR_SHARE * sampled + _FAR_ROWS_PER_CLUSTER * len(localisation.clusters)) + 1
        parts.append(_cluster_shift(own, localisation).assign(target=target))
        parts.append(_excess("far rows", totals, "far", far, sampled).assign(target=target))
        if t == 0 and len(scorer.groups):
            # Good and Turing: new groups turn up about as often as groups seen once did.
            sizes = scorer.thresholds.counts.max(axis=1)
            parts.append(_excess("unseen groups", totals, "unseen", np.sum(sizes == 1) + 1, sizes.sum() + 2))
    if state.bins and len(counts.bins):
        moves = _moves(counts, state.bins, scorer.quantiles.encoder)
        each = moves.groupby("window", as_index=False).agg(
            n=("n", "max"), observed=("change", "max"), p_value=("p_value", "min")
        )
        parts.append(each.assign(check="features", expected=0.0))
    tests = pd.DataFrame([row for part in parts for row in part.to_dict("records")]).reindex(columns=COLUMNS)
    tests["p_value"] = holm(tests["p_value"].to_numpy())
    matters = (tests["observed"] - tests["expected"]).abs() >= tests["check"].map(LEAST_EFFECT)
    tests["alarm"] = (tests["p_value"] < level) & matters
    tests = tests.sort_values(["check", "target", "alpha", "window", "group"], na_position="first", ignore_index=True)
    if state.bins and len(moves):
        alarms = tests.loc[tests["alarm"] & (tests["check"] == "features"), "window"]
        clear = (moves["p_value"] * len(tests) < level) | (
            moves["p_value"] == moves.groupby("window")["p_value"].transform("min")
        )
        moves = moves[clear & moves["window"].isin(alarms)].sort_values(
            ["change", "window"], ascending=False, kind="stable"
        )
        moves = in_words(moves, state.bins, scorer.quantiles.encoder)[_MOVED].reset_index(drop=True)
    names = np.array(counts.windows, dtype=object)
    return tests.assign(window=names[tests["window"]]), moves.assign(window=names[moves["window"].to_numpy(int)])


def _moves(counts: WindowCounts, bins: FeatureBins, encoder: Encoder) -> pd.DataFrame:
    """Test each feature's largest move, allowing for all the moves that a window could have shown."""
    moves = largest_moves(counts.bins, len(counts.windows), bins, encoder)
    moves = moves.assign(change=moves["rows"] / moves["n"] - moves["before"] / moves["sampled"], p_value=1.0)
    moves = moves.assign(observed=moves["rows"] / moves["n"], expected=moves["before"] / moves["sampled"])
    large = moves[moves["change"] >= LEAST_EFFECT["features"]]
    p = _excess("", large, "rows", large["before"].to_numpy() + 1, large["sampled"].to_numpy() + 1.5)["p_value"]
    moves.loc[large.index, "p_value"] = np.minimum(p * EVENTS * len(bins.features), 1)
    return moves


def _excess(check: str, counts: pd.DataFrame, column: str, beyond: Any, places: Any) -> pd.DataFrame:
    """Whether `column` is too high, where a new row falls in `beyond` of the `places` between calibration rows."""
    hits, n = counts[column].to_numpy(), counts["n"].to_numpy()
    share = beyond / places
    # Summing the beta-binomial takes time in proportion to n. For large n, a beta with its variance is as good.
    size = 1 / (1 / (places + 1) + places / (places + 1) / n) - 1
    large = stats.beta.sf((hits - 0.5) / n, share * np.maximum(size, 1), (1 - share) * np.maximum(size, 1))
    exact = (hits > n * share) & (hits <= 2_000)
    a, b = (np.broadcast_to(value, n.shape)[exact] for value in (beyond, places - beyond))
    p = np.where(hits > n * share, large, 1.0)
    cases, which = np.unique(np.column_stack([hits[exact] - 1, n[exact], a, b]), axis=0, return_inverse=True)
    p[exact] = np.clip(stats.betabinom.sf(*cases.T), 0, 1)[which.ravel()]
    return counts.assign(check=check, observed=hits / n, expected=share, p_value=p)


def _coverage(misses: pd.DataFrame, scorer: Scorer) -> pd.DataFrame:
    thresholds, alphas = scorer.thresholds, np.array(scorer.quantiles.rule.alphas)
    parts = []
    for (t, level), own in misses.groupby(["target", "level"]):
        whole = own.groupby("window", as_index=False)[["n", "missed", "squares"]].sum()
        slices = [whole.assign(rows=thresholds.weighed(t)[1][0])]
        if len(scorer.groups):
            rows = thresholds.weighed(t, level)[1][thresholds.pools(t, level)[own["group"]]]
            names = np.array([*scorer.groups.names, "(unseen)"], dtype=object)[own["group"]]
            slices.append(own.assign(rows=np.maximum(rows, 1 / alphas[level]), group=names))
        for one in slices:
            places = one["rows"].to_numpy() + 1
            share, n = one["missed"] / one["n"], (one["n"] ** 2 / one["squares"]).round().astype(np.int64)
            effective = one.assign(n=n, missed=(share * n).round().astype(np.int64))
            tested = _excess("coverage", effective, "missed", alphas[level] * places, places)
            tested = tested.assign(observed=1 - share, expected=1 - alphas[level])
            parts.append(tested.assign(target=scorer.quantiles.targets[t], alpha=alphas[level]))
    return pd.concat(parts)


def _cluster_shift(counts: pd.DataFrame, localisation: Localisation) -> pd.DataFrame:
    """Tests each cluster for too many rows. `observed` is the share of rows that would have to change cluster."""
    before = localisation.sizes * localisation.weights
    trust = 1 / (1 + _MORE_VARIANCE * min(1.0, localisation.clusters.sampled / before.sum()))
    counts = counts.assign(rows=counts["n"], n=counts.groupby("window")["n"].transform("sum"))
    tested = _excess("", counts, "rows", trust * before[counts["cluster"]] + 1, trust * before.sum() + 1)
    tested["moved"] = np.maximum(tested["observed"] - before[counts["cluster"]] / before.sum(), 0)
    found = tested.groupby("window", as_index=False).agg(
        n=("n", "max"), observed=("moved", "sum"), p=("p_value", "min")
    )
    return found.assign(check="cluster shift", expected=0.0, p_value=np.minimum(found["p"] * len(before), 1))
