"""Drawing the calibration rows from which each target's predictive distribution is learnt."""

import numpy as np
import pandas as pd

from cqr_spark.conformal.distributions import Distribution
from cqr_spark.conformal.shapes import learn_distribution
from cqr_spark.engines.protocol import How, Sampled, Table, Value
from cqr_spark.fitting.samples import DRAW
from cqr_spark.scoring.counting import WEIGHT
from cqr_spark.scoring.scorer import Scorer
from cqr_spark.scoring.tasks import band_names

_ROWS, _VALUES, _SHAPES = 500_000, 8_000_000, 4_000
"""A model's budgets: of rows and of values brought to the driver, and of shapes kept."""
_CLUMP = 20


def learn_distributions(bands: Sampled, scorer: Scorer, labelled: int) -> list[Distribution]:
    """`bands` has the columns that `Place` gives, for this many rows."""
    rule, counts = scorer.quantiles.rule, scorer.thresholds.counts
    groups, levels = len(counts), range(len(rule.alphas))
    columns = [[f"y_{t}", *(name for i in levels for name in band_names(t, i))] for t in range(counts.shape[1])]
    budget = np.clip(_VALUES / np.size(columns), 2_000, _ROWS)
    # Besides its share of all rows, each group gets an equal share, and a rare target a higher rate.
    rates = np.maximum(budget / labelled, budget / groups / np.maximum(counts.max(axis=1), 1))
    rates = np.maximum(rates, min(budget / 10 / counts.sum(axis=0).min(), 1)).clip(max=1)
    expected = float(rates @ counts.max(axis=1)) * labelled / counts.max(axis=1).sum()
    rows = _draw(bands, ["group", DRAW, *np.ravel(columns).tolist()], rates, expected)

    found = []
    for t, names in enumerate(columns):
        own, kept = scorer.only(t), rows[rows[names[0]].notna()]
        band = kept[names[1:]].to_numpy(float).reshape(len(kept), 1, len(levels), 3) + 0.0
        group, y, weight = kept["group"].to_numpy(np.int64), kept[names[0]].to_numpy(float), kept[WEIGHT].to_numpy()
        lower, upper = own.intervals(band, group)
        intervals = band[:, 0, 0, 1], lower[:, 0], upper[:, 0]
        most = max(_SHAPES // len(columns), 4)
        found.append(learn_distribution(own.quantiles.rule, intervals, y + 0.0, weight, group, groups, most))
    return found


def _draw(bands: Sampled, names: list[str], rates: np.ndarray, expected: float) -> pd.DataFrame:
    """Return each group's rows at its rate, in an order that is their own, with the weight that each stands for."""
    rows = _with_rates(bands.sample if rates.max() <= bands.rate else bands.table, rates)
    rows, weights = rows.where(rows[DRAW] < rows["rate"]), [WEIGHT] if WEIGHT in bands.table.header else []
    found = rows.fetch([], **{name: rows[name] for name in [*names, *weights, "rate"]})[1]
    found[WEIGHT] = found.get(WEIGHT, 1.0) / found["rate"]
    is_uneven = abs(len(found) - expected) > 0.02 * expected + 5 * expected**0.5
    if rates.min() < 1 and (is_uneven or found[DRAW].value_counts().max() > _CLUMP):
        found = _draw_from_clumps(bands.table, names, rates)
    return found.iloc[np.lexsort([found[WEIGHT], found["group"], found[DRAW]])]


def _draw_from_clumps(table: Table, names: list[str], rates: np.ndarray) -> pd.DataFrame:
    """Equal rows have the same draw, so all or none would come. Counting them first avoids that, for a shuffle."""
    totals: dict[str, tuple[How, Value]] = {"copies": ("rows", None)}
    totals[WEIGHT] = ("sum", table[WEIGHT]) if WEIGHT in table.header else ("rows", None)
    rows = _with_rates(table.grouped(totals, {name: table[name] for name in names}), rates)
    rows = rows.where(rows[DRAW] < rows["rate"] * rows["copies"])
    found = rows.fetch([], **{name: rows[name] for name in [*names, *totals, "rate"]})[1]
    due = found["rate"] * found["copies"]
    repeats = due.round().clip(lower=1).astype(np.int64)
    return found.assign(**{WEIGHT: found[WEIGHT] / due.clip(upper=1) / repeats}).loc[found.index.repeat(repeats)]


def _with_rates(table: Table, rates: np.ndarray) -> Table:
    if len(rates) == 1:
        return table.plus(rate=table.ops.constant(float(rates[0])))
    return table.lookup("group", pd.DataFrame({"group": range(len(rates)), "rate": rates}))
