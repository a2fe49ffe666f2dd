"""Extending one curve past its end by a straight line, which is chosen and judged by holding out the outer part."""

import numpy as np

OFFSET, SLOPE, UNSURE, RATES = 0, 1, 2, slice(3, 5)
"""The parts of a line: its start, its slope, the start's standard error, and how fast that grows down and up."""
_BINS, _ROWS_PER_BIN = 32, 8
_LINES = [(1.0, 1.0), (1.0, 0.1), (0.5, 0.1), (0.25, 0.1), (0.12, 0.1), (0.0, 0.1)]
"""The share of the curve, counted from its end, that gives a line its slope; and the share that gives its level."""


def line_beyond(place: np.ndarray, own: np.ndarray, noise: np.ndarray, weight: np.ndarray, is_time: bool) -> np.ndarray:
    """Return the line of one feature beyond a place of 0, and its errors.

    `own` is how far each row's centre is from what it would be with that feature at 0, and `noise` is its residual.
    """
    if len(place) < 2 * _ROWS_PER_BIN:
        return np.zeros(5)
    line = extend(place, own + noise, weight)
    if not line.any() and not own.std() > noise.std() / 2:
        return line
    apart, rate = _unevenness(place, own / weight)
    if not is_time:
        # Where the feature does different things to different rows, its mean slope says little of the next one.
        kept = line[SLOPE] ** 2 / (line[SLOPE] ** 2 + rate**2 or 1)
        onward = RATES.start + int(line[SLOPE] > 0)
        line[onward] = np.hypot(line[onward], line[SLOPE] * (1 - kept))
        line[SLOPE] *= kept
        # A thin tail is far from the last bin, so the line must also pass through the very last rows.
        off = (own + noise - line[SLOPE] * place)[np.argsort(place, kind="stable")]
        for count in (16, 3):
            leeway = 1.5 * noise.std() / np.sqrt(count)
            line[OFFSET] = np.clip(line[OFFSET], off[-count:].mean() - leeway, off[-count:].mean() + leeway)
    # Tomorrow's rows are like today's in all else. Those beyond another feature's range are not.
    line[UNSURE:] = np.hypot(line[UNSURE:], [0.0 if is_time else apart, rate, rate])
    return line


def extend(place: np.ndarray, effect: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Extend ``effect ≈ weight · curve(place)`` beyond a place of 0. A curve that is flat but for chance gives 0s."""
    place, level, variance = binned(place, effect, weight, _BINS)
    count = len(place)
    if count < 2 or _is_flat(level, variance):
        return np.zeros(5)
    if count < 4:  # Nothing can be held out, so all of the slope is in doubt.
        slope = (level[-1] - level[-2]) / (place[-1] - place[-2])
        return np.array([0.0, slope, 0.0, abs(slope), abs(slope)])

    ends = np.arange(max(count // 2, 2), count + 1)
    starts, slopes = np.array([_line(place, ends, *shares) for shares in _LINES]).swapaxes(0, 1)
    ahead = np.arange(count) - ends[:, None]
    end, held = np.nonzero((ahead >= 0) & (ahead < max(count // 4, 1)))
    guesses = starts[:, end] + slopes[:, end] * place[held, None]
    errors = level[held] - guesses @ level
    best = np.argmin(np.sqrt(np.abs(errors)) @ (end + 1.0))  # Later trials count for more, and one step for less.

    chance = variance[held] + guesses[best] ** 2 @ variance
    distance = place[held] - place[ends[end] - 1]
    one_sided = np.array(
        [own @ own / max(np.mean(own < 0), 0.5) for own in np.minimum([errors[best], -errors[best]], 0)]
    )
    rates = np.maximum(one_sided - 1.5 * chance.sum(), 0) / (distance @ distance)
    # A curve that wanders all the time may go either way. One step, or a steady bias, leaves this at 0.
    wander = errors[best] / distance
    wander = (1.48 * np.median(np.abs(wander - np.median(wander)))) ** 2 - 1.5 * np.median(chance / distance**2)
    rates = np.maximum(rates, min(wander, rates.max()) / 2)

    # A slope that is small beside the errors has not been shown to last.
    squared = (slopes[best, -1] @ level) ** 2
    trust = squared / (squared + rates.max() / 10 or 1)
    start, slope = (trust * own[best, -1] + (1 - trust) * own[-1, -1] for own in (starts, slopes))
    last = np.eye(count)[-1] - start - slope * place[-1]
    if (last @ level) ** 2 > 9 * last**2 @ variance:  # The curve has lately left the line, so it starts from there.
        start = start + last
    # It may also go on as any of the other lines does.
    others = slopes[:-1, -1] - slope
    apart = np.maximum((others @ level) ** 2 - 2 * others**2 @ variance, 0) / 2
    rates = np.maximum(rates, [np.max(apart * (others @ level * sign < 0)) for sign in (1, -1)])
    return np.r_[start @ level, slope @ level, np.sqrt(start**2 @ variance), np.sqrt(rates + slope**2 @ variance)]


def _unevenness(place: np.ndarray, effect: np.ndarray) -> tuple[float, float]:
    """Return how far, and how fast, single rows part from the common curve over the outer half of the rows.

    Both are measured going inward from the end, and rows will part from it outward too.
    """
    outer = place >= np.median(place)
    place, effect = place[outer], effect[outer]
    if not place @ place:
        return 0.0, 0.0
    at, level, _ = binned(place, effect, np.ones(len(place)), _BINS // 2)
    squares = (effect - np.interp(place, at, level)) ** 2
    return float(np.sqrt(squares[place >= np.quantile(place, 0.75)].mean())), float(
        np.sqrt(squares.sum() / (place @ place))
    )


def binned(place: np.ndarray, effect: np.ndarray, weight: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    """Cut rows into runs of about equal size. Return each run's mean place, its level, and that level's variance."""
    count = int(np.clip(len(place) // _ROWS_PER_BIN, 1, most))
    distinct, which = np.unique(place, return_inverse=True)
    if len(distinct) > count:
        which = np.unique(np.searchsorted(np.sort(place), place) * count // len(place), return_inverse=True)[1]
    size, total = np.bincount(which), np.bincount(which, weight)
    level = np.bincount(which, effect) / total
    squares = np.bincount(which, (effect - weight * level[which]) ** 2)
    pooled = squares.sum() / max(len(place) - len(size), 1)
    return np.bincount(which, place) / size, level, (squares + 3 * pooled) / (size + 2) * size / total**2


def _is_flat(level: np.ndarray, variance: np.ndarray) -> bool:
    precision = 1 / np.maximum(variance, 1e-200)
    off = level - np.average(level, weights=precision)
    return bool(not np.ptp(level) or precision @ off**2 < len(level) - 1 + 3.5 * np.sqrt(2 * len(level)))


def _line(place: np.ndarray, ends: np.ndarray, for_slope: float, for_level: float) -> tuple[np.ndarray, np.ndarray]:
    """``[end, bin]`` weights that give a line's level at place 0 and its slope, from the bins before each end."""

    def mean_of_last(share: float, fewest: int) -> np.ndarray:
        back = ends[:, None] - np.arange(len(place))
        inside = (back > 0) & (back <= np.maximum(np.ceil(share * ends), fewest)[:, None])
        return inside / inside.sum(axis=1, keepdims=True)

    window, anchor = mean_of_last(for_slope, 2), mean_of_last(for_level, 1)
    off = (place - (window @ place)[:, None]) * (window > 0)
    slope = off / np.sum(off**2, axis=1, keepdims=True) * (for_slope > 0)
    return anchor - slope * (anchor @ place)[:, None], slope
