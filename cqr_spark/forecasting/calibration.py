"""Thresholds from the latest past forecasts, through the same calibration as a table's."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.ranks import rows_needed
from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.errors import TooFewRows
from cqr_spark.fitting.calibration import calibrate, recalibrate
from cqr_spark.fitting.calibration_rows import check_rows
from cqr_spark.fitting.judged import Judged
from cqr_spark.forecasting.recipe import Recipe, groups_of
from cqr_spark.forecasting.rows import LABEL, Rows
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.forecasting.stretches import HORIZON, LEVEL, Stretches
from cqr_spark.model import CQRModel
from cqr_spark.schema.columns import Column, Text
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.scoring.state import State, Taught
from cqr_spark.settings import IntervalSettings, RecalibrationSettings, Settings

_USUAL_BREAKS = 0.015


def judged_band(rows: Rows, quantiles: Quantiles, recipe: Recipe) -> np.ndarray:
    """Return ``[row, level, (lo, centre, hi)]``, from a band that did not learn from the row."""
    x, band = quantiles.encoder.encode(rows.inputs, len(rows)), quantiles.bands[0]
    return recipe.judges.band(band, x, rows) if recipe.judges else band.predict(x, rows.inputs)


def calibrated(rows: Rows, quantiles: Quantiles, recipe: Recipe, s: ForecastSettings) -> CQRModel:
    table, judged, settings = _calibration_table(rows, quantiles, recipe, s)
    checked = check_rows(table, judged, settings, "table", False)
    state = calibrate(checked, judged, Taught(False), settings, kept=quantiles, shapes=False)
    trained = len(rows) if recipe.judges else int(np.sum(~rows["late"]))
    return CQRModel(settings.model_dump(), {"training_rows": trained} | checked.summary, state)


def recalibrated(
    rows: Rows, model: CQRModel, recipe: Recipe, s: ForecastSettings, how: RecalibrationSettings
) -> CQRModel:
    def with_quantiles(state: State, quantiles: Quantiles) -> State:
        return replace(state, scorer=replace(state.scorer, quantiles=quantiles))

    quantiles = model.state.scorer.quantiles
    table, judged, settings = _calibration_table(rows, quantiles, recipe, s)
    state, counts = recalibrate(with_quantiles(model.state, judged), table, settings, how, None)
    return CQRModel(settings.model_dump(), model.summary | counts, with_quantiles(state, quantiles))


def _calibration_table(
    rows: Rows, quantiles: Quantiles, recipe: Recipe, s: ForecastSettings
) -> tuple[PandasTable, Quantiles, Settings]:
    needed = rows_needed(quantiles.rule.side_alpha(min(s.alphas)))
    if (count := int(rows.calibrating.sum())) < needed:
        way_out = "Give more past forecasts" if s.own_forecast else "Give longer series or more of them"
        raise TooFewRows(
            f"Only {count:,} past forecasts can be checked against what followed, and alpha={min(s.alphas)} needs at "
            f"least {needed:,}. {way_out}, or raise alpha."
        )
    band = judged_band(rows, quantiles, recipe)
    kept = _chosen(rows, band[:, int(np.argmin(s.alphas))], recipe.stretches)
    rows, judged = rows.where(kept), Judged(quantiles.bands[0], len(s.alphas))
    inputs = {**rows.inputs, **recipe.stretches.groups(rows)}
    inputs |= {Column(LABEL, "number"): rows[LABEL]} | judged.columns_of(band[kept])
    columns: dict[str, Any] = {}
    for column, values in inputs.items():
        values = pd.to_datetime(values, unit="s") if column.kind == "time" else values
        columns[column.name] = values.values if isinstance(values, Text) else values
    by = [HORIZON.name, *[LEVEL.name] * bool(s.totals), *(one.name for one in groups_of(s, s.calibrate_by))]
    shared: dict[str, Any] = {name: getattr(s, name) for name in IntervalSettings.model_fields}
    shared |= {"floor": None, "ceiling": None, "integer": False, "quantile_model": None}  # Limits apply in own units.
    with warnings.catch_warnings(action="ignore"):  # What there was to say of these settings has been said.
        settings = Settings(target=LABEL, calibrate_by=by, **shared)
    table = PandasTable(pd.DataFrame(columns, copy=False), quantiles.time_zone)
    return table, replace(quantiles, bands=[judged]), settings


def _chosen(rows: Rows, band: np.ndarray, stretches: Stretches) -> np.ndarray:
    """Return the places of the rows that calibrate, of which some come several times."""
    lo, hi, y = band[:, [0, 2]].min(axis=1), band[:, [0, 2]].max(axis=1), rows[LABEL]
    score, chosen = np.maximum(lo - y, y - hi) / np.maximum(hi - lo, 0.01), []
    groups = pd.DataFrame({column.name: text.values for column, text in stretches.groups(rows).items()})
    for own in groups.groupby(list(groups)).indices.values():
        late, early = own[rows.calibrating[own]], own[~rows["late"][own]]
        if len(late):
            late = late[~_rare_breaks(score[late], score[early])]
            # A conformal rank allows for one new row that is worse than any so far. Here forecasts of one outcome, and
            # of its neighbours, miss together, so that one new outcome counts as many rows.
            outcomes = len(pd.unique(rows["series"][late] + rows["position"][late]))
            copies = round(len(late) / outcomes * math.sqrt(rows["horizon"][late].mean())) - 1
            chosen += [late, np.full(min(copies, len(late) // 20), late[np.argmax(score[late])])]
    return np.sort(np.concatenate(chosen))


def _rare_breaks(late: np.ndarray, early: np.ndarray) -> np.ndarray:
    """Mark the late scores of over a whole width, as far as there are more of them than the history has had.

    A few series that jump would otherwise widen all the others, and no threshold would have covered them.
    """
    marked, far = np.zeros(len(late), bool), 1 + 4 * max(np.quantile(late, 0.7), 0)
    if len(early) >= len(late) / 4:
        allowed = math.ceil(max(_USUAL_BREAKS, np.mean(early > far)) * len(late))
        marked[np.random.default_rng(0).permutation(np.flatnonzero(late > far))[allowed:]] = True
    return marked
