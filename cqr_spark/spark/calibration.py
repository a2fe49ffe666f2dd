"""From a calibration table to thresholds, clusters and their score counts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.conformal.intervals import SLOTS, Rule, conformity, edges, tidy
from cqr_spark.conformal.ranks import conformal_rank
from cqr_spark.conformal.thresholds import Thresholds, plan_thresholds
from cqr_spark.errors import CQRError
from cqr_spark.localise.clusters import Clusters, learn_clusters
from cqr_spark.localise.embedding import learn_embedding
from cqr_spark.localise.localisation import Localisation, matching_weights
from cqr_spark.quantile_models.bands import PrecomputedBand, complete
from cqr_spark.scorer import Quantiles, Scorer
from cqr_spark.settings import Settings
from cqr_spark.spark.exchange import collect, kept
from cqr_spark.spark.inputs import SPARK_OPS, Table, col
from cqr_spark.spark.labels import Census, Labels
from cqr_spark.spark.order_statistics import CHANGING_TABLE, DRAW, Sampled, order_statistics, sampled
from cqr_spark.spark.samples import sample_rows
from cqr_spark.spark.score_counts import gather_counts
from cqr_spark.spark.splits import uniform
from cqr_spark.spark.udf import map_batches
from cqr_spark.tasks import Place, band_names

log = logging.getLogger("cqr_spark")


def labels_of(quantiles: Quantiles) -> Labels:
    return Labels(quantiles.targets, [band.columns for band in quantiles.bands])


def calibrate(
    table: Table, quantiles: Quantiles, census: Census, s: Settings, alphas: np.ndarray, match: Table | None = None
) -> tuple[Scorer, list[Localisation]]:
    """With `match`, clusters are weighted to the shares that they have in that table."""
    log.info(f"Calibrating on {census.labelled:,} rows")
    rule = quantiles.rule
    with _bands(table.where(labels_of(quantiles).any(table)), quantiles, census, s) as (bands, clusters):
        scores = {(t, i, side): _score(rule, t, i, side) for t, i in np.ndindex(alphas.shape) for side in rule.sides}
        thresholds = _rank(bands, scores, rule, plan_thresholds(rule, census.counts, alphas))
        scorer = Scorer(quantiles, census.groups, thresholds, isinstance(s.target, list), isinstance(s.alpha, list))
        localisations = gather_counts(bands, scores, scorer, clusters, s)
        if match is None:
            return scorer, localisations
        wanted = _cluster_sizes(match, Place(quantiles, census.groups, clusters))
        weights = [matching_weights(one.sizes, sizes) for one, sizes in zip(localisations, wanted)]
        q = thresholds.q.copy()
        for t, localisation in enumerate(localisations):
            q[:, t] = replace(localisation, weights=weights[t]).weighted_thresholds(rule, alphas[t], q[:, t])
        scorer = replace(scorer, thresholds=thresholds.with_pool_thresholds(q))
        recounted = gather_counts(bands, scores, scorer, clusters, s)
        return scorer, [replace(one, weights=own) for one, own in zip(recounted, weights)]


@contextmanager
def _bands(table: Table, quantiles: Quantiles, census: Census, s: Settings) -> Iterator[tuple[Sampled, list[Clusters]]]:
    """The narrow table of labels and bands, computed once; and the clusters."""
    n, y = census.labelled, {f"y_{t}": value for t, value in enumerate(labels_of(quantiles).values(table))}
    if not isinstance(quantiles.bands[0], PrecomputedBand) or quantiles.encoder.width or len(census.groups):
        clusters = _learn_clusters(table, n, quantiles, s)
        draw = uniform(s.seed, "scores", *map(F.col, [*y, *band_names(0, 0)]))
        with (
            kept(map_batches(table, Place(quantiles, census.groups, clusters), **y)) as rows,
            sampled(rows, n, draw) as bands,
        ):
            yield bands, clusters
        return
    # Bands that are only columns need no Python, and are cheaper to read again than to keep.
    names = dict.fromkeys(table.header.find(column.name) for column in quantiles.required + quantiles.labels)
    with sampled(table.frame.select(*map(col, names)), n, uniform(s.seed, "scores", *map(col, names))) as read:
        frame, sample = (_given_bands(table.over(part), quantiles, y) for part in (read.frame, read.sample))
        yield (
            Sampled(frame, sample, read.rate),
            _learn_clusters(table.over(read.sample), round(n * read.rate), quantiles, s),
        )


def _learn_clusters(table: Table, rows: int, quantiles: Quantiles, s: Settings) -> list[Clusters]:
    """From a sample of distinct rows, chosen and ordered by their inputs alone."""
    sample = sample_rows(table, rows, quantiles.required, quantiles.encoder.width, s.seed)
    x, band = quantiles.band(sample.inputs, len(sample.copies))

    clusters = []
    for t, model in enumerate(quantiles.bands):
        known = np.isfinite(band[:, t, 0, 1])
        if not known.any():
            raise CQRError(CHANGING_TABLE)
        own_x, own_band = (x, band[:, t, 0]) if known.all() else (x[:, known], band[known, t, 0])
        copies, lambdas = sample.copies[known], [s.lambda_x, s.lambda_mu, s.lambda_sigma]
        embedding = learn_embedding(quantiles.encoder, model.gain(len(x)), own_x, own_band, copies, lambdas)
        clusters.append(learn_clusters(embedding, embedding.embed(own_x, own_band), copies, s.n_clusters, s.seed))
    return clusters


def _given_bands(table: Table, quantiles: Quantiles, y: dict[str, Expression]) -> DataFrame:
    """The columns that `Place` gives, but for the clusters."""
    rule, columns = quantiles.rule, y | {"group": F.lit(0), DRAW: F.col(DRAW)}
    for t, band in enumerate(quantiles.bands):
        assert isinstance(band, PrecomputedBand)
        given = complete(*(part and table.read(part) for part in band.parts))
        parts = tidy(given[0], given[1], given[2], float(rule.floor[t]), float(rule.ceiling[t]), SPARK_OPS)
        for level in range(len(rule.alphas)):
            columns |= zip(band_names(t, level), parts)
    return table.select([], **columns)


def _score(rule: Rule, target: int, level: int, side: str) -> Expression:
    lo, centre, hi = map(F.col, band_names(target, level))
    start, end, unit = edges(rule.score, lo, centre, hi, float(rule.min_width[target]), SPARK_OPS)
    return conformity(side, F.col(f"y_{target}"), start, end, unit, SPARK_OPS)


def _rank(bands: Sampled, scores: dict[Any, Expression], rule: Rule, plan: Thresholds) -> Thresholds:
    """Every target, level, side and group, and the fixed-width baseline, in the same passes."""
    fixed_width = replace(rule, score="absolute")
    baseline_side = "both" if rule.tails == "asymmetric" else rule.sides[0]
    series = scores | {(t, i, None): _score(fixed_width, t, i, baseline_side) for t, i in np.ndindex(plan.alphas.shape)}

    cells, members, first = [], [], 0
    for number, (t, level, side) in enumerate(series):
        if side is None:
            n = plan.counts[:, t].sum()
            ranks = pd.DataFrame({"pool": [0], "n": [n], "k": [conformal_rank(n, rule.alphas[level])]})
            cell = np.zeros(len(plan.counts), dtype=np.int64)
        else:
            ranks = plan.ranks(rule, t, level)
            cell = pd.Index(ranks["pool"]).get_indexer(plan.pools(t, level))
        groups = np.flatnonzero(cell >= 0)
        members.append(pd.DataFrame({"series": number, "group": groups, "cell": first + cell[groups]}))
        cells.append(ranks.assign(series=number))
        first += len(ranks)
    wanted = pd.concat(cells, ignore_index=True)
    found = order_statistics(bands, list(series.values()), wanted, pd.concat(members) if plan.common else None)

    q, baseline = plan.q.copy(), plan.baseline.copy()
    for (t, level, side), ranks, values in zip(series, cells, np.split(found, np.cumsum([len(c) for c in cells]))):
        if side is None:
            baseline[t, level] = values[0]
        else:
            q[ranks["pool"].to_numpy(), t, level, SLOTS[side]] = values[:, None]
    return replace(plan.with_pool_thresholds(q), baseline=baseline)


def _cluster_sizes(table: Table, place: Place) -> list[np.ndarray]:
    placed = map_batches(table, place)
    nearest = F.array(*(f"cluster_{t}" for t in range(len(place.clusters))))
    found = collect(placed.select(F.posexplode(nearest)).groupBy("pos", "col").count())
    if found.empty:
        raise CQRError("The table to match has no rows. Check its path and any filter on it.")
    return [np.bincount(own["col"], own["count"], len(place.clusters[t])) for t, own in found.groupby("pos")]
