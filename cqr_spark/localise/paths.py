"""The compiled loops of localisation: fading clusters, the weighted quantile, and the test of significance."""

import math
from fractions import Fraction

import numpy as np

from cqr_spark.localise.counts import STRIDE
from cqr_spark.runtime.jit import kernel

_HALF_LEVEL = 0.005
"""Each tail of the two-sided test at 0.01."""


def coverage_ratio(alpha: Fraction) -> tuple[float, float]:
    """``1 - alpha`` as two whole numbers, small enough that products with counts stay exact in doubles."""
    coverage = (1 - alpha).limit_denominator(1_000_000)
    return float(coverage.numerator), float(coverage.denominator)


@kernel()
def fade_order(distances: np.ndarray) -> np.ndarray:
    """``[row, place]``: clusters from farthest to nearest. Counting those nearer is faster here than sorting."""
    count, rows = distances.shape
    order = np.empty((rows, count), np.uint8)
    nearer = np.empty(256, np.int64)
    for start in range(0, rows, 256):
        for c in range(count):
            own = distances[c, start : start + 256]
            nearer[:] = 0
            for other in range(count):
                theirs = distances[other, start : start + 256]
                if other < c:
                    for r in range(len(own)):
                        nearer[r] += theirs[r] <= own[r]
                else:
                    for r in range(len(own)):
                        nearer[r] += theirs[r] < own[r]
            for r in range(len(own)):
                order[start + r, count - 1 - nearer[r]] = c
    return order


@kernel()
def neighbourhoods(
    order: np.ndarray, pool: np.ndarray, tallies: np.ndarray, fewest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many clusters fade for each row, and the sums of ``tallies[pool, cluster]`` over those that stay.

    The first tally is the number of calibration rows.
    """
    rows, count = order.shape
    faded, sums = np.empty(rows, np.int64), np.zeros((rows, tallies.shape[2]))
    for r in range(rows):
        place = count
        while place > 0 and (place == count or sums[r, 0] < fewest[pool[r]]):
            place -= 1
            for t in range(tallies.shape[2]):
                sums[r, t] += tallies[pool[r], order[r, place], t]
        faded[r] = place
    return faded, sums


@kernel(fastmath={"reassoc"}, inline="always")
def _weighted(weights: np.ndarray, which: int, table: np.ndarray, row: int) -> float:
    total = 0.0
    for c in range(weights.shape[1]):
        total += weights[np.uint64(which), c] * table[np.uint64(row), c]
    return total


@kernel(fastmath={"reassoc"})
def weighted_quantiles(
    counts: tuple, sizes: np.ndarray, pool: np.ndarray, weights: np.ndarray, unit: float, ratio: tuple[float, float]
) -> np.ndarray:
    """For each pool and row of weights, the smallest score s with ``Σ w·count(≤ s) ≥ (1 - α)(Σ w·n + unit)``.

    It is infinite where there is none. With whole-number weights, in `unit`s, every sum is exact. Where rows
    have weights of their own, those take the place of the counts, and the new row gets their mean.
    """
    starts, score, cluster, count, running, masses = counts
    low, left = np.empty(len(pool), np.int64), np.empty(len(pool), np.int64)
    needed, out = np.empty(len(pool)), np.full(len(pool), np.inf)
    for j in range(len(pool)):
        start = starts[pool[j]]
        low[j], left[j] = start // STRIDE, (starts[pool[j] + 1] - 1) // STRIDE - start // STRIDE + 1
        before = _weighted(weights, j, running, low[j])
        for i in range(low[j] * STRIDE, start):
            before += weights[j, cluster[i]] * count[i]
        mass, rows = _weighted(weights, j, masses, pool[j]), _weighted(weights, j, sizes, pool[j])
        needed[j] = ratio[0] * (mass + (unit if mass == rows else unit * mass / rows)) + ratio[1] * before
    # The binary searches advance together, so that the processor can overlap their waits for memory.
    for _ in range(int(np.log2(max(int(left.max()), 1))) + 1 if len(pool) else 0):
        for j in range(len(pool)):
            half = left[j] >> 1
            low[j] += half * (_weighted(weights, j, running, low[j] + half) * ratio[1] < needed[j])
            left[j] -= half
    for j in range(len(pool)):
        total = _weighted(weights, j, running, low[j])
        for i in range(np.uint64(low[j] * STRIDE), np.uint64(starts[pool[j] + 1])):
            total += weights[j, cluster[i]] * count[i]
            if total * ratio[1] >= needed[j]:
                out[j] = score[i]
                break
    return out


@kernel()
def path_thresholds(
    counts: tuple,
    sizes: np.ndarray,
    base: np.ndarray,
    ratio: tuple[float, float],
    order: np.ndarray,
    faded: np.ndarray,
    pool: np.ndarray,
    steps: int,
    q: np.ndarray,
) -> None:
    """Fill ``q[row, 1:]`` from the row's own threshold in ``q[row, 0]``, repeating the last once the path has ended.

    With two columns, only the end of the path is computed.
    """
    length = q.shape[1] - 1
    batch = max(64 // length, 1)
    now, weights = np.empty(len(base)), np.empty((batch * length, len(base)))
    pools, places = np.empty(batch * length, np.int64), np.empty((batch * length, 2), np.int64)
    q[:, 1:] = np.inf
    for first in range(0, len(order), batch):
        wanted = 0
        for r in range(first, min(first + batch, len(order))):
            for c in range(len(base)):
                now[c] = base[c] * steps
            changed, step = False, 0
            for place in range(faded[r]):
                c = order[r, place]
                changed |= sizes[pool[r], c] > 0
                for left in range(steps - 1, -1, -1):
                    now[c], step = base[c] * left, step + 1
                    if changed and (length > 1 or step == faded[r] * steps):
                        for other in range(len(base)):
                            weights[wanted, other] = now[other]
                        pools[wanted], places[wanted, 0], places[wanted, 1] = pool[r], r, min(step, length)
                        wanted += 1
        found = weighted_quantiles(counts, sizes, pools[:wanted], weights, float(steps), ratio)
        for j in range(wanted):
            q[places[j, 0], places[j, 1]] = found[j]
    for r in range(len(q)):
        for step in range(1, length + 1):
            q[r, step] = q[r, step - 1] if q[r, step] == np.inf else q[r, step]


@kernel()
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@kernel()
def unusual(hits: np.ndarray, drawn: np.ndarray, all_hits: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """Whether twice the smaller hypergeometric tail of `hits` among `drawn` is below 0.01."""
    out = np.zeros(len(hits), np.bool_)
    for r in range(len(hits)):
        x, m, marked, n = hits[r], drawn[r], min(all_hits[r], everyone[r]), everyone[r]
        if m >= n or x > m:
            continue
        if x < m * marked / n:  # The lower tail of the hits is the upper tail of the rest.
            x, marked = m - x, n - marked
        variance = m * marked / n * (1 - marked / n) * (n - m) / (n - 1)
        if variance > 25 and x - m * marked / n < 2 * math.sqrt(variance):
            continue
        tail = term = math.exp(_log_choose(marked, x) + _log_choose(n - marked, m - x) - _log_choose(n, m))
        while tail < _HALF_LEVEL:
            shrink = (marked - x) * (m - x) / ((x + 1) * (n - marked - m + x + 1))
            # Later terms shrink faster still, so a geometric series bounds what is left.
            if shrink < 1 and tail + term * shrink / (1 - shrink) < _HALF_LEVEL:
                out[r] = True
                break
            term *= shrink
            tail, x = tail + term, x + 1
    return out
