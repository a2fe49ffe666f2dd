"""From a calibration table to thresholds, clusters and their score counts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.distributions import Distribution
from cqr_spark.conformal.intervals import SLOTS, Rule, tidy
from cqr_spark.conformal.ranks import weighted_rank
from cqr_spark.conformal.thresholds import Thresholds, plan_thresholds
from cqr_spark.doubt.guesses import Guesses
from cqr_spark.engines import in_memory
from cqr_spark.engines.protocol import CHANGING_TABLE, Sampled, Table
from cqr_spark.errors import CQRError
from cqr_spark.fitting.background import learn_background
from cqr_spark.fitting.calibration_rows import CalibrationRows, check_rows
from cqr_spark.fitting.distributions import learn_distributions
from cqr_spark.fitting.doubts import learn_doubt, with_trends
from cqr_spark.fitting.expecting import expecting
from cqr_spark.fitting.labels import Census, Labels
from cqr_spark.fitting.matching import learn_odds
from cqr_spark.fitting.monitoring import feature_bins, miss_rates
from cqr_spark.fitting.samples import DRAW, sample_rows, sampled
from cqr_spark.fitting.score_counts import gather_counts, score_of
from cqr_spark.fitting.weights import weighed
from cqr_spark.localise.clusters import Clusters, learn_clusters
from cqr_spark.localise.embedding import learn_embedding
from cqr_spark.localise.grid import EXACT_ROWS
from cqr_spark.localise.localisation import Localisation
from cqr_spark.quantile_models.bands import complete
from cqr_spark.scoring.counting import WEIGHT
from cqr_spark.scoring.curves import has_curve
from cqr_spark.scoring.scorer import Quantiles, Scorer
from cqr_spark.scoring.state import State, Taught
from cqr_spark.scoring.tasks import Place, band_names
from cqr_spark.settings import RecalibrationSettings, Settings

log = logging.getLogger("cqr_spark")


def calibrate(
    rows: CalibrationRows,
    quantiles: Quantiles,
    taught: Taught,
    s: Settings,
    alphas: Any = None,
    kept: Quantiles | None = None,
    earlier: np.ndarray | Guesses | None = None,
    shapes: bool = True,
) -> State:
    """Find the thresholds, at ``alphas[target, level]`` if those differ from the rule's, and what to doubt.

    `kept` takes the place of `quantiles` once they have been judged. `earlier` is as for `learn_doubt`. Without
    `shapes`, no predictive distribution is learnt.
    """
    curved = shapes and all(map(has_curve, (kept or quantiles).bands))
    scorer, localisations, distributions = _thresholds(rows, quantiles, s, alphas, shapes and not curved)
    scorer, kept = replace(scorer, gives_caveats=taught.guarded), kept or quantiles
    bins, background = None, None
    if sample := rows.sample:
        if not len(kept.trends) and kept.rule.centre != "trained":
            kept = with_trends(kept, sample.inputs, sample.x, sample.y, carried=False)
        if taught.doubts:
            scorer = replace(scorer, doubt=learn_doubt(scorer, sample, kept.trends, taught.strangers, earlier))
        bins, background = feature_bins(kept, sample.x), learn_background(replace(scorer, quantiles=kept), sample)
    return State(
        replace(scorer, quantiles=kept), localisations, taught, bins, None, [] if curved else distributions, background
    )


def _thresholds(
    rows: CalibrationRows, quantiles: Quantiles, s: Settings, alphas: Any, shapes: bool
) -> tuple[Scorer, list[Localisation], list[Distribution] | None]:
    census, rule = rows.census, quantiles.rule
    log.info(f"Calibrating on {census.labelled:,} rows")
    alphas = np.tile(rule.alphas, (len(quantiles.targets), 1)) if alphas is None else alphas
    plan = plan_thresholds(rule, census.counts, census.weights, alphas)
    with _bands(rows.table.where(Labels.of(quantiles).any(rows.table)), quantiles, census, s) as (bands, clusters):
        thresholds = _rank(bands, rule, plan, rows.heaviest)
        scorer = Scorer(quantiles, census.groups, thresholds, isinstance(s.target, list), isinstance(s.alpha, list))
        # A table small enough to be kept whole in the model can as well be counted on the driver.
        if census.counts.sum(axis=0).max() <= EXACT_ROWS:
            bands = Sampled(here := in_memory(bands.table, DRAW), here, 1.0)
        counts = gather_counts(bands, scorer, clusters, s)
        return scorer, counts, learn_distributions(bands, scorer, census.labelled) if shapes else None


def recalibrate(
    state: State, table: Table, s: Settings, how: RecalibrationSettings, match: Table | None
) -> tuple[State, dict[str, Any]]:
    """Calibrate the same bands on other rows. Also return counts of the rows that were used and left out."""
    quantiles, adaptive, alphas = state.scorer.quantiles, None, None
    rows = check_rows(table, quantiles, s, "table", state.taught.guarded, state.taught.rows)
    labelled = rows.table.where(Labels.of(quantiles).any(rows.table))
    odds = None if match is None else learn_odds(labelled, rows.census.labelled, match, quantiles, s.seed)
    rows = weighed(rows, quantiles, s, odds)
    if how.adaptive:  # Gibbs and Candès (2021), with a window of rows for a step.
        wanted = np.tile(quantiles.rule.alphas, (len(quantiles.targets), 1))
        before = wanted if state.adaptive_alphas is None else state.adaptive_alphas
        adaptive = before + how.step_size * np.nan_to_num(wanted - miss_rates(rows.table, state.scorer))
        # The level may ask for more than any score can give. It then gets the largest.
        counted = rows.summary.get("effective_calibration_rows", rows.census.counts.sum(axis=0, keepdims=True).T)
        least = np.ceil(1e6 * len(quantiles.rule.sides) / (counted + 1)) / 1e6
        alphas = np.clip(adaptive.round(6), least, 0.99)
    guesses = state.scorer.doubt.guesses if state.scorer.doubt else None
    shapes = state.taught.guarded or state.distributions is not None
    new = calibrate(rows, quantiles, state.taught, s, alphas, earlier=guesses, shapes=shapes)
    return replace(new if match is None else expecting(new, match, s.seed), adaptive_alphas=adaptive), rows.summary


@contextmanager
def _bands(table: Table, quantiles: Quantiles, census: Census, s: Settings) -> Iterator[tuple[Sampled, list[Clusters]]]:
    """Yield the narrow table of labels and bands, which is computed once; and the clusters."""
    n, ops = census.labelled, table.ops
    weight = {} if census.weights is None else {WEIGHT: table[WEIGHT]}
    if quantiles.encoder.width or len(census.groups) or not all(band.given for band in quantiles.bands):
        clusters = _learn_clusters(table, n, quantiles, s)
        y = _labels(table, quantiles)
        with table.map(Place(quantiles, census.groups, clusters), **y, **weight).kept() as rows:
            draw = rows.ops.uniform(s.seed, "scores", *(rows[name] for name in [*y, *band_names(0, 0)]))
            with sampled(rows, n, draw) as bands:
                yield bands, clusters
        return
    # Bands that are only columns need no Python on Spark, and are cheaper to read again than to keep.
    read = {
        table.header.find(column.name): table.read(column)
        for column in quantiles.required + quantiles.labels + quantiles.weights
    }
    rows = table.only(read | weight)
    with sampled(rows, n, ops.uniform(s.seed, "scores", *(rows[name] for name in read))) as given:
        clusters = _learn_clusters(given.sample, round(n * given.rate), quantiles, s)
        yield Sampled(_given_bands(given.table, quantiles), _given_bands(given.sample, quantiles), given.rate), clusters


def _labels(table: Table, quantiles: Quantiles) -> dict[str, Any]:
    return {f"y_{t}": value for t, value in enumerate(Labels.of(quantiles).values(table))}


def _learn_clusters(table: Table, rows: int, quantiles: Quantiles, s: Settings) -> list[Clusters]:
    """Cluster a sample of different rows, which are chosen and ordered by their inputs alone."""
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


def _given_bands(table: Table, quantiles: Quantiles) -> Table:
    """Make the columns that `Place` gives, but for the clusters."""
    rule, columns = quantiles.rule, _labels(table, quantiles) | {"group": table.ops.constant(0), DRAW: table[DRAW]}
    columns |= {WEIGHT: table[WEIGHT]} if WEIGHT in table.header else {}
    for t, band in enumerate(quantiles.bands):
        lo, centre, hi = complete(*(part and table.read(part) for part in band.given))
        parts = tidy(lo, centre, hi, float(rule.floor[t]), float(rule.ceiling[t]), table.ops)
        for level in range(len(rule.alphas)):
            columns |= zip(band_names(t, level), parts[::-1] if level in rule.reversed_levels else parts)
    return table.only(columns)


def _rank(bands: Sampled, rule: Rule, plan: Thresholds, heaviest: int | None) -> Thresholds:
    """Rank the scores of every target, level, side and group, and those of the fixed-width baseline, all at once."""
    keys = [(t, level, side) for t, level in np.ndindex(plan.alphas.shape) for side in [*rule.sides, None]]
    fixed_width, baseline_side = (
        replace(rule, score="absolute", logged=None),
        "both" if rule.tails == "asymmetric" else rule.sides[0],
    )
    scores, cells, members, first = [], [], [], 0
    for number, (t, level, side) in enumerate(keys):
        scores.append(score_of(bands.table, rule if side else fixed_width, t, level, side or baseline_side))
        if side is None:
            n, effective = (own[0] for own in plan.weighed(t))
            ranks = pd.DataFrame({"pool": [0], "n": [n], "k": [weighted_rank(n, effective, rule.alphas[level])]})
            cell = np.zeros(len(plan.counts), dtype=np.int64)
        else:
            ranks = plan.ranks(rule, t, level)
            cell = pd.Index(ranks["pool"]).get_indexer(plan.pools(t, level))
        groups = np.flatnonzero(cell >= 0)
        members.append(pd.DataFrame({"of": number, "group": groups, "cell": first + cell[groups]}))
        cells.append(ranks.assign(of=number))
        first += len(ranks)
    wanted = pd.concat(cells, ignore_index=True)
    weight = None
    if heaviest:
        table, sample, rate = bands.table, bands.sample, bands.rate / heaviest
        bands, weight = Sampled(table, sample.where(sample[DRAW] < rate * sample[WEIGHT]), rate), table[WEIGHT]
    found = bands.table.order_statistics(scores, wanted, pd.concat(members) if plan.common else None, bands, weight)

    q, baseline = plan.q.copy(), plan.baseline.copy()
    for (t, level, side), ranks, values in zip(keys, cells, np.split(found, np.cumsum([len(c) for c in cells]))):
        if side is None:
            baseline[t, level] = values[0]
        else:
            q[ranks["pool"].to_numpy(), t, level, SLOTS[side]] = values[:, None]
    return replace(plan.with_pool_thresholds(q), baseline=baseline)
