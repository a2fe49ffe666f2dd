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
_OUTCOMES_PER_STEP = 50
"""The user's past forecasts come from so few origins that they are learnt by heart sooner."""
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
    rows: Rows, covariates: list[Column], s: ForecastSettings, values: int, zone: str, plain: Rows | None
) -> tuple[Quantiles, Judges | None]:
    """Learn from rows that were drawn from a history of this many values.

    With `Around`, `rows` are the user's past forecasts, and `plain` are rows drawn as they are without it.
    """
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
        given = x[:, order].astype(float), y[None, order], unit
        (training := Training([LABEL], *given, list(encoder.categories), levels, s.seed)).check()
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

    judges = Judges([start] * 2, int(rows["position"].max()), len(np.unique(rows["series"])) >= _FEW_SERIES)
    log.info(f"Training on {len(rows):,} rows")
    own = _Lessons(rows, x, values if plain is None else 0, s.seed)
    if plain is None:
        bands, final = _from_history(start, own, judges)
    else:
        history = _Lessons(plain, encoder.encode(plain.inputs, len(plain)).astype(np.float32), values, s.seed)
        bands = _around(start, own, history, judges)
        low, high = (final := averaged(bands)).quantiles(x, [0.05, 0.95]).T
        is_biased = np.mean((x[own_row] < low) | (x[own_row] > high)) > _BIASED
        rule = replace(rule, centre="biased" if is_biased else "around")
    return Quantiles([LABEL], rule, encoder, [final], zone), replace(judges, bands=list(bands))


@dataclass(frozen=True)
class _Lessons:
    """Rows, their features, and the number of values that they were drawn from; or 0, if they were given."""

    rows: Rows
    x: np.ndarray
    values: int
    seed: int

    def tuned(self, start: NetworkBand, which: np.ndarray, seed: int) -> NetworkBand:
        rows = self.rows
        # Totals are too few for halves to be alike, so every network learns from their early rows, and from no other.
        which = np.where(rows["level"] == 0, which, ~rows["late"])
        outcomes = len(pd.unique(rows["series"][which] + rows["position"][which]))
        seen = max(self.values * which.sum() / max(len(which), 1), outcomes)
        steps = int(min(_STEPS * math.sqrt(seen), _MOST_STEPS)) if seen >= _FEWEST_VALUES else 0
        steps = steps if self.values else min(steps, outcomes // _OUTCOMES_PER_STEP)
        return start.tuned(self.x[:, which], rows[LABEL][which], rows["worth"][which], steps, self.seed + seed)


def _from_history(start: NetworkBand, lessons: _Lessons, judges: Judges) -> tuple[list[NetworkBand], NetworkBand]:
    """Return the bands that judge, none of which learnt from a row that it will judge; and the final band.

    One network learns from the early rows alone, and two from all the rows of half the series. With few series, halves
    would be too unlike each other, so the first alone judges.
    """
    rows = lessons.rows
    earlier, late = lessons.tuned(start, ~rows["late"], 0), rows["late"] & (rows["level"] == 0)
    if judges.by_series:
        bands = [averaged([earlier, lessons.tuned(start, judges.fold_of(rows) != i, i + 1)]) for i in range(2)]
        final = averaged(bands)
    else:
        bands, final = [earlier], averaged([earlier, lessons.tuned(start, np.ones(len(rows), bool), 1)])
    caution = earlier.caution_on(lessons.x[:, late], rows[LABEL][late]) if late.any() else 0.0
    return [one.cautious(caution) for one in bands], final.cautious(caution)


def _around(start: NetworkBand, own: _Lessons, history: _Lessons, judges: Judges) -> list[NetworkBand]:
    """Return a band for each half. The user's past forecasts are few, so it first learns from the history itself."""
    bands = [start] * 2
    if judges.by_series:
        bands = [history.tuned(start, judges.fold_of(history.rows) != i, i + 3) for i in range(2)]
    moved = averaged(bands).moved_to_own(own.x, own.rows[LABEL])
    bands = [replace(moved, network=one.network) for one in bands]
    return [own.tuned(one, judges.fold_of(own.rows) != i, i + 1) for i, one in enumerate(bands)]
