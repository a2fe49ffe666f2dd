"""The rows behind a backtest's fan charts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cqr_spark.engines.protocol import Table
from cqr_spark.forecasting.frequency import DAY
from cqr_spark.forecasting.reading import Reading
from cqr_spark.forecasting.recipe import Prepared
from cqr_spark.forecasting.series import series_in

_CHARTS = 6


@dataclass(frozen=True)
class _LastSteps:
    reading: Reading
    count: int
    fields: ClassVar[dict[str, str]] = {"series": "long", "position": "long", "y": "double"}

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        for one in series_in(self.reading, rows, starts):
            steps = np.arange(len(one.y))[-self.count :]
            yield {"series": one.id + 0 * steps, "position": one.positions[steps], "y": one.y[steps], "row": 0 * steps}


def draw_charts(
    whole: Prepared, rows: Table, by_series: pd.DataFrame, bounds: list[tuple[str, str]], windows: int
) -> tuple[pd.DataFrame, pd.DataFrame, list[tuple[str, str]]]:
    """Return the history and the forecasts of a few series, from the least covered to the most."""
    shown, history, frequency = by_series.drop_duplicates("id"), whole.history, whole.maker.reading.frequency
    names = shown.iloc[np.unique(np.linspace(0, len(shown) - 1, _CHARTS).astype(int))].set_index("id")["series"]

    def among(table: Table) -> Table:
        return table.where(table.ops.count([table["series"] == int(one) for one in names.index]) > 0)

    def fetched(table: Table, *columns: str) -> pd.DataFrame:
        found = table.fetch([], **{name: table[name] for name in ("series", "position", *columns)})[1]
        found = found.iloc[np.lexsort([found["position"], names.index.get_indexer(found["series"])])]
        time = found.pop("position").to_numpy()
        if frequency.unit != "number":
            time = (time if frequency.unit == "microsecond" else frequency.days(time) * DAY).astype("datetime64[us]")
        return found.assign(series=found["series"].map(names), time=time).reset_index(drop=True)

    ahead = fetched(among(rows), "window", "prediction", "actual", *sum(bounds, ()))
    steps = _LastSteps(whole.maker.reading, (windows + 3) * max(history.s.horizon, 8))
    past = fetched(replace(history, rows=among(history.rows)).each_series(steps), "y")
    # Beside forecasts of sums, only the sums that followed make sense.
    past = ahead[["series", "time"]].assign(y=ahead["actual"]) if history.s.cumulative else past
    return past, ahead.drop(columns="actual"), bounds
