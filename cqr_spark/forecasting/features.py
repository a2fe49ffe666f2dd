"""What the model is told about one forecast of one series. The kernels are given no value after the origin.

The model predicts ``(y - anchor) / scale``, so that one model serves series of every size. The anchor is the forecast
of a blend of exponential smoothers, and the scale is how far off that blend has been at the same horizon.

"Adjusted" values have the season taken out, and any clear shifts of level. A saved network depends on every
definition here, and so does the prior.
"""

import numpy as np

from cqr_spark.forecasting import smoothing
from cqr_spark.forecasting.smoothing import SMOOTHERS
from cqr_spark.runtime.jit import kernel

_CONTESTANTS = ["smoothed", "last", "lag_1", "lag_with_drift", "long_lag_shifted", "lag_with_long_change"]
"""The forecasts that the anchor blends. `_simple` says what the last four are."""
_RIVALS = [*_CONTESTANTS, "lag_2", "lag_3", "lag_mean", "lag_shifted", "long_lag", "long_echo", "next_long_echo"]
_LEVELS = ["last_1", "last_2", "last_3", "last_4", "level", "quick_level", "slow_level", "long_level"]
_LEVELS += ["median_3", "median_7", "median_20", "season_level", "level_before", "least", "most", "level_left"]
_SLOPES = ["trend", "quick_trend", "steady_trend", "slope_short", "slope_middle", "slope_long"]
_ERRORS = ["error_3", "error_8", "error_24", "error_all", "typical_error", "worst_error", "typical_change"]
_ERRORS += ["lag_error", "recent_lag_error", "step_size"]
_CONTEST_ERRORS = [f"{name}_error" for name in _CONTESTANTS]
_PLAIN = ["length", "observed", "season", "long_season", "belief", "explained", "long_belief", "long_explained"]
_PLAIN += ["zero_share", "recent_zero_share", "zero_run", "repeat_share", "never_negative", "whole_numbers", "gain"]
_PLAIN += ["trend_weight", "error_memory", "error_lean", "recent_bias", "since_worst", "persistence", "noise_power"]
_PLAIN += ["shifts", "shift_recency"]

_ORIGIN = np.dtype([(name, float) for name in ["last_change", "change_before", *_LEVELS, *_SLOPES, *_ERRORS, *_PLAIN]])
"""What is known of a series at an origin, in its own units. Levels, slopes and errors are of the adjusted values."""
_AHEAD = [*_CONTEST_ERRORS, "adjusted", "factor", "offset", "drift_error", "phase_noise", "lag_spread"]
_STEP = np.dtype([(name, float) for name in [*_AHEAD, *_RIVALS]])
"""What is known of one step ahead. An adjusted value becomes a forecast as ``factor * value + offset``."""
FEATURES = [*_RIVALS, "zero", *_LEVELS, "last_change", "change_before", "seasonal_effect", "drift_error", *_SLOPES]
FEATURES += [
    *_ERRORS,
    *_CONTEST_ERRORS,
    "lag_spread",
    "size",
    "height",
    "factor",
    "phase_noise",
    *_PLAIN,
    "steps_ahead",
    "steps_summed",
]
_SMOOTHED, _RUNGS, _MOST_SHIFTS = 400, 11, 3


def memory(season: int, long_season: int) -> int:
    """Return how many steps before an origin the features read."""
    return max(240, min(12 * season, 4 * season + 400), 4 * long_season + 30)


@kernel()
def _mean(y: np.ndarray, length: int, lag: int, absolute: bool) -> float:
    """The mean of the last `length` values, or of their changes over `lag`."""
    total, count = 0.0, 0
    for t in range(max(len(y) - length, lag), len(y)):
        value = y[t] - y[t - lag] if lag else y[t]
        if not np.isnan(value):
            total, count = total + (abs(value) if absolute else value), count + 1
    return total / count if count else np.nan


@kernel()
def _median(y: np.ndarray, length: int, lag: int, absolute: bool) -> float:
    """As `_mean`. It sorts by insertion, which for so few values is as quick as NumPy's and compiles far sooner."""
    kept, count = np.empty(length), 0
    for t in range(max(len(y) - length, lag), len(y)):
        value = y[t] - y[t - lag] if lag else y[t]
        if not np.isnan(value):
            value, place, count = abs(value) if absolute else value, count, count + 1
            while place and kept[place - 1] > value:
                kept[place], place = kept[place - 1], place - 1
            kept[place] = value
    return (kept[(count - 1) // 2] + kept[count // 2]) / 2 if count else np.nan


@kernel()
def _back(y: np.ndarray, steps: int) -> float:
    return y[len(y) - 1 - steps] if 0 <= steps < len(y) else np.nan


@kernel()
def _describe_values(y: np.ndarray, season: int, o: np.void) -> None:
    """Fill in what needs no model."""
    cycle, seen, zeros, recent_zeros, recent, run, repeats = max(season, 6), 0, 0, 0, 0, 0, 0
    o["never_negative"], o["whole_numbers"] = 1.0, 1.0
    for t in range(len(y)):
        if not np.isnan(y[t]):
            seen, zeros, run = seen + 1, zeros + (y[t] == 0), run + 1 if y[t] == 0 else 0
            repeats += t > 0 and y[t] == y[t - 1]
            if t >= len(y) - 2 * cycle:
                recent, recent_zeros = recent + 1, recent_zeros + (y[t] == 0)
            o["never_negative"] *= y[t] >= 0
            o["whole_numbers"] *= y[t] == np.floor(y[t])
    o["length"], o["observed"] = np.log(seen) - 4, recent / min(2 * cycle, len(y)) - 1
    o["zero_share"], o["recent_zero_share"], o["zero_run"] = zeros / seen, recent_zeros / recent, np.log1p(run)
    o["repeat_share"] = repeats / seen
    o["last_change"], o["change_before"] = _back(y, 0) - _back(y, 1), _back(y, 1) - _back(y, 2)
    o["lag_error"], o["recent_lag_error"] = _mean(y, 8 * cycle, season, True), _mean(y, cycle, season, True)
    o["step_size"] = _mean(y, 3 * cycle, 1, True)


@kernel()
def _describe_level(z: np.ndarray, season: int, o: np.void) -> None:
    """Fill in where the adjusted values have been, and where they have been going."""
    cycle = max(season, 4)
    o["last_1"], o["last_2"], o["last_3"], o["last_4"] = _back(z, 0), _back(z, 1), _back(z, 2), _back(z, 3)
    o["median_3"], o["median_7"] = _median(z, 3, 0, False), _median(z, 7, 0, False)
    o["median_20"], o["typical_change"] = _median(z, 20, 0, False), _median(z, 24, 1, True)
    o["season_level"], o["level_before"] = (
        _mean(z, cycle, 0, False),
        _mean(z[: max(len(z) - cycle, 0)], cycle, 0, False),
    )
    o["slope_short"], o["slope_middle"] = _mean(z, 3, 2, False) / 2, _mean(z, 2 * cycle, cycle, False) / cycle
    o["slope_long"], o["long_level"] = _mean(z, len(z), 1, False), _mean(z, len(z), 0, False)
    least, most, together, spread = np.inf, -np.inf, 0.0, 0.0
    for t in range(len(z)):
        if not np.isnan(z[t]):
            if t >= len(z) - 6 * cycle:
                least, most = min(least, z[t]), max(most, z[t])
            spread += (z[t] - o["long_level"]) ** 2
            if t and not np.isnan(z[t - 1]):
                together += (z[t] - o["long_level"]) * (z[t - 1] - o["long_level"])
    o["least"], o["most"], o["persistence"] = least, most, together / spread


@kernel()
def _describe_errors(miss: np.ndarray, o: np.void) -> None:
    """Fill in how the blend has missed, one step ahead."""
    o["error_3"], o["error_8"] = _mean(miss, 3, 0, True), _mean(miss, 8, 0, True)
    o["error_24"], o["error_all"] = _mean(miss, 24, 0, True), _mean(miss, len(miss), 0, True)
    o["typical_error"], o["recent_bias"] = _median(miss, 30, 0, True), _mean(miss, 5, 0, False) / o["error_24"]
    worst, together, squares, lean = 0.0, 0.0, 0.0, 0.0
    for t in range(max(len(miss) - 100, 1), len(miss)):
        if not np.isnan(miss[t]):
            if abs(miss[t]) > worst:
                worst, o["since_worst"] = abs(miss[t]), np.log(len(miss) - t) - 2
            squares, lean = squares + miss[t] ** 2, lean + miss[t] * abs(miss[t])
            together += 0.0 if np.isnan(miss[t - 1]) else miss[t] * miss[t - 1]
    o["worst_error"], o["error_memory"], o["error_lean"] = worst, together / squares, lean / squares


@kernel()
def _blend(z: np.ndarray, o: np.void, ahead: np.ndarray) -> np.ndarray:
    """Fill in the smoothers' forecast of the adjusted values, and its error at each horizon. Return its past misses."""
    levels, trends, weights = smoothing.smooth(z)
    n = len(z)
    level, trend, miss, damping = np.zeros(n), np.zeros(n), np.empty(n), 0.0
    for k in range(len(weights)):
        o["gain"] += weights[k] * SMOOTHERS[k, 0]
        o["trend_weight"] += weights[k] * (SMOOTHERS[k, 2] > 0)
        damping += weights[k] * SMOOTHERS[k, 2]
        for t in range(n):
            level[t] += weights[k] * levels[t, k]
            trend[t] += weights[k] * trends[t, k]
    damping = min(damping / o["trend_weight"], 0.99) if o["trend_weight"] > 1e-12 else 0.9
    o["level"], o["quick_level"], o["slow_level"] = level[-1], levels[-1, 4], levels[-1, 2]
    o["trend"], o["quick_trend"], o["steady_trend"] = trend[-1], trends[-1, 11], trends[-1, 9]

    # Errors are measured 1, 2, 4, 8... steps ahead. Where the history is too short for that, they go on growing.
    first = 0
    while first < n - 1 and np.isnan(z[first]):
        first += 1
    errors, biases = np.zeros(_RUNGS + 1), np.zeros(_RUNGS + 1)
    for t in range(n):
        miss[t] = z[t] - level[t - 1] - damping * trend[t - 1] if t > first else np.nan
    for rung in range(min(int(np.log2(len(ahead))) + 2, _RUNGS + 1)):
        steps, total, signed, count = 1 << rung, 0.0, 0.0, 0.0
        carried, fading = damping * (1 - damping**steps) / (1 - damping), 1 - 1 / (30 + 3 * steps)
        for t in range(first + steps, n):
            off = z[t] - level[t - steps] - carried * trend[t - steps]
            if not np.isnan(off):
                total, signed, count = fading * total + abs(off), fading * signed + off, fading * count + 1
        errors[rung], biases[rung] = total / max(count, 1.0), signed / (count + steps)
        if rung:
            grown = errors[rung - 1] * (1 + 0.45 * o["gain"])
            errors[rung] = max((total + steps * grown) / (count + steps), errors[rung - 1])
    for h in range(len(ahead)):
        step, at = ahead[h], min(np.log2(h + 1), _RUNGS - 1e-9)
        rung, part = int(at), at - int(at)
        step["adjusted"] = level[-1] + damping * (1 - damping ** (h + 1)) / (1 - damping) * trend[-1]
        step["smoothed_error"] = errors[rung] + part * (errors[rung + 1] - errors[rung])
        step["drift_error"] = biases[rung] + part * (biases[rung + 1] - biases[rung])
    return miss


@kernel()
def _simple(y: np.ndarray, origin: int, step: int, season: int, long_season: int) -> tuple[float, float, float, float]:
    """Four forecasts of `step` steps after `origin`.

    They are the latest value at that place in the season; that, plus the latest change over a season; the mean at that
    place of two long seasons, moved by how the last steps differed from theirs; and the first, plus the change that
    followed it a long season ago.
    """
    past, seasons = y[: origin + 1], (step - 1) // season + 1
    lag = _back(past, seasons * season - step)
    with_drift = lag + seasons * _mean(past, min(max(season // 3, 2), 8), season, False)
    if not long_season:
        return lag, with_drift, np.nan, np.nan
    back = long_season - 1 - (step - 1) % long_season
    one = _back(past, back) + _mean(past, min(season, 12), long_season, False)
    two = _back(past, back + long_season) + _mean(past, min(season, 12), 2 * long_season, False)
    return (
        lag,
        with_drift,
        one if np.isnan(two) else (one + two) / 2,
        lag + _back(past, back) - _back(past, back + seasons * season),
    )


@kernel()
def _describe_lags(y: np.ndarray, season: int, long_season: int, ahead: np.ndarray) -> None:
    """Fill in the values at each step's place in earlier seasons, and how the `_simple` forecasts have done."""
    errors, counts, tried = np.zeros(4), np.zeros(4), min(max(7 * season, 24), 168)
    for t in range(max(len(y) - tried, season), len(y)):
        step = season - t % 3 * (season // 4)
        for k, forecast in enumerate(_simple(y, t - step, step, season, long_season)):
            if not np.isnan(forecast + y[t]):
                errors[k], counts[k] = errors[k] + abs(y[t] - forecast), counts[k] + 1
    for k in range(4):  # After few tries, a small error may be luck.
        errors[k] *= (1 + 4 / counts[k]) / counts[k]
    step_size = _mean(y, tried, 1, True) * (1 + 4 / min(tried, len(y)))
    for h in range(len(ahead)):
        step, seasons = ahead[h], h // season + 1
        step["last"], step["last_error"] = y[-1], step_size * (h + 1)
        back, total, changes, count = seasons * season - h - 1, 0.0, 0.0, 0
        simple = _simple(y, len(y) - 1, h + 1, season, long_season)
        step["lag_1"], step["lag_with_drift"], step["long_lag_shifted"], step["lag_with_long_change"] = simple
        step["lag_1_error"], step["lag_with_drift_error"] = errors[0] * seasons**0.8, errors[1] * seasons**1.2
        step["long_lag_shifted_error"] = errors[2] * seasons**0.4
        step["lag_with_long_change_error"] = errors[3] * seasons**0.6
        step["lag_2"], step["lag_3"] = _back(y, back + season), _back(y, back + 2 * season)
        step["lag_shifted"] = simple[0] + _back(y, 0) - _back(y, seasons * season)
        step["long_lag"] = _back(y, long_season - 1 - h % long_season) if long_season else np.nan
        for k in range(5):
            value, before = _back(y, back + k * season), _back(y, back + (k + 1) * season)
            if not np.isnan(value + before):
                total, changes, count = total + value, changes + abs(value - before), count + 1
        step["lag_mean"], step["lag_spread"] = (total / count, changes / count) if count else (np.nan, np.nan)


@kernel()
def _describe(y: np.ndarray, season: int, long_season: int, o: np.void, ahead: np.ndarray) -> None:
    """Fill in `o`, and `ahead` for each step after the last of `y`."""
    n = len(y)
    _describe_values(y, season, o)
    o["season"], o["long_season"] = np.log(season) / 2, long_season > 0 and n > long_season
    multiplies, o["level_left"] = o["never_negative"] > 0, np.nan
    for shifts in range(_MOST_SHIFTS + 1):
        effect, o["belief"], o["explained"] = smoothing.seasonal_pattern(y, season, multiplies)
        partly = smoothing.without(y, effect, multiplies)
        long_effect, o["long_belief"], o["long_explained"] = smoothing.seasonal_pattern(partly, long_season, multiplies)
        z = smoothing.without(partly, long_effect, multiplies)
        shift = smoothing.clearest_shift(z)
        if not shift[0] or shifts == _MOST_SHIFTS:
            break
        y = smoothing.rebased(y, effect, multiplies, shift)
        o["shifts"], o["shift_recency"] = shifts + 1, max(o["shift_recency"], 5 - np.log(n - shift[0]))
        o["level_left"] = o["level_left"] if shifts else shift[1]
    z = z[max(n - max(_SMOOTHED, 3 * season), 0) :]
    _describe_lags(y, season, long_season, ahead)
    _describe_level(z, season, o)
    miss = _blend(z, o, ahead)
    _describe_errors(miss, o)

    # How noisy each place in the season is, and whether noise grows with the season's effect.
    noise, counts, together, squares = np.zeros(season), np.zeros(season), 0.0, 0.0
    for t in range(len(miss)):
        if not np.isnan(miss[t]):
            size, place = min(abs(miss[t]) / o["error_all"], 5.0), (t - len(miss)) % season
            noise[place], counts[place] = noise[place] + size, counts[place] + 1
            own = np.log1p(effect[n - len(miss) + t]) if multiplies else 0.0
            together, squares = together + (size - 1) * own, squares + own * own
    o["noise_power"] = together / (squares + 0.5)
    around = smoothing.moving_mean(partly, 2 * season if o["long_season"] else 1)
    for h in range(len(ahead)):
        step, own = ahead[h], effect[n + h % season]
        long = long_effect[n + h % long_season] if long_season else 0.0
        step["factor"], step["offset"] = ((1 + own) * (1 + long), 0.0) if multiplies else (1.0, own + long)
        step["smoothed"] = step["factor"] * step["adjusted"] + step["offset"]
        step["phase_noise"] = np.log((noise[h % season] + 3) / (counts[h % season] + 3))
        back = long_season - 1 - h % long_season if long_season else n
        # What stood out a long season ago; and a step before that, since a year is a day more than 52 weeks.
        step["long_echo"] = _back(partly, back) - _back(around, back)
        step["next_long_echo"] = _back(partly, back + 1) - _back(around, back + 1)


@kernel()
def _describe_all(
    y: np.ndarray, asked: np.ndarray, season: int, long_season: int, reach: int, at: np.ndarray, ahead: np.ndarray
) -> None:
    """Fill in a row of `at` and `ahead` for each ``(origin, first step, last step)`` of `asked`.

    Several steps are described by their means. Rows with one origin are next to each other, and share the work.
    """
    start = 0
    while start < len(asked):
        origin, end, steps = asked[start, 0], start, 0
        while end < len(asked) and asked[end, 0] == origin:
            steps, end = max(steps, asked[end, 2]), end + 1
        each = np.zeros((steps, ahead.shape[1]))
        past = y[max(origin + 1 - reach, 0) : origin + 1]
        past = past[smoothing.launch(past, max(season, 8)) :]
        _describe(past, season, long_season, at[start].view(_ORIGIN)[0], each.reshape(-1).view(_STEP))
        for row in range(start, end):
            for j in range(at.shape[1]):
                at[row, j] = at[start, j]
            for h in range(asked[row, 1] - 1, asked[row, 2]):
                for j in range(ahead.shape[1]):
                    ahead[row, j] += each[h, j] / (asked[row, 2] - asked[row, 1] + 1)
        start = end


def describe(y: np.ndarray, asked: np.ndarray, season: int, long_season: int) -> np.ndarray:
    """Describe some forecasts of one series, for `as_features`. `y` has a value at each origin.

    `asked` is ``[row, (origin, first step, last step)]``: a row is about the mean of those steps after its origin.
    """
    at, ahead = np.zeros((len(asked), _ORIGIN.itemsize // 8)), np.zeros((len(asked), _STEP.itemsize // 8))
    _describe_all(y, asked, season, long_season, memory(season, long_season), at, ahead)
    return np.concatenate([at, ahead, asked[:, 1:]], axis=1)


def _contest(v: dict[str, np.ndarray], size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Blend the `_CONTESTANTS` by their errors. A simple one counts only where it has done clearly better."""
    forecasts, errors = (np.array([v[name] for name in names]) for names in (_CONTESTANTS, _CONTEST_ERRORS))
    errors = np.maximum(errors, 0.01 * errors[0])
    weights = np.nan_to_num(0.15 * (errors[0] / errors) ** 6 + 0 * forecasts)
    weights[0] = 1
    anchor, error = (np.nansum(weights * own, axis=0) / weights.sum(axis=0) for own in (forecasts, errors))
    error = np.where(error > 1e-9 * size, error, np.where(size > 0, 0.01 * size, 1.0))
    return np.where(v["never_negative"] > 0, np.maximum(anchor, 0), anchor), error


def as_features(described: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ``[feature, row]`` in the order of `FEATURES`, with 0 for what is unknown; the anchor; and the scale."""
    v = dict(zip([*(_ORIGIN.names or ()), *(_STEP.names or ()), "first", "final"], np.ascontiguousarray(described.T)))
    factor, offset, summed = v["factor"], v["offset"], v["final"] - v["first"] + 1
    with np.errstate(all="ignore"):
        size = np.fmax(np.fmax(np.abs(v["level"]), np.abs(v["long_level"])), np.abs(v["last"]))
        size = np.where(size > 0, size, np.nan_to_num(np.abs(v["level_left"])))
        anchor, error = _contest(v, size)
        scale = error * (0.15 + 0.85 * factor)
        distances = {name: v[name] - anchor for name in _RIVALS}
        distances |= {name: factor * v[name] + offset - anchor for name in _LEVELS}
        distances |= {name: factor * v[name] for name in ("long_echo", "next_long_echo", "drift_error")}
        distances |= {name: factor * v[name] * (v["first"] + v["final"]) / 2 for name in _SLOPES}
        distances |= {name: v[name] for name in ("last_change", "change_before")}
        distances["seasonal_effect"] = v["smoothed"] - v["adjusted"]
        found = {name: np.arcsinh(distance / scale) for name, distance in distances.items()}
        found["zero"] = np.arcsinh(-anchor / scale)
        found |= {name: np.log(v[name] / error + 0.02) for name in [*_ERRORS, *_CONTEST_ERRORS, "lag_spread"]}
        found |= {"size": np.log(size / error + 0.1) / 2 - 1, "factor": np.log(factor + 0.05)}
        found["height"] = np.log(np.abs(anchor / v["season_level"]) + 0.05) * v["never_negative"]
        found |= {"steps_ahead": np.log(v["final"]) - 2, "steps_summed": np.log(summed)}
        x = np.array([found[name] if name in found else v[name] for name in FEATURES], np.float32)
    x[~np.isfinite(x)] = 0
    return np.clip(x, -12, 12, out=x), anchor, scale
