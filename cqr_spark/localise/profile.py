"""Each calibration cluster in words and numbers."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import Rule
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.counts import ScoreCounts
from cqr_spark.localise.localisation import Localisation
from cqr_spark.localise.paths import coverage_ratio, weighted_quantiles
from cqr_spark.schema.encoding import Encoder

_NOTABLE = 0.5
"""Standard deviations from the average, for a feature to be mentioned."""


def cluster_profile(rule: Rule, alpha: float, localisation: Localisation, level: int, encoder: Encoder) -> pd.DataFrame:
    """`threshold` is NaN for a cluster too small to have one of its own. With groups, it is over all of them."""
    sides = [_over_all_pools(counts) for counts in localisation.counts[level]]
    counted = sides[0].sizes[0]
    profile = {"cluster": np.arange(len(counted)), "size": localisation.sizes}
    for side, counts in zip(rule.sides, sides):
        profile["threshold" if len(sides) == 1 else f"threshold_{side}"] = _own(counts, rule.side_alpha(alpha))
    profile["coverage"] = sides[0].totals(sides[0].covered)[0] / np.where(counted > 0, counted, np.nan)
    return pd.DataFrame(profile | {"features": _what_sets_apart(localisation, encoder)})


def _over_all_pools(counts: ScoreCounts) -> ScoreCounts:
    kept = np.flatnonzero(~np.isin(counts.pool, counts.unclustered))
    kept = kept[np.argsort(counts.score[kept], kind="stable")]
    arrays = {name: getattr(counts, name)[kept] for name in ("score", "cluster", "count", "covered")}
    weight = None if counts.weight is None else counts.weight[kept]
    return replace(counts, pool=np.zeros(len(kept), np.int32), pools=1, weight=weight, **arrays)


def _own(counts: ScoreCounts, alpha: Fraction) -> np.ndarray:
    pools, one_each = np.zeros(counts.clusters, np.int64), np.eye(counts.clusters)
    q = weighted_quantiles(counts.arrays, counts.sizes, pools, one_each, 1.0, coverage_ratio(alpha))
    return np.where(np.isfinite(q), q, np.nan)


def _what_sets_apart(localisation: Localisation, encoder: Encoder) -> list[str]:
    clusters: Clusters = localisation.clusters
    embedding, measured = clusters.embedding, len(clusters.embedding.mean)
    centroids = clusters.centroids / np.where(embedding.weight > 0, embedding.weight, np.inf)[:, None]
    usual = np.average(centroids, axis=1, weights=localisation.sizes)
    spread = np.ones(len(usual))
    spread[measured:] = np.sqrt(np.maximum(usual * (1 - usual), 1e-4))[measured:]
    apart = (centroids - usual[:, None]) / spread[:, None]
    apart[measured:] *= (centroids[measured:] > 0.5) & (apart[measured:] > 0)
    names = [*(encoder.names[i] for i in embedding.numeric), "prediction", "band half-width"]
    times = {name for f in encoder.features if f.column.kind == "time" for name in f.names[:1]}

    def phrase(dimension: int, cluster: int) -> str:
        value = centroids[dimension, cluster]
        if dimension >= measured:
            feature, code = embedding.one_hot[dimension - measured]
            category = encoder.categories[feature].values[code]
            return f"{encoder.names[feature]} = {'(null)' if category is None else category} ({value:.0%})"
        about = embedding.mean[dimension] + embedding.spread[dimension] * value
        shown = f"{about:,.0f}" if abs(about) >= 1000 else f"{about:.3g}"
        shown = str(np.datetime64(int(about), "s"))[:10] if names[dimension] in times else shown
        return f"{names[dimension]} {'high' if apart[dimension, cluster] > 0 else 'low'} (about {shown})"

    strongest = np.argsort(-np.abs(apart), axis=0, kind="stable")[:3].T
    return [
        "; ".join(phrase(d, c) for d in dimensions if abs(apart[d, c]) > _NOTABLE) or "close to the average"
        for c, dimensions in enumerate(strongest)
    ]
