"""Learning, from calibration rows, what to do with rows that are unlike them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.metrics import interval_score
from cqr_spark.conformal.ranks import conformal_rank
from cqr_spark.doubt.guesses import Guesses, learn_guesses
from cqr_spark.doubt.limits import MUCH, SLIGHT, find_limits
from cqr_spark.doubt.trends import Trends, effort_for, learn_trends
from cqr_spark.doubt.widening import OUTWARD, Doubt, Intervals, IntervalsOf, calibrated_sides
from cqr_spark.fitting.samples import LabelledSample
from cqr_spark.schema.columns import Inputs
from cqr_spark.scoring.scorer import Quantiles, Scorer
from cqr_spark.scoring.state import Strangers

_SWAYED, _SWAY_ROWS, _SWAYED_AT_ONCE = 128, 128, 16
_BLANKED, _BLANKED_ROWS = 5, 800
"""This many features are blanked in turn, in this many rows. For the others, the guesses are trusted as they are."""
_RARE, _ALL_RARE = 0.02, 0.02
"""Missing values are doubted in features where they are this rare, until this share of calibration rows has one."""
_ENOUGH_TO_JUDGE = 30
_PREDICTED, _PREDICTORS, _GUESS_ROWS, _FEWEST_GUESS_ROWS = 3, 30, 4_000, 200
_TREES = {"num_iterations": 60, "learning_rate": 0.2, "num_leaves": 24, "min_data_in_leaf": 5, "max_bin": 63}


def with_trends(quantiles: Quantiles, inputs: Inputs, x: np.ndarray, y: np.ndarray, carried: bool) -> Quantiles:
    """Learn how the targets go on beyond the range of these rows, which are in random order."""
    encoder, flat = quantiles.encoder, replace(quantiles, trends=Trends())
    numeric = [j for j in quantiles.ranked() if j not in encoder.categories and j not in encoder.calendar_rows]
    timed = [j for j in encoder.timed if j in numeric or j == encoder.time_row]

    held = flat.held(x, inputs)

    def centre_of(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return flat.band_with(x, held, rows)[:, :, 0, 1]

    return replace(quantiles, trends=learn_trends(centre_of, x, y, np.array(numeric), timed, carried))


def learn_doubt(
    scorer: Scorer,
    sample: LabelledSample,
    trends: Trends,
    strangers: Strangers | None,
    earlier: np.ndarray | Guesses | None,
) -> Doubt | None:
    """`scorer` has its thresholds, and `trends` are those that new rows will be scored with.

    `earlier` is the training rows' features, or what a model that is being recalibrated learnt from them.
    """
    quantiles, x, y = scorer.quantiles, sample.x, sample.y
    encoder, rule, shape = quantiles.encoder, quantiles.rule, scorer.thresholds.alphas.shape
    named = strangers.features if strangers else np.empty(0, np.int64)
    features = np.array(list(dict.fromkeys([*named, *quantiles.ranked(), *trends.features])), np.int64)
    keep = isinstance(earlier, Guesses) and len(y) < _GUESS_ROWS
    if not len(features := earlier.features if isinstance(earlier, Guesses) else features):
        return None
    intervals_of = scorer.intervals_of(quantiles.held(x, sample.inputs), scorer.groups.numbers(sample.inputs, len(y)))
    plain = intervals_of(x, np.arange(len(y)))
    errors, missed = np.abs(y - plain.centre), _missed(y, plain, rule)
    half = 2 * np.nanmean(errors.clip(max=np.nanquantile(errors, 0.99, axis=0)), axis=0) + 1e-300  # At about 90%.
    half[np.isnan(half)] = np.inf  # The sample may have no label for a target that seldom has one.

    categorical, is_calendar = (np.isin(features, list(own)) for own in (encoder.categories, encoder.calendar_rows))
    sway = _sway(x, features, plain, intervals_of, half, rule)
    more = earlier[:, :_GUESS_ROWS] if isinstance(earlier, np.ndarray) else x[:, :0]
    ordinary = x.copy()
    for j, (least, greatest) in zip(trends.features, trends.edges):  # Rows that the model fails on extend no range.
        if j not in encoder.timed and _fails((outer := (x[j] < least) | (x[j] > greatest)), missed, rule):
            ordinary[j, outer] = np.nan
    ranged = ~categorical & ~is_calendar
    limits = find_limits(np.hstack([ordinary, more]), features, ranged, encoder.timed, sway, trends, half)
    null_code = np.array([encoder.categories[j].null_code if j in encoder.categories else -1 for j in features])
    is_null = x[features] == np.where(null_code < 0, np.nan, null_code)[:, None]
    rare, rarely_null = (_doubted(missing, sway, missed, rule) for missing in (np.isnan(x[features]), is_null))
    null_code[~rarely_null] = -1
    least_reach = np.zeros((len(features), *shape))
    if strangers:
        least_reach[: len(named)] = strangers.reach
        rare[: len(named)] |= strangers.always
        sway[: len(named)] = np.maximum(sway[: len(named)], 1.01 * MUCH)

    owner = np.where(is_calendar, encoder.starts[encoder.owners(features)], features)
    mattering = np.argsort(-sway, kind="stable")[: np.sum(sway > SLIGHT)]
    predicted = [i for i in mattering if i >= len(named) and sway[i] > MUCH and owner[i] not in encoder.timed]
    guesses = (
        earlier if keep and isinstance(earlier, Guesses) else _guesses(sample, more, features, categorical, predicted)
    )
    stretch = np.zeros((len(features) + 2, *shape))
    doubt = Doubt(guesses, *limits, rare, null_code, sway, stretch, least_reach, _own_interval(y, rule))
    doubt = _stretched(doubt, [owner == one for one in dict.fromkeys(owner[mattering])], sample, intervals_of, rule)
    lost = (np.isnan(x[features]) & rare[:, None]) | (is_null & rarely_null[:, None])
    return _mended(doubt, lost, sample, intervals_of, rule)


def _mended(doubt: Doubt, lost: np.ndarray, sample: LabelledSample, intervals_of: IntervalsOf, rule: Rule) -> Doubt:
    """Calibrate on the rows that really lack a feature, where they are missed even so.

    Blanking shows what a loss by chance does. A new category often marks rows that differ in other ways too.
    """
    counts = lost.sum(axis=1)
    for place in np.argsort(-counts, kind="stable")[: min(_BLANKED, np.count_nonzero(counts))]:
        y = sample.y[rows := np.flatnonzero(lost[place])[:_BLANKED_ROWS]]
        if _fails(
            np.ones(len(y), bool), _missed(y, doubt.without(sample.x, lost, rows, intervals_of, rule), rule), rule
        ):
            doubt = replace(doubt, sway=doubt.sway.copy(), stretch=doubt.stretch.copy())
            doubt.sway[place] = max(doubt.sway[place], 1.01 * SLIGHT)  # Otherwise no stretch is applied.
            guessed = doubt.guessed(sample.x, lost, rows, intervals_of, rule)
            doubt.stretch[place] = _stretch(guessed, y, doubt.own, rule, may_give_up=False)
    return doubt


def _missed(y: np.ndarray, intervals: Intervals, rule: Rule) -> np.ndarray:
    """Return the share of each row's labels that lie outside its widest intervals."""
    beyond = (y[..., None] - intervals.bounds) * OUTWARD > 0
    return beyond[..., np.argmin(rule.alphas)].any(axis=0).sum(axis=1) / np.isfinite(y).sum(axis=1)


def _stretched(
    doubt: Doubt, ranked: list[np.ndarray], sample: LabelledSample, intervals_of: IntervalsOf, rule: Rule
) -> Doubt:
    """Blank the first few sets of features in `ranked`, singly and in pairs, and then all; and calibrate each loss."""
    effort, stretch = effort_for(sample.y.shape[1]), doubt.stretch.copy()
    rows = np.arange(min(len(sample.y), max(int(_BLANKED_ROWS * effort), 200)))
    blanked = ranked[: max(int(_BLANKED * effort), 2)]
    losses = [(np.flatnonzero(own), own[:, None]) for own in blanked if not own.all()]
    if len(blanked) > 1:
        losses.append((np.array([-2]), np.array([one | other for one, other in pairwise(blanked)]).T))
    for places, patterns in [*losses, (np.array([-1]), np.ones((len(doubt.features), 1), bool))]:
        guessed = doubt.guessed(sample.x[:, rows], patterns[:, rows % patterns.shape[1]], rows, intervals_of, rule)
        stretch[places] = _stretch(guessed, sample.y[rows], doubt.own, rule, may_give_up=places[0] != -2)
    return replace(doubt, stretch=stretch)


def _guesses(
    sample: LabelledSample, more: np.ndarray, features: np.ndarray, categorical: np.ndarray, predicted: list[int]
) -> Guesses:
    """Learn the copula, and trees for the features in `predicted`. The rows that will be blanked only judge those."""
    held, x = sample.x[:, :_BLANKED_ROWS], np.hstack([sample.x[:, _BLANKED_ROWS:], more])
    size = np.nan_to_num(sample.y[:, 0] - np.nanmean(sample.y[:, 0]))
    guesses = learn_guesses(sample.x, size, features, categorical, more)
    if x.shape[1] < _FEWEST_GUESS_ROWS or len(features) < 2 or not predicted:
        return guesses
    from cqr_spark.quantile_models.boosting import Trainer  # LightGBM is slow to import, and scoring needs none.

    trainer, x = Trainer([], 0, 1), x[:, :_GUESS_ROWS]
    for place in predicted[:_PREDICTED]:
        known = np.isfinite(x[features[place]])
        scores = guesses.scores(x[:, known])[:_PREDICTORS]
        if place < len(scores) and known.sum() >= _FEWEST_GUESS_ROWS:
            target = scores[place].copy()
            scores[place] = 0
            guesses = guesses.with_predictor(place, trainer.train(_TREES, scores, target), held)
    return guesses


def _sway(
    x: np.ndarray, features: np.ndarray, plain: Intervals, intervals_of: IntervalsOf, half: np.ndarray, rule: Rule
) -> np.ndarray:
    """Give each feature in turn the value of another row, and see how far the bounds move."""
    count, tried, sides = min(len(plain.centre), _SWAY_ROWS), features[:_SWAYED], calibrated_sides(rule)
    rows, sway = np.arange(count), []
    for own in np.split(tried, np.arange(_SWAYED_AT_ONCE, len(tried), _SWAYED_AT_ONCE)):
        mixed = np.repeat(x[:, None, :count], len(own), axis=1)
        mixed[own, np.arange(len(own))] = x[own][:, (rows + count // 2 + 1) % x.shape[1]]
        moved = intervals_of(mixed.reshape(len(x), -1), np.tile(rows, len(own))).bounds[sides]
        change = moved.reshape(len(sides), len(own), count, *moved.shape[2:]) - plain.bounds[sides, None, :count]
        sway += list((np.sqrt(np.nanmean(change**2, axis=(0, 2, 4)) / 2) / half).max(axis=1).clip(max=1e6))
    return np.r_[sway, np.full(len(features) - len(tried), np.median(sway[-_SWAYED_AT_ONCE:]))].round(6)


def _doubted(missing: np.ndarray, sway: np.ndarray, missed: np.ndarray, rule: Rule) -> np.ndarray:
    """Choose the features whose missing values are doubted: those that calibration seldom has, or does not cover."""
    shares, rows = missing.mean(axis=1), np.zeros(missing.shape[1], bool)
    doubted = (shares == 0) | ((sway > MUCH) & (shares <= 2.5 * _RARE) & (missing.sum(axis=1) < _ENOUGH_TO_JUDGE))
    for i in (i for i in np.argsort(-sway, kind="stable") if shares[i]):
        if shares[i] <= _RARE and (rows | missing[i]).mean() <= _ALL_RARE:
            doubted[i], rows = True, rows | missing[i]
        elif sway[i] > SLIGHT and _fails(missing[i], missed, rule):
            doubted[i] = True
    return doubted


def _fails(rows: np.ndarray, missed: np.ndarray, rule: Rule) -> bool:
    """Whether some calibration rows are missed at least twice as often as they should be, and not by chance."""
    alpha, n = min(rule.alphas), rows.sum()
    return bool(n and missed[rows].sum() >= max(2 * alpha * n, alpha * n + 3 * np.sqrt(alpha * (1 - alpha) * n) + 1))


def _own_interval(y: np.ndarray, rule: Rule) -> np.ndarray:
    quantiles = [np.nanquantile(values, [rule.shares, 1 - rule.shares], method="weibull") for values in y.T]
    return np.stack(quantiles, axis=1) + 0.0  # Adding 0 turns -0 into 0.


def _stretch(guessed: Intervals, y: np.ndarray, own: np.ndarray, rule: Rule, may_give_up: bool) -> np.ndarray:
    """Conformalise guessed intervals by a factor; or give infinity where the target's own interval is as good."""
    sides = calibrated_sides(rule)
    reach = np.abs(guessed.reach[sides])
    scores = (((y[..., None] - guessed.bounds) * OUTWARD)[sides] / np.maximum(reach, 1e-150)).max(axis=0)
    stretch = np.zeros(own.shape[1:])
    for t, level in np.ndindex(stretch.shape):
        known, alpha = np.isfinite(y[:, t] + guessed.centre[:, t]), rule.alphas[level]
        if len(ordered := np.sort(scores[known, t, level])):
            # These few rows decide for a table of any size, so the rank allows for a standard error of bad luck.
            rank = conformal_rank(len(ordered), alpha) + round((len(ordered) * alpha * (1 - alpha)) ** 0.5)
            factor = np.clip(ordered[min(rank, len(ordered)) - 1], 0, 1e6)
            bounds = guessed.bounds[:, known, t, level]
            bounds[sides] += OUTWARD[sides, 0, 0] * factor * reach[:, known, t, level]
            ours, targets = (
                interval_score(y[known, t], lower, upper, alpha, rule.tails).mean()
                for lower, upper in (bounds, own[:, t, level])
            )
            stretch[t, level] = np.inf if may_give_up and ours >= 0.97 * targets else factor
    return stretch
