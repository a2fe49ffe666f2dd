"""From past forecasts and their outcomes to a band."""

import logging
import math
import os
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import tail_share
from cqr_spark.forecasting.band import NetworkBand, averaged
from cqr_spark.forecasting.features import FEATURES
from cqr_spark.forecasting.rows import LABEL, OWN_FORECAST, Rows
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.quantile_models.bands import Band
from cqr_spark.quantile_models.choice import Trained
from cqr_spark.quantile_models.parameters import check_names
from cqr_spark.schema.columns import Column
from cqr_spark.schema.encoding import Encoder, Feature, learn_encoder
from cqr_spark.scoring.scorer import Quantiles

log = logging.getLogger("cqr_spark")
_MIN_WIDTH, _FEW_SERIES = 0.01, 10
_STEPS, _MOST_STEPS, _FEWEST_VALUES = 2.0, 1_500, 100
"""Training takes `_STEPS` steps times the root of the number of values. More would learn the series by heart."""
_BIASED = 0.1


@dataclass(frozen=True)
class Judges:
    """The bands that did not see the latest rows, by which those rows are still judged when they calibrate again."""

    bands: list[Band]
    until: int
    """The last position that the final band learnt from."""
    by_series: bool

    def fold_of(self, rows: Rows) -> np.ndarray:
        """Return which of the `bands` did not learn from each row."""
        return rows["series" if self.by_series else "origin"] // 2 % 1_009 % len(self.bands)

    def band(self, final: Band, x: np.ndarray, rows: Rows) -> np.ndarray:
        which = np.where(rows["position"] <= self.until, self.fold_of(rows), -1)
        parts = {i: [*self.bands, final][i].predict(x[:, which == i], {}) for i in np.unique(which).tolist()}
        found = np.empty((len(rows), *next(iter(parts.values())).shape[1:]))
        for i, part in parts.items():
            found[which == i] = part
        return found


def train(
    rows: Rows, covariates: list[Column], s: ForecastSettings, values: int, zone: str
) -> tuple[Quantiles, Judges | None]:
    """Learn from rows that were drawn from a history of this many values."""
    columns = [c for c in rows.inputs if c in covariates or (c.kind == "number" and c.name != "horizon")]
    numbers = [Feature(column) for column in columns if column.kind == "number"]
    others = [column for column in columns if column.kind != "number"]
    encoder = Encoder(numbers + learn_encoder(others, rows.inputs, {column.name for column in others})[0].features)
    x, y, early = encoder.encode(rows.inputs, len(rows)).astype(np.float32), rows[LABEL], ~rows["late"]
    levels = [level for alpha in s.alphas for share in [tail_share(alpha, s.tails)] for level in (share, 1 - share)]
    open_limits = np.array([-np.inf]), np.array([np.inf]), np.array([False]), np.array([_MIN_WIDTH])
    rule = Rule(s.conformity_score, s.tails, s.alphas, *open_limits, "trained")
    if isinstance(s.quantile_model, Trained):
        from cqr_spark.quantile_models.training import Training

        check_names(s.quantile_model.params)
        order = np.random.default_rng(s.seed).permutation(np.flatnonzero(early))
        unit = rows["series" if len(np.unique(rows["series"])) >= _FEW_SERIES else "origin"][order].astype(float)
        own = x[:, order].astype(float), y[None, order], unit
        (training := Training([LABEL], *own, list(encoder.categories), levels, s.seed)).check()
        log.info(f"Training on {len(order):,} rows")
        return Quantiles(
            [LABEL], rule, encoder, [s.quantile_model.fit_band(training, 0, os.cpu_count() or 1)], zone
        ), None

    names = encoder.names
    own_row = names.index(OWN_FORECAST) if s.own_forecast else None
    cycles = [i for i, name in enumerate(names) if name in ("place_in_season", "weekday")]
    numeric = [i for i in range(len(FEATURES), len(names)) if i not in (own_row, *cycles, *encoder.categories)]
    cycles = [i for i in cycles if x[i].max() < 24]
    start = NetworkBand.untuned(x, numeric, [*encoder.categories, *cycles], levels, own_row)

    if own_row is not None:
        start = start.moved_to_own(x, y)

    def tuned(which: np.ndarray, seed: int) -> NetworkBand:
        # Totals are too few for halves to be alike, so every network learns from their early rows, and from no other.
        which = np.where(rows["level"] == 0, which, early)
        outcomes = len(pd.unique(rows["series"][which] + rows["position"][which]))
        seen = outcomes if s.own_forecast else max(values * which.mean(), outcomes)
        steps = int(min(_STEPS * math.sqrt(seen), _MOST_STEPS)) if seen >= _FEWEST_VALUES else 0
        return start.tuned(x[:, which], y[which], rows["worth"][which], steps, s.seed + seed)

    # No row is judged by a network that learnt from it. One learns from the early rows alone, and two from all the
    # rows of half the series. With few series, halves would be too unlike each other, so that one alone judges.
    log.info(f"Training on {len(rows):,} rows")
    judges = Judges([start] * 2, int(rows["position"].max()), len(np.unique(rows["series"])) >= _FEW_SERIES)
    earlier = [] if s.own_forecast else [tuned(early, 0)]
    if earlier and not judges.by_series:
        bands, final = earlier, averaged([*earlier, tuned(np.ones(len(rows), bool), 1)])
    else:
        bands = [averaged([*earlier, tuned(judges.fold_of(rows) != i, i + 1)]) for i in range(2)]
        final = averaged(bands)
    late = ~early & (rows["level"] == 0)
    caution = earlier[0].caution_on(x[:, late], y[late]) if earlier and late.any() else 0.0
    judges, final = replace(judges, bands=[one.cautious(caution) for one in bands]), final.cautious(caution)
    if own_row is not None:
        low, high = final.quantiles(x, [0.05, 0.95]).T
        rule = replace(
            rule, centre="biased" if np.mean((x[own_row] < low) | (x[own_row] > high)) > _BIASED else "around"
        )
    return Quantiles([LABEL], rule, encoder, [final], zone), judges
