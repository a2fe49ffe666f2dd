"""Testing the coverage of each series' last value, allowing for what all series go through together.

A cold week makes many series miss at once, though nothing has drifted. So the latest misses are compared with what
such shared shocks have done at earlier times, and not with independent coin tosses.
"""

import numpy as np
import pandas as pd
from scipy import special, stats

from cqr_spark.conformal.metrics import holm
from cqr_spark.fitting.drift import COLUMNS, LEAST_EFFECT
from cqr_spark.forecasting.calibration import judged_band
from cqr_spark.forecasting.origins import Latest
from cqr_spark.forecasting.recipe import Prepared, Recipe
from cqr_spark.forecasting.rows import LABEL, labelled_rows
from cqr_spark.forecasting.stretches import HORIZON
from cqr_spark.scoring.scorer import Scorer

_ROWS, _TIMES, _FEWEST_TIMES, _DRAWS = 100_000, 60, 6, 4_000
_ROUNDING = 1e-4


def coverage_tests(prepared: Prepared, scorer: Scorer, recipe: Recipe, target: str, false_alarm: float) -> pd.DataFrame:
    """Return a test for each horizon and level: of all series, and of each group."""
    horizon, series, rule = prepared.maker.reading.horizon, max(prepared.survey.series, 1), scorer.quantiles.rule
    watched = max(_ROWS / _TIMES / horizon, 40)
    choose = Latest(max(_ROWS / horizon, watched) / series, watched / series, _TIMES, prepared.maker.around)
    rows = labelled_rows(prepared.history, prepared.maker, choose)
    if not rows["late"].any():
        return pd.DataFrame(columns=COLUMNS)
    inputs = {**rows.inputs, **recipe.stretches.groups(rows)}
    group, y = scorer.groups.numbers(inputs, len(rows)), rows[LABEL]
    band = rule.tidy(judged_band(rows, scorer.quantiles, recipe)[:, None])
    lower, upper = (own[:, 0] for own in scorer.intervals(band, group))
    lo, centre, hi = band[:, 0, int(np.argmin(rule.alphas))].T
    frame = pd.DataFrame({name: rows[name] for name in ("horizon", "age", "level", "late")})
    frame["error"] = (y - centre) / np.maximum(np.abs(hi - lo), 0.01)
    names = [inputs[column].values.fillna("(null)") for column in scorer.groups.columns if column != HORIZON]
    frame["group"] = names[0].str.cat(names[1:], " | ") if len(names) > 1 else names[0] if names else None

    tests = []
    for step, own in frame.groupby("horizon"):
        shocks, last = _shared_shocks(own[~own["late"] & (own["level"] == 0)]), own[own["late"]]
        slices = [(None, last[last["level"] == 0]), *(last.groupby("group") if names else [])]
        for (name, some), (level, alpha) in ((one, two) for one in slices for two in enumerate(rule.alphas)):
            if n := len(at := some.index.to_numpy()):
                missed = int(np.sum((y[at] < lower[at, level] - _ROUNDING) | (y[at] > upper[at, level] + _ROUNDING)))
                pools = scorer.thresholds.pool_sizes(0, level)[scorer.thresholds.pools(0, level)[group[at]]]
                p = _chance_of(missed, n, alpha, rule.tails, max(pools.mean() / np.sqrt(step), 2 / alpha), shocks)
                tests.append(("coverage", str(step), target, alpha, name, n, 1 - missed / n, 1 - alpha, p))
    found = pd.DataFrame(tests, columns=COLUMNS[:-1])
    found["p_value"] = holm(found["p_value"].to_numpy())
    return found.assign(
        alarm=(found["p_value"] < false_alarm) & (found["expected"] - found["observed"] >= LEAST_EFFECT["coverage"])
    )


def _shared_shocks(earlier: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Draw the centre and the spread that all series' errors could have at one time, on the normal scale."""
    rng, z = np.random.default_rng(0), pd.Series(special.ndtri(earlier["error"].rank() / (len(earlier) + 1)))
    times = z.groupby(earlier["age"]).agg(["mean", "std", "size"]).query("size >= 3")
    if len(times) < _FEWEST_TIMES:
        return np.zeros(_DRAWS), np.ones(_DRAWS)
    within, chance = np.sqrt(np.mean(times["std"] ** 2)) or 1.0, np.mean(1 / times["size"])

    def drawn(values: np.ndarray, by_chance: float) -> np.ndarray:
        """Allow for how few, and how alike, the earlier times were. A time that stood far out counts as less far."""
        values = values - np.median(values)
        values = np.clip(values, *(4.5 * np.median(np.abs(values)) * np.array([-1, 1])))
        memory = max(values[1:] @ values[:-1] / (values @ values or 1), 0)
        count = max(len(values) * (1 - memory**2) / (1 + memory**2) - 1, 3)
        variance = np.mean(values**2) * count / rng.chisquare(count, _DRAWS)
        return np.sqrt(np.maximum(variance - by_chance, 0)) * (1 + 1 / count) * rng.normal(size=_DRAWS)

    spreads = np.log(np.maximum(times["std"].to_numpy(), 0.05 * within))
    return drawn(times["mean"].to_numpy(), chance * within**2), within * np.exp(drawn(spreads, chance / 2))


def _chance_of(
    missed: int, n: int, alpha: float, tails: str, rows: float, shocks: tuple[np.ndarray, np.ndarray]
) -> float:
    """Return the chance of so many misses, from thresholds that were found on this many rows."""
    if missed <= alpha * n:
        return 1.0
    (centre, spread), rng = shocks, np.random.default_rng(1)
    sides = [1] if tails in ("upper", "lower") else [1, -1]
    edge = -special.ndtri(rng.beta(alpha * rows, (1 - alpha) * rows, _DRAWS) / len(sides))
    chances = sum(special.ndtr((side * centre - edge) / spread) for side in sides)
    return float(np.mean(stats.binom.sf(missed - 1, n, np.clip(chances, 0, 1))))
