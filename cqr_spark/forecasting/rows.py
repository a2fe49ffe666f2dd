"""Building a row for each (series, origin, horizon) in Spark, series by series."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.engines.spark.udf import ddl
from cqr_spark.forecasting import features
from cqr_spark.forecasting.features import FEATURES, FRAME
from cqr_spark.forecasting.frequency import Frequency
from cqr_spark.forecasting.history import History
from cqr_spark.forecasting.settings import ForecastSettings

Choose = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From a series' values and id: origins, horizons, and whether each pair calibrates."""
LABEL = "change"
_ROWS_PER_BATCH = 20_000


def feature_names(s: ForecastSettings, frequency: Frequency) -> list[str]:
    return [*FEATURES, "horizon", *frequency.calendar(np.zeros(1, np.int64), 1), *_covariates(s).values()]


def _covariates(s: ForecastSettings) -> dict[str, str]:
    names = {f"static_{i}": f"{name} (static)" for i, name in enumerate(s.static)}
    names |= {f"known_{i}": f"{name} (known)" for i, name in enumerate(s.known)}
    return names | {f"before_{i}": f"{name} (a season before)" for i, name in enumerate(s.known)}


def build_rows(history: History, season: int, choose: Choose) -> DataFrame:
    """Features, and the label where the value is known. Only each series' id, positions and values cross to Python."""
    frequency = history.frequency
    numbers = [*FEATURES, *FRAME, "y", "in_sample_mae", "in_sample_rms"]
    fields = dict.fromkeys(numbers, "double") | dict.fromkeys(["series", "position", "horizon", "calibrates"], "long")
    fields |= dict.fromkeys(frequency.calendar(np.zeros(1, np.int64), 1), "double")

    def finish(built: list[tuple[np.ndarray, np.ndarray]]) -> pd.DataFrame:
        values, keys = (np.concatenate(part) for part in zip(*built))
        columns = dict(zip(fields, [*values.T, *keys.T]))
        return pd.DataFrame(columns | frequency.calendar(columns["position"], season))

    def build(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        built, rows = [], 0
        for series, positions, values in _whole_series(batches):
            steps = (positions - positions[0]) // frequency.every
            y = np.full(steps[-1] + 1, np.nan)
            y[steps] = values
            origins, horizons, calibrates = choose(y, series)
            if not len(origins):
                continue
            targets = origins + horizons
            out = np.empty((len(origins), len(numbers)))
            # Through its module, or the kernel would be pickled without its cache, and compiled in each worker.
            out[:, :-3] = features.build_features(y, origins, horizons, season)
            out[:, -3] = np.where(targets < len(y), y.take(targets, mode="clip"), np.nan)
            out[:, -2:] = _in_sample_errors(y, season) if origins[0] == len(y) - 1 else np.nan
            keys = [np.full(len(origins), series), positions[0] + targets * frequency.every, horizons, calibrates]
            built.append((out, np.array(keys, dtype=np.int64).T))
            if (rows := rows + len(out)) >= _ROWS_PER_BATCH:
                yield finish(built)
                built, rows = [], 0
        if built:
            yield finish(built)

    observed = history.rows.where("y IS NOT NULL").select("series", "position", "y")
    ordered = observed.repartition("series").sortWithinPartitions("series", "position")
    rows = ordered.mapInPandas(build, ddl(fields))  # type: ignore[arg-type]
    return rows.withColumn(LABEL, (F.col("y") - F.col("anchor")) / F.col("scale"))


def with_covariates(rows: DataFrame, s: ForecastSettings, known: DataFrame | None, season_length: int) -> DataFrame:
    """`rows` already has the static ones. A season before, the covariate tells what it had done to the anchor."""
    if known is not None:
        before = known.toDF("series", "before", *(f"before_{i}" for i in range(len(s.known))))
        rows = rows.withColumn("before", F.col("position") - F.col("seasons_ahead").cast("long") * season_length)
        rows = rows.join(known, ["series", "position"], "left").join(before, ["series", "before"], "left")
    names = _covariates(s)
    return rows.toDF(*(names.get(name, name) for name in rows.columns))


def _whole_series(batches: Iterable[pd.DataFrame]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """From batches sorted by series, which may cut one in two."""
    current, pieces = None, []
    for batch in batches:
        series, positions, y = (batch[name].to_numpy() for name in ("series", "position", "y"))
        starts = np.flatnonzero(np.append(len(series) > 0, series[1:] != series[:-1]))
        for start, end in zip(starts, [*starts[1:], len(series)]):
            if series[start] != current and current is not None:
                yield current, *map(np.concatenate, zip(*pieces))  # type: ignore[misc]
                pieces = []
            current = int(series[start])
            pieces.append((positions[start:end], y[start:end]))
    if current is not None:
        yield current, *map(np.concatenate, zip(*pieces))  # type: ignore[misc]


def _in_sample_errors(y: np.ndarray, season: int) -> tuple[float, float]:
    """Of the seasonal naive forecast, over the whole history: the unit of MSIS, and the width of that baseline."""
    errors = np.abs(y[season:] - y[:-season])
    errors = errors[~np.isnan(errors)]
    return (errors.mean(), np.sqrt(errors @ errors / len(errors))) if len(errors) else (np.nan, np.nan)
