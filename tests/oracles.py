"""Expected values, computed the slow and obvious way, with none of the product's code."""

import itertools
from fractions import Fraction

import numpy as np


def rank(n, alpha):
    """The least k with k / (n + 1) >= 1 - alpha."""
    coverage = 1 - Fraction(str(alpha))
    return next(k for k in itertools.count(int(n * coverage)) if Fraction(k, n + 1) >= coverage)


def threshold(scores, alpha):
    return np.sort(scores)[rank(len(scores), alpha) - 1]


def edges(rows, score="cqr", floor=-np.inf, ceiling=np.inf):
    lo, hi = np.clip(np.sort(rows[["lo", "hi"]].to_numpy(), axis=1), floor, ceiling).T
    if score == "absolute":
        lo = hi = rows["mid"].clip(floor, ceiling).to_numpy()
    return lo, hi, np.maximum(hi - lo, 1e-12) if score == "cqr_scaled" else np.ones(len(rows))


def cqr_scores(rows):
    lo, hi, _ = edges(rows)
    return np.maximum(lo - rows["y"], rows["y"] - hi).to_numpy()


def interval(calibration, new, alpha, score="cqr", tails="symmetric", floor=-np.inf, ceiling=np.inf):
    lo, hi, unit = edges(calibration, score, floor, ceiling)
    below, above = (lo - calibration["y"]) / unit, (calibration["y"] - hi) / unit
    if tails == "symmetric":
        down = up = threshold(np.maximum(below, above), alpha)
    else:
        each = Fraction(str(alpha)) / (2 if tails == "asymmetric" else 1)
        down = np.inf if tails == "upper" else threshold(below, each)
        up = np.inf if tails == "lower" else threshold(above, each)
    lo, hi, unit = edges(new, score, floor, ceiling)
    pairs = [(a, b) if a <= b else ((a + b) / 2,) * 2 for a, b in zip(lo - down * unit, hi + up * unit)]
    return np.clip(pairs, floor, ceiling)


def weighted_quantile(scores, weights, alpha, unit=1):
    """`weights` are whole numbers of 1/`unit`, so the comparison is exact."""
    order = np.argsort(scores)
    needed = (1 - Fraction(str(alpha))) * (int(weights.sum()) + unit)
    reached = np.cumsum(weights[order]) * needed.denominator >= needed.numerator
    return scores[order][reached][0]


def winkler(y, lower, upper, alpha):
    return np.array([b - a + 2 / alpha * (max(a - v, 0) + max(v - b, 0)) for v, a, b in zip(y, lower, upper)])
