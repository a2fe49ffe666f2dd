"""Counting each cluster's calibration scores, for a table of any size."""

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import SLOTS, Rule, conformity, edges
from cqr_spark.engines.protocol import CHANGING_TABLE, How, Sampled, Table, Value
from cqr_spark.errors import CQRError
from cqr_spark.fitting.samples import DRAW
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.grid import Grid, Resolution, plan_resolution
from cqr_spark.localise.localisation import Localisation, fewest_neighbours
from cqr_spark.scoring.counting import CountScores
from cqr_spark.scoring.scorer import Scorer
from cqr_spark.scoring.tasks import band_names
from cqr_spark.settings import Settings

_ENTRIES, _ENTRIES_EACH = 1_000_000, 100_000
"""The budget of a model's score counts, and the least that each target, level and side gets."""
_TOTALS: dict[str, How] = {"count": "sum", "covered": "sum", "weight": "sum", "least": "min", "most": "max"}


def score_of(bands: Table, rule: Rule, target: int, level: int, side: str) -> Value:
    """Return each row's conformity score, from a table with the columns that `Place` gives."""
    parts = [bands[name] for name in [*band_names(target, level), f"y_{target}"]]
    lo, centre, hi, y = map(bands.ops.log1p, parts) if rule.is_logged(target) else parts
    start, end, unit = edges(rule.score, lo, centre, hi, float(rule.min_width[target]), bands.ops)
    return conformity(side, y, start, end, unit, bands.ops)


def gather_counts(bands: Sampled, scorer: Scorer, clusters: list[Clusters], s: Settings) -> list[Localisation]:
    """Count the scores of each target, level and side, by pool and by cluster."""
    rule, thresholds = scorer.quantiles.rule, scorer.thresholds
    table = bands.table
    keys = [(level, side) for level in range(len(rule.alphas)) for side in rule.sides]
    budget = max(_ENTRIES // (len(keys) * len(clusters)), _ENTRIES_EACH)

    localisations = []
    for t, own in enumerate(clusters):
        resolutions = []
        for level, _ in keys:
            sizes = thresholds.pool_sizes(t, level)
            fewest = fewest_neighbours(rule, thresholds.alphas[t, level], sizes, s.min_neighbours)
            resolutions.append(plan_resolution(sizes, fewest, len(own), budget))
        samples = _sample_scores(bands, scorer, t, keys, resolutions)
        grids = [
            Grid.from_sample(resolution, thresholds.q[:, t, level, SLOTS[side].start], sample)
            for resolution, sample, (level, side) in zip(resolutions, samples, keys)
        ]
        while True:
            parts = _count(table, CountScores(scorer.only(t), t, own, grids, f"cluster_{t}" in table.header))
            finer = [grid.refined(part) for grid, part in zip(grids, parts)]
            if not any(finer):
                break
            grids = [new or old for new, old in zip(finer, grids)]
        if parts[0]["count"].sum() != thresholds.counts[:, t].sum():
            raise CQRError(CHANGING_TABLE)

        sizes = np.bincount(parts[0]["cluster"], parts[0]["count"], len(own)).astype(np.int64)
        counts = iter(
            grid.score_counts(part, len(own), thresholds.weights is not None) for grid, part in zip(grids, parts)
        )
        nested = [[next(counts) for _ in rule.sides] for _ in rule.alphas]
        localisations.append(Localisation(own, nested, np.ones(len(own)), sizes, s.min_neighbours, s.steps))
    return localisations


def _sample_scores(
    bands: Sampled, scorer: Scorer, t: int, keys: list[tuple[int, str]], resolutions: list[Resolution]
) -> list[pd.DataFrame]:
    """For each level and side, draw the ``pool, score, count`` from which its first grid is made."""
    pools = [scorer.thresholds.pools(t, level) for level, _ in keys]
    rates = np.array([one.sample_rate[pool] for one, pool in zip(resolutions, pools)])
    if not rates.any():
        return [pd.DataFrame({"pool": 0, "score": 0.0, "count": 0}, index=[])] * len(keys)
    rows = bands.sample if rates.max() <= bands.rate else bands.table
    rows = rows.where(rows[DRAW] < float(rates.max()))
    rows = rows.lookup("group", pd.DataFrame({"group": range(rates.shape[1]), "rate": rates.max(axis=0)}))
    rows = rows.where(rows[DRAW] < rows["rate"])
    scores = {f"score {i}": score_of(rows, scorer.quantiles.rule, t, *key) + 0.0 for i, key in enumerate(keys)}
    found = rows.totals({"count": ("rows", None)}, {"group": rows["group"], "draw": rows[DRAW]} | scores)
    samples = []
    for name, pool, rate in zip(scores, pools, rates):
        own = found[found["draw"] < rate[found["group"]]]
        own = own.assign(pool=pool[own["group"]], score=own[name].astype(float))
        samples.append(own.groupby(["pool", "score"], as_index=False)["count"].sum())
    return samples


def _count(table: Table, task: CountScores) -> list[pd.DataFrame]:
    counted = table.summarise(task)
    keys = {name: counted[name] for name in ("grid", "pool", "top", "cluster")}
    found = counted.totals({name: (how, counted[name]) for name, how in _TOTALS.items()}, keys)
    return [found[found["grid"] == i] for i in range(len(task.grids))]
