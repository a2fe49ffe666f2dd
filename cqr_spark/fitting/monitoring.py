"""Counting new rows: by window of time for the tests of drift, and as a whole for its remedies."""

import logging

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import LIMITS, check_limit
from cqr_spark.doubt.caveats import cause_in_words
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError
from cqr_spark.fitting.weights import for_judging
from cqr_spark.localise.clusters import Clusters
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.counting import (
    DAY,
    OF_BINS,
    OF_CAVEATS,
    OF_CLUSTERS,
    WINDOW_COUNTS,
    WINDOW_KEYS,
    CountWindows,
    WindowCounts,
)
from cqr_spark.scoring.feature_bins import MOST_FEATURES, FeatureBins, learn_bins
from cqr_spark.scoring.scorer import Quantiles, Scorer
from cqr_spark.settings import DriftSettings

log = logging.getLogger("cqr_spark")
_SECONDS = {"hour": 3600, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "quarter": 91 * DAY, "year": 365 * DAY}
_USUAL_WINDOWS = 60
_TESTS = "tests (windows × groups × targets × levels)"


def count_windows(
    table: Table, scorer: Scorer, clusters: list[Clusters], s: DriftSettings, bins: FeatureBins | None = None
) -> WindowCounts:
    """Count the rows in each cluster, if there are `clusters`, and the misses of the targets that the table has."""
    labelled = [t for t, target in enumerate(scorer.quantiles.targets) if target in table.header]
    log.info("Testing for drift")
    time, window = _windows(table, s)
    scorer = for_judging(table, scorer, labelled) if labelled else scorer
    found = _count(table, CountWindows(scorer, clusters, labelled, time, window, bins))
    if found.empty:
        raise CQRError("The table has no rows. Check its path and any filter on it.")
    starts, numbers = np.unique(found["window"], return_inverse=True)
    misses = found.assign(window=numbers).query("level >= 0").rename(columns={"place": "group"})
    found = found.assign(window=numbers).query("level < 0").astype(dict.fromkeys(WINDOW_COUNTS, np.int64))
    causes = found[found["level"] == OF_CAVEATS].groupby("place")["n"].sum().sort_values(ascending=False, kind="stable")
    return WindowCounts(
        [_name(start, time.kind == "time") if time else "all" for start in starts],
        found[found["level"] == OF_CLUSTERS].rename(columns={"place": "cluster"}).reset_index(drop=True),
        misses.reset_index(drop=True),
        found[found["level"] == OF_BINS],
        {cause_in_words(cause, scorer.caveat_names): int(n) for cause, n in causes.items()},
    )


def miss_rates(table: Table, scorer: Scorer) -> np.ndarray:
    """Return the share of labelled rows outside their interval, as ``[target, level]``."""
    shape = scorer.thresholds.alphas.shape
    found = _count(table, CountWindows(scorer, [], list(range(shape[0])))).groupby(["target", "level"]).sum()
    return (found["missed"] / found["n"]).reindex(list(np.ndindex(shape))).to_numpy(float).reshape(shape)


def feature_bins(quantiles: Quantiles, x: np.ndarray) -> FeatureBins:
    """Bin the features that matter most, for `monitor`. Dates are left out, since they always move."""
    encoder = quantiles.encoder
    dates = {*encoder.timed, *encoder.calendar_rows}
    features = dict.fromkeys([*quantiles.ranked().tolist(), *range(encoder.width)])
    watched = np.array([j for j in features if j not in dates][:MOST_FEATURES], np.int64)
    return learn_bins(x, watched, np.isin(watched, list(encoder.categories)))


def _count(table: Table, task: CountWindows) -> pd.DataFrame:
    for t in task.labelled:
        table.header.bind(task.scorer.quantiles.labels[t], "target")
    counted = table.summarise(task)
    keys = {name: counted[name] for name in WINDOW_KEYS}
    found = counted.totals({name: ("sum", counted[name]) for name in WINDOW_COUNTS}, keys, most=LIMITS[_TESTS][0] + 1)
    check_limit(_TESTS, len(found), exact=False)
    return found.sort_values(WINDOW_KEYS, ignore_index=True)


def _windows(table: Table, s: DriftSettings) -> tuple[Column | None, str | float]:
    """Return the column of times, and the window: as a width, or as a period of the calendar."""
    if s.time_col is None:
        if s.window is not None:
            raise CQRError("window needs time_col. Name the column that holds each row's time.")
        return None, 1.0
    column = table.header.time_column(s.time_col)
    if s.window is not None and isinstance(s.window, str) != (column.kind == "time"):
        wanted = "a period, such as 'week'" if column.kind == "time" else "a number"
        raise CQRError(f"For the time_col {s.time_col!r}, window must be {wanted}, and got {s.window!r}.")
    time = table.ops.when(table.ops.finite(read := table.read(column, "time_col")), read)
    first, last = table.totals({"first": ("min", time), "last": ("max", time)}).astype(float).fillna(0).iloc[0]
    span = last - first
    window: str | float
    if column.kind == "time":
        window = s.window or next((name for name, size in _SECONDS.items() if span < size * _USUAL_WINDOWS), "year")
    else:
        window = s.window or 10.0 ** np.ceil(np.log10(span / _USUAL_WINDOWS or 1))
    width = float(_SECONDS[window] if isinstance(window, str) else window)
    check_limit("windows", span / width)
    return column, window if isinstance(window, str) and width > DAY else width


def _name(start: float, is_time: bool) -> str:
    if np.isinf(start):
        return "(no time)"
    if not is_time:
        return f"{start:.12g}"
    return str(np.datetime64(int(start), "s")).replace("T", " ").removesuffix(" 00:00:00")
