"""Counting each cluster's calibration scores in Spark, for a table of any size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.blobs import saved
from cqr_spark.conformal.intervals import SLOTS
from cqr_spark.errors import CQRError
from cqr_spark.localise import tally
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.grid import EXACT_ROWS, Grid, Resolution, plan_resolution
from cqr_spark.localise.localisation import Localisation, fewest_neighbours
from cqr_spark.scorer import Scorer
from cqr_spark.settings import Settings
from cqr_spark.spark.exchange import Parcel, collect
from cqr_spark.spark.order_statistics import CHANGING_TABLE, DRAW, Sampled, long_form
from cqr_spark.spark.udf import ddl
from cqr_spark.tasks import band_names

_ENTRIES, _ENTRIES_EACH = 1_000_000, 100_000
"""The budget of a model's score counts, and the least that each target, level and side gets."""


@saved("count scores")
@dataclass(frozen=True)
class _CountScores:
    """Counts one target's scores. `grids` has one for each level and side, in that order."""

    scorer: Scorer
    target: int
    clusters: Clusters
    grids: list[Grid]

    def columns(self, available: list[str]) -> list[str]:
        levels = range(len(self.scorer.quantiles.rule.alphas))
        optional = [f"cluster_{self.target}"] if f"cluster_{self.target}" in available else []
        group = ["group"] if len(self.scorer.groups) else []
        return [
            *(name for level in levels for name in band_names(self.target, level)),
            f"y_{self.target}",
            *optional,
            *group,
        ]

    def __call__(self, batches: Iterable[dict[str, np.ndarray]]) -> pd.DataFrame:
        rule, levels = self.scorer.quantiles.rule, len(self.scorer.quantiles.rule.alphas)
        pools = [self.scorer.thresholds.pools(0, level) for level in range(levels)]
        tallies = [tally.Tally(grid, len(self.clusters)) for grid in self.grids]
        for batch in batches:
            values = np.array(list(batch.values())[: 3 * levels + 1], dtype=float)
            band, y = values[:-1].reshape(1, levels, 3, -1).transpose(3, 0, 1, 2), values[-1][:, None]
            group = batch.get("group", np.zeros(len(y), np.int64))
            if f"cluster_{self.target}" in batch:
                cluster = batch[f"cluster_{self.target}"].astype(np.int64)
            else:
                cluster = self.clusters.nearest(np.empty((0, len(y))), band[:, 0, 0])[0]
            lower, upper = self.scorer.intervals(band, group)
            covered, scores = (lower[:, 0] <= y) & (y <= upper[:, 0]), rule.scores(band, y)
            for one, (level, side) in zip(tallies, np.ndindex(levels, len(scores))):
                one.add(pools[level][group], scores[side][:, 0, level], cluster, covered[:, level])
        return pd.concat([one.result().assign(series=i) for i, one in enumerate(tallies)], ignore_index=True)


def gather_counts(
    sampled: Sampled, scores: dict[Any, Expression], scorer: Scorer, clusters: list[Clusters], s: Settings
) -> list[Localisation]:
    """`scores` has an expression over the frame for each target, level and side."""
    rule, thresholds, bands = scorer.quantiles.rule, scorer.thresholds, sampled.frame
    # A table small enough to be kept whole in the model can as well be counted on the driver, in one job.
    small = thresholds.counts.sum(axis=0).max() <= EXACT_ROWS
    rows = collect(bands) if small else None
    budget = max(_ENTRIES // len(scores), _ENTRIES_EACH)

    localisations = []
    for t, own in enumerate(clusters):
        series = [key for key in scores if key[0] == t]
        resolutions = []
        for _, level, _ in series:
            sizes = thresholds.pool_sizes(t, level)
            fewest = fewest_neighbours(rule, thresholds.alphas[t, level], sizes, s.min_neighbours)
            resolutions.append(plan_resolution(sizes, fewest, len(own), budget))
        pools = [thresholds.pools(t, level) for _, level, _ in series]
        sample = _sample_scores(sampled, [scores[key] for key in series], pools, resolutions)
        grids = [
            Grid.from_sample(resolution, thresholds.q[:, t, level, SLOTS[side].start], sample[sample["series"] == i])
            for i, (resolution, (_, level, side)) in enumerate(zip(resolutions, series))
        ]
        while True:
            task = _CountScores(scorer.only(t), t, own, grids)
            counted = (
                _count_in_spark(bands, task)
                if rows is None
                else task([{c: rows[c].to_numpy() for c in task.columns(list(rows))}])
            )
            parts = [counted[counted["series"] == i] for i in range(len(grids))]
            finer = [grid.refined(part) for grid, part in zip(grids, parts)]
            if not any(finer):
                break
            grids = [new or old for new, old in zip(finer, grids)]
        if parts[0]["count"].sum() != thresholds.counts[:, t].sum():
            raise CQRError(CHANGING_TABLE)

        sizes = np.bincount(parts[0]["cluster"], parts[0]["count"], len(own)).astype(np.int64)
        counts = iter(grid.score_counts(part, len(own)) for grid, part in zip(grids, parts))
        nested = [[next(counts) for _ in rule.sides] for _ in rule.alphas]
        localisations.append(Localisation(own, nested, np.ones(len(own)), sizes, s.min_neighbours, s.steps))
    return localisations


def _sample_scores(
    bands: Sampled,
    scores: list[Expression],
    pools: list[np.ndarray],
    resolutions: list[Resolution],
) -> pd.DataFrame:
    lookup = pd.concat(
        pd.DataFrame({"series": i, "group": np.arange(len(pool)), "of": i, "pool": pool, "rate": one.sample_rate[pool]})
        for i, (pool, one) in enumerate(zip(pools, resolutions))
    ).query("rate > 0")
    if lookup.empty:
        return pd.DataFrame({"series": 0, "pool": 0, "score": 0.0, "count": 0}, index=[])
    most = lookup["rate"].max()
    drawn = (bands.sample if most <= bands.rate else bands.frame).where(F.col(DRAW) < most)
    values = long_form(drawn, scores, lookup, DRAW).where(F.col(DRAW) < F.col("rate"))
    return collect(values.groupBy("of", "pool", "value").count().toDF("series", "pool", "score", "count"))


def _count_in_spark(bands: DataFrame, task: _CountScores) -> pd.DataFrame:
    parcel, names = Parcel(bands.sparkSession, task), task.columns(bands.columns)
    fields = tally.FIELDS | {"series": "long"}

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        arrays = ((values.to_numpy(zero_copy_only=False) for values in batch.columns) for batch in batches)
        counted = parcel.open()(dict(zip(names, batch)) for batch in arrays)
        yield pa.RecordBatch.from_pandas(counted[list(fields)], preserve_index=False)

    counted = bands.select(*names).mapInArrow(count, ddl(fields))
    totals = [("count", F.sum), ("covered", F.sum), ("least", F.min), ("most", F.max)]
    return collect(counted.groupBy("series", "pool", "top", "cluster").agg(*(how(c).alias(c) for c, how in totals)))
