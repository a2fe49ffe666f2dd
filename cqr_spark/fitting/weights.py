"""The weights of calibration rows. They are made whole numbers, so that every engine adds them up exactly."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from cqr_spark.conformal.ranks import rows_needed
from cqr_spark.conformal.thresholds import pooled
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import TooFewRows
from cqr_spark.fitting.calibration_rows import CalibrationRows
from cqr_spark.fitting.labels import Labels, take_census
from cqr_spark.fitting.matching import ODDS, Odds
from cqr_spark.scoring.counting import WEIGHT
from cqr_spark.scoring.scorer import Quantiles, Scorer
from cqr_spark.settings import Settings

log = logging.getLogger("cqr_spark")
_EXACT_BITS = 51


def weighed(rows: CalibrationRows, quantiles: Quantiles, s: Settings, odds: Odds | None = None) -> CalibrationRows:
    """Give each row its `weight_col` times its `odds`, as the column `WEIGHT`. Equal weights are as good as none."""
    labels, rule = Labels.of(quantiles), quantiles.rule
    if not labels.weight and not odds:
        return rows
    table = rows.table.where(labels.any(rows.table))
    table = table.beside(odds) if odds else table
    weight = reduce(mul, labels.weights(table) + ([table[ODDS]] if odds else []))
    least, most = table.totals({"least": ("min", weight), "most": ("max", weight)}).iloc[0]
    summary: dict[str, Any] = {"effective_calibration_rows": rows.census.labelled}
    if least == most and not odds:
        return replace(rows, summary=rows.summary | summary)
    scale = 2.0 ** (_EXACT_BITS - math.frexp(most)[1] - rows.census.labelled.bit_length())
    table = table.plus(**{WEIGHT: table.ops.ceiling(weight * scale)})
    census = take_census(table, labels, s.calibrate_by, rule, table[WEIGHT])
    assert census.weights is not None
    effective = min(int(pooled(own, np.zeros(len(own), np.int64))[1][0]) for own in census.weights.swapaxes(0, 1))
    found = f"With their weights, the {census.labelled:,} calibration rows count as {effective:,}"
    if effective < (needed := rows_needed(rule.side_alpha(min(rule.alphas)))):
        way_out = "Add rows like those to match" if odds else "Add rows, or cap the largest weights"
        raise TooFewRows(f"{found}, and alpha={min(rule.alphas)} needs at least {needed:,}. {way_out}.")
    log.info(found)
    summary = rows.summary | {"effective_calibration_rows": effective}
    return replace(rows, table=table, census=census, summary=summary, heaviest=math.ceil(most * scale))


def for_judging(table: Table, scorer: Scorer, targets: Iterable[int]) -> Scorer:
    """Check the weights of rows whose coverage is to be measured. If the table has none, each row counts once."""
    weight = scorer.quantiles.weight
    if weight and weight.name not in table.header:
        log.warning(f"The table has no weight_col {weight.name!r}, so each row counts once.")
        return scorer.weighted_as(table.header)
    names = [scorer.quantiles.targets[t] for t in targets]
    Labels(names, [[] for _ in names], weight).check_weights(table)
    return scorer
