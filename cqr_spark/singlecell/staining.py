"""Moving a model to the units of a sample whose proteins were stained more, or less, than the reference's."""

from dataclasses import replace

import numpy as np

from cqr_spark.engines.protocol import How, Table, Value
from cqr_spark.fitting.labels import Labels
from cqr_spark.fitting.samples import sample_rows
from cqr_spark.model import CQRModel
from cqr_spark.singlecell.band import CellBand
from cqr_spark.singlecell.measured import Scales
from cqr_spark.singlecell.targets import Target

_CLEAR, _FEWEST, _STEADY = 4.0, 20, 10.0


def restained(
    model: CQRModel, scales: Scales, targets: list[Target], table: Table, moves: bool
) -> tuple[CQRModel, Scales]:
    """Return what to recalibrate on these rows. If it `moves`, each protein that is clearly off gets a straight line.

    A ceiling that is only the largest count so far rises to the largest of the rows.
    """
    scorer, given = model.state.scorer, model.settings["ceiling"]
    quantiles, labels = scorer.quantiles, Labels.of(scorer.quantiles)
    rows, rule = table.where(labels.any(table)), quantiles.rule
    totals: dict[str, tuple[How, Value]] = {str(t): ("max", y) for t, y in enumerate(labels.values(rows))}
    count, *largest = rows.totals({"rows": ("rows", None), **totals}).iloc[0].astype(float)
    bands, ceiling, gates, top = list(quantiles.bands), rule.ceiling.copy(), scales.gates.copy(), scales.top.copy()
    sample = sample_rows(
        rows, int(count), [*dict.fromkeys(quantiles.required + quantiles.labels)], quantiles.encoder.width, 0
    )
    centres = quantiles.band(sample.inputs, len(sample.copies))[1][:, :, 0, 1] if count else np.empty((0, len(bands)))
    for t, band in enumerate(bands):
        if not isinstance(band, CellBand) or targets[t].kind != "protein":
            continue
        there, back = (np.log1p, np.expm1) if band.logged else (np.asarray, np.asarray)
        start, slope = _line(there(centres[:, t]), there(sample.inputs[quantiles.labels[t]])) if moves else (0.0, 1.0)
        bands[t] = replace(band, start=start + slope * band.start, slope=slope * band.slope)
        gate, most = back(start + slope * there(np.array([gates[t], top[t]])))
        gates[t], top[t] = np.floor(gate + 1e-6) if scales.whole[t] else float(f"{gate:.3g}"), np.fmax(most, largest[t])
        if band.logged and (given is None or (isinstance(given, dict) and targets[t].label not in given)):
            ceiling[t] = max(np.ceil(top[t] - 1e-6), 1)
    scorer = replace(scorer, quantiles=replace(quantiles, bands=bands, rule=replace(rule, ceiling=ceiling)))
    return replace(model, state=replace(model.state, scorer=scorer)), replace(scales, gates=gates, top=top)


def _line(predicted: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the start and the slope. Cells of one type say little of the slope, which then stays near 1."""
    predicted, off = predicted[np.isfinite(y)], (y - predicted)[np.isfinite(y)]
    if len(off) < _FEWEST:
        return 0.0, 1.0
    centred = predicted - predicted.mean()
    weight = centred @ centred + _STEADY * off.var() + 1e-12
    tilt = float(np.clip(centred @ off / weight, -0.8, 2))
    noise = _CLEAR * np.std(off - tilt * centred)
    if abs(off.mean()) * np.sqrt(len(off)) <= noise and abs(tilt) * np.sqrt(weight) <= noise:
        return 0.0, 1.0
    return float(off.mean() - tilt * predicted.mean()), 1 + tilt
