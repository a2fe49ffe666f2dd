"""Taking a stretch of one series apart into season, level and trend. NaN is a gap, and is passed over."""

import numpy as np

from cqr_spark.runtime.jit import kernel

_MEMORIES = np.array([0.9, 1.0, 0.8, 0.5, 0.9])
"""How much of a season's weight is left a season later. The first only finds outliers, and the last is also blurred."""
_SHIFTS_WITHIN, _SIDE = 120, 12
SMOOTHERS = np.array(
    [
        *([level, 0.0, 0.0] for level in (0.01, 0.05, 0.15, 0.3, 0.5, 0.75, 1.0)),
        *([0.08, 0.002, 1.0], [0.2, 0.02, 0.98], [0.5, 0.02, 0.99], [1.0, 0.04, 0.99]),
        *([0.5, 0.12, 0.92], [0.9, 0.25, 0.9], [1.0, 0.7, 0.8]),
    ]
)
"""Exponential smoothers: the gain of the level, the gain of the trend, and the damping of the trend."""


@kernel()
def moving_mean(y: np.ndarray, length: int) -> np.ndarray:
    """The mean of `length` steps around each step. Near an end, that of the first or the last `length`."""
    n = len(y)
    totals, counts, out = np.zeros(n + 1), np.zeros(n + 1), np.empty(n)
    for t in range(n):
        seen = not np.isnan(y[t])
        totals[t + 1], counts[t + 1] = totals[t] + (y[t] if seen else 0.0), counts[t] + seen
    length = min(length, n)
    for t in range(n):
        one, other = min(max(t - length // 2, 0), n - length), min(max(t - (length - 1) // 2, 0), n - length)
        total = totals[one + length] - totals[one] + totals[other + length] - totals[other]
        out[t] = total / (counts[one + length] - counts[one] + counts[other + length] - counts[other])
    return out


@kernel()
def _swings(y: np.ndarray, season: int, multiplies: bool) -> np.ndarray:
    """How far each value is from the mean of the season around it: as a share of that mean, or in its own units."""
    n, half, trend = len(y), season // 2, moving_mean(y, season)
    span = min(season, n - 1 - 2 * half)
    first = (trend[half + span] - trend[half]) / season
    last = (trend[n - 1 - half] - trend[n - 1 - half - span]) / season
    for t in range(n):
        carried = first * (t - half) if t < half else last * (t + half + 1 - n) if t + half >= n else 0.0
        usual = trend[t] + (0.0 if np.isnan(carried) else carried)
        if multiplies:
            trend[t] = y[t] / max(usual, trend[t] / 2) - 1 if trend[t] > 0 else np.nan
        else:
            trend[t] = y[t] - usual
    return trend


@kernel()
def _from_other_seasons(swing: np.ndarray, trust: np.ndarray, season: int, memory: float, out: np.ndarray) -> None:
    """Fill ``out[(from earlier seasons, from all other seasons), step]``, which runs a season past the last step."""
    n = len(swing)
    sums, weights = np.zeros(n + season), np.zeros(n + season)
    for t in range(n):
        sums[t + season] = memory * sums[t] + (trust[t] * swing[t] if trust[t] else 0.0)
        weights[t + season] = memory * weights[t] + trust[t]
    later, later_weights = np.zeros(n + season), np.zeros(n + season)
    for t in range(n - 1, season - 1, -1):
        later[t - season] = memory * later[t] + (trust[t] * swing[t] if trust[t] else 0.0)
        later_weights[t - season] = memory * later_weights[t] + trust[t]
    for t in range(n + season):
        out[0, t] = sums[t] / (weights[t] + 1e-9)
        out[1, t] = (sums[t] + later[t]) / (weights[t] + later_weights[t] + 1e-9)


@kernel()
def seasonal_pattern(y: np.ndarray, season: int, multiplies: bool) -> tuple[np.ndarray, float, float]:
    """Return the season's effect at each step and for one season more; how far it is believed; and what it explains.

    No step's own value counts towards its effect, so that errors measured later are like those of a forecast.
    """
    n = len(y)
    effect = np.zeros(n + season)
    if season < 2 or n < season + 3:
        return effect, 0.0, 0.0
    swing, trust = _swings(y, season, multiplies), np.zeros(n)
    for t in range(n):
        trust[t] = not np.isnan(swing[t])
    found, errors = np.empty((len(_MEMORIES), 2, n + season)), np.zeros(len(_MEMORIES))
    fading, pairs = 1 - 1 / (4.0 * max(season, 10)), 0.0
    for k in range(len(_MEMORIES)):
        blurs = k == len(_MEMORIES) - 1 and season >= 12
        values = moving_mean(swing, max(2, season // 24)) if blurs else swing
        _from_other_seasons(values, trust, season, _MEMORIES[k], found[k])
        pairs = 0.0
        for t in range(season, n):
            if trust[t]:
                errors[k], pairs = fading * errors[k] + abs(swing[t] - found[k, 0, t]), fading * pairs + 1
        for t in range(n if k == 0 and errors[0] > 0 and n >= 3 * season else 0):
            if trust[t]:
                trust[t] = 1 / (1 + ((swing[t] - found[0, 1, t]) * pairs / (4 * errors[0])) ** 2)

    least, total = np.inf, 0.0
    for k in range(1, len(errors)):
        least = min(least, errors[k])
    for k in range(1, len(errors)):
        weight = (least / errors[k]) ** min(pairs / 2, 40.0) if errors[k] > 0 else 1.0
        total += weight
        for t in range(n + season):
            effect[t] += weight * found[k, 1, t]
    agreement, size, whole = 0.0, 0.0, 0.0
    for t in range(n):
        if trust[t]:
            own = effect[t] / total
            agreement, size = fading * agreement + trust[t] * own * swing[t], fading * size + trust[t] * own * own
            whole = fading * whole + trust[t] * swing[t] ** 2
    if not (size > 0 and agreement > 0):
        total = np.inf
    explained = min(agreement**2 / (size * whole), 1.0) if total < np.inf else 0.0
    # A pattern that explains no more than chance would is faded out.
    belief = min(agreement / size, 1.0) * explained / (explained + (1 - explained) / (pairs + 1)) if explained else 0.0
    for t in range(n + season):
        effect[t] *= belief / total
    return effect, belief, explained


@kernel()
def without(y: np.ndarray, effect: np.ndarray, multiplies: bool) -> np.ndarray:
    """Take a seasonal effect out. A step at which the season leaves almost nothing says nothing of the level."""
    out = np.empty(len(y))
    for t in range(len(y)):
        out[t] = y[t] - effect[t] if not multiplies else y[t] / (1 + effect[t]) if effect[t] > -0.85 else np.nan
    return out


@kernel()
def launch(y: np.ndarray, quiet: int) -> int:
    """Return the step at which a series began in earnest, after `quiet` steps or more of next to nothing; or 0."""
    total, count = 0.0, 0
    for t in range(len(y) - 1, -1, -1):
        if count == 3:
            break
        if not np.isnan(y[t]):
            total, count = total + abs(y[t]), count + 1
    start, sold = 0, 0
    while start < len(y) and not abs(y[start]) > 0.01 * total:
        start += 1
    for t in range(start, len(y)):
        sold += y[t] != 0
    slight = 0
    for t in range(start):
        slight += y[t] != 0
    return start if start >= quiet and slight < start / 2 and sold >= max(0.8 * (len(y) - start), 3) else 0


@kernel()
def _flat(z: np.ndarray, start: int, end: int) -> tuple[float, float, int]:
    """The mean of some steps, how far they lie from it in all, and how many have a value."""
    total, off, count = 0.0, 0.0, 0
    for t in range(start, end):
        if not np.isnan(z[t]):
            total, count = total + z[t], count + 1
    for t in range(start, end):
        if not np.isnan(z[t]):
            off += abs(z[t] - total / count)
    return total / count, off, count


@kernel()
def _is_rare(z: np.ndarray, at: int, size: float) -> bool:
    """Whether the level seldom wandered half as far within `_SIDE` steps, in the steps before this one."""
    far, count = 0, 0
    for t in range(max(at - _SHIFTS_WITHIN, _SIDE), at):
        if not np.isnan(z[t] - z[t - _SIDE]):
            far, count = far + (abs(z[t] - z[t - _SIDE]) > size / 2), count + 1
    return far <= 0.2 * count + 2


@kernel()
def clearest_shift(z: np.ndarray) -> tuple[int, float, float]:
    """Find a recent step at which the level jumped and stayed. Return it, and the levels before and after; or 0."""
    n, changes, count = len(z), 0.0, 0
    for t in range(max(n - _SHIFTS_WITHIN, 1), n):
        if not np.isnan(z[t] - z[t - 1]):
            changes, count = changes + abs(z[t] - z[t - 1]), count + 1
    best, found = 1.0, (0, 0.0, 0.0)
    for t in range(max(n - _SHIFTS_WITHIN, 5), n - 2):
        jump = abs(z[t] - z[t - 1])
        noise = 0.6 * (changes - jump) / (count - 1)
        if jump > 2.5 * noise:
            before, off_before, earlier = _flat(z, max(t - _SIDE, 0), t)
            after, off_after, later = _flat(z, t, min(t + _SIDE, n))
            spread = max((off_before + off_after) / (earlier + later - 2), noise, 1e-9 * jump)
            clarity = abs(after - before) / spread / (3.5 + 12 / min(earlier, later))
            is_sudden = later >= 3 and earlier >= 4 and jump > 0.6 * abs(after - before)
            if clarity > best and is_sudden and _is_rare(z, t, abs(after - before)):
                best, found = clarity, (t, before, after)
    return found


@kernel()
def rebased(y: np.ndarray, effect: np.ndarray, multiplies: bool, shift: tuple[int, float, float]) -> np.ndarray:
    """Move the values before a shift to the level after it, lest the jump pass for noise, trend or season."""
    out, (at, before, after) = y.copy(), shift
    least, most = np.inf, 0.0
    for t in range(at if multiplies else 0):
        if effect[t] > -0.85 and not np.isnan(y[t]):
            least, most = min(least, y[t] / (1 + effect[t])), max(most, y[t] / (1 + effect[t]))
    for t in range(at):
        if not multiplies:
            out[t] += after - before
        elif before < 0.1 * after and most < 0.5 * after:  # A launch, of whose noise the earlier values say nothing.
            out[t] = np.nan
        elif after < 0.25 * before or (least < 0.4 * before and before > 0.1 * after) or before - after > 0.8 * least:
            # Earlier values are so much smaller than the shift that adding it would drown them.
            out[t] *= after / before
        else:
            out[t] = np.maximum(y[t] + (after - before) * (1 + effect[t]), 0)
    return out


@kernel()
def smooth(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run all the `SMOOTHERS`. Return their levels and trends as ``[step, smoother]``, and the weight of each.

    A smoother weighs more the smaller its recent errors were.
    """
    count = len(SMOOTHERS)
    levels, trends = np.zeros((len(y), count)), np.zeros((len(y), count))
    errors, seen, recent = np.zeros(count), 0, 0.0
    for t in range(len(y)):
        known = not np.isnan(y[t])
        seen += known
        # At first, the gains are those of a mean, or of a straight line, through all the values so far.
        of_mean, of_line, of_slope = 1 / max(seen, 1), (4 * seen - 2) / (seen**2 + seen + 1e-9), 2 / (seen**2 + 4.0)
        for k in range(count):
            gain, trend_gain, damping = SMOOTHERS[k, 0], SMOOTHERS[k, 1], SMOOTHERS[k, 2]
            trend = damping * trends[t - 1, k] if t else 0.0
            level = levels[t - 1, k] + trend if t else 0.0
            if known:
                miss = y[t] - level
                level += max(gain, of_line if damping else of_mean) * miss
                if seen > 1:
                    trend += max(trend_gain, of_slope, gain / seen) * miss if damping else 0.0
                    errors[k] = 0.975 * errors[k] + abs(miss)
            levels[t, k], trends[t, k] = level, trend
        recent = 0.975 * recent + 1 if known else recent
    least, total = np.inf, 0.0
    for k in range(count):
        least = min(least, errors[k])
    for k in range(count):
        errors[k] = (least / errors[k]) ** (0.7 * recent) if errors[k] > 0 else 1.0
        total += errors[k]
    for k in range(count):
        errors[k] /= total
    return levels, trends, errors
