"""Counting rows batch by batch: calibration scores on a grid, and new rows by window of time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.localise import tally
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.grid import Grid
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.feature_bins import FeatureBins
from cqr_spark.scoring.scorer import Scorer, unique
from cqr_spark.scoring.tasks import band_names

DAY = 86_400
WEIGHT = "cqr_spark weight"
WINDOW_KEYS, WINDOW_COUNTS = ["window", "target", "level", "place"], ["n", "far", "unseen", "missed", "squares"]
OF_CLUSTERS, OF_BINS, OF_CAVEATS = -1, -2, -3
_PENDING_ROWS = 200_000


@dataclass(frozen=True)
class CountScores:
    """Counts one target's scores, from the columns that `Place` gives. `grids` has one for each level and side."""

    scorer: Scorer
    target: int
    clusters: Clusters
    grids: list[Grid]
    placed: bool
    """Whether the rows have their cluster and group already. If not, there are neither features nor groups."""

    @cached_property
    def columns(self) -> list[Column]:
        bands = [
            name for level in range(len(self.scorer.quantiles.rule.alphas)) for name in band_names(self.target, level)
        ]
        names = [*bands, f"y_{self.target}", *([] if self.scorer.thresholds.weights is None else [WEIGHT])]
        names += [f"cluster_{self.target}", "group"] if self.placed else []
        return [Column(name, "number") for name in names]

    @property
    def fields(self) -> dict[str, str]:
        return tally.FIELDS | {"grid": "long"}

    def __call__(self, batches: Iterable[tuple[Inputs, int]]) -> pd.DataFrame:
        rule, levels = self.scorer.quantiles.rule, len(self.scorer.quantiles.rule.alphas)
        pools = [self.scorer.thresholds.pools(0, level) for level in range(levels)]
        tallies = [tally.Tally(grid, len(self.clusters)) for grid in self.grids]
        for inputs, rows in batches:
            values = np.array([inputs[column] for column in self.columns])
            band = values[: 3 * levels].reshape(1, levels, 3, rows).transpose(3, 0, 1, 2)
            y = values[3 * levels][:, None]
            if self.placed:
                cluster, group = values[-2:].astype(np.int64)
            else:
                cluster, group = self.clusters.nearest(np.empty((0, rows)), band[:, 0, 0])[0], np.zeros(rows, np.int64)
            weight = inputs.get(Column(WEIGHT, "number"), np.ones(rows)).astype(np.int64)
            lower, upper = self.scorer.intervals(band, group)
            covered, scores = (lower[:, 0] <= y) & (y <= upper[:, 0]), rule.scores(band, y)
            for one, (level, side) in zip(tallies, np.ndindex(levels, len(scores))):
                one.add(pools[level][group], scores[side][:, 0, level], cluster, covered[:, level], weight)
        return pd.concat([one.result().assign(grid=i) for i, one in enumerate(tallies)], ignore_index=True)


@dataclass(frozen=True)
class WindowCounts:
    """What the tests for drift need. In the frames, a `window` is its number among `windows`."""

    windows: list[str]
    inputs: pd.DataFrame
    """``window, target, cluster, n, far, unseen``."""
    misses: pd.DataFrame
    """``window, target, level, group, n, missed, squares``: sums of weights, and of their squares."""
    bins: pd.DataFrame
    """``window, place, n``, where a place is ``feature * BINS + bin``."""
    caveats: dict[str, int]
    """The rows that have each cause."""


@dataclass(frozen=True)
class CountWindows:
    """Counts rows in each window of time. A row with no time is in the window that starts at infinity.

    Where `level` is `OF_CLUSTERS`, `place` is a cluster, and the counts are of all rows: `n`, `far` and `unseen`. Where
    it is `OF_BINS` or `OF_CAVEATS`, `place` is a feature's bin or a cause. Otherwise it is a group, and the counts are
    of the weights of labelled rows: `n`, `missed` and `squares`.
    """

    scorer: Scorer
    clusters: list[Clusters]
    """For each target; or none, to count misses alone."""
    labelled: list[int]
    """The targets that the table has."""
    time: Column | None = None
    window: str | float = 1.0
    """A width, or `week`, `month`, `quarter` or `year` of the calendar."""
    bins: FeatureBins | None = None

    @cached_property
    def columns(self) -> list[Column]:
        quantiles = self.scorer.quantiles
        labels = [quantiles.labels[t] for t in self.labelled] + (quantiles.weights if self.labelled else [])
        binned = quantiles.encoder.columns_behind(self.bins.features) if self.bins else []
        return unique([*self.scorer.read(self.clusters), *binned, *labels, *filter(None, [self.time])])

    @property
    def fields(self) -> dict[str, str]:
        return dict.fromkeys(WINDOW_KEYS, "long") | dict.fromkeys(["window", *WINDOW_COUNTS], "double")

    def __call__(self, batches: Iterable[tuple[Inputs, int]]) -> pd.DataFrame:
        total, pending = np.empty((len(self.fields), 0)), []
        for inputs, rows in batches:
            pending += self._rows(inputs, rows)
            if sum(part.shape[1] for part in pending) > _PENDING_ROWS + total.shape[1]:
                total, pending = _added_up([total, *pending]).to_numpy().T, []
        return _added_up([total, *pending]).astype(dict.fromkeys(WINDOW_KEYS[1:], np.int64))

    def _rows(self, inputs: Inputs, rows: int) -> list[np.ndarray]:
        scorer, labels = self.scorer, self.scorer.quantiles.labels
        scored = scorer.score(inputs, rows)
        x, band, group, lower, upper = scored.x, scored.band, scored.group, scored.lower, scored.upper
        window = np.zeros(rows) if self.time is None else _starts(inputs[self.time], self.window)
        marked, causes = scored.caveats.rows, scored.caveats.causes
        parts = [_entries(window[marked], 0, OF_CAVEATS, causes, 1)]
        if self.bins and rows:
            starts, numbers = np.unique(window, return_inverse=True)
            counts = self.bins.count(x, numbers, len(starts)).reshape(len(starts), -1)
            own, place = np.nonzero(counts)
            parts.append(_entries(starts[own], 0, OF_BINS, place, counts[own, place]))
        for t, clusters in enumerate(self.clusters):
            cluster, far = clusters.nearest(x, band[:, t, 0])
            parts.append(_entries(window, t, OF_CLUSTERS, cluster, 1, far, group == len(scorer.groups)))
        for t, level in ((t, level) for t in self.labelled for level in range(band.shape[2])):
            y, weight = inputs[labels[t]], scorer.quantiles.weights_of(inputs, rows)
            missed = (y < lower[:, t, level]) | (y > upper[:, t, level])
            each = _entries(window, t, level, group, weight, 0, 0, weight * missed, weight**2)
            parts.append(each[:, np.isfinite(y) & np.isfinite(band[:, t, level, 1]) & (weight > 0)])
        return parts


def _entries(*values: Any) -> np.ndarray:
    """Stack the keys and the first counts. The other counts are 0."""
    return np.array(np.broadcast_arrays(*values, *[0] * (len(WINDOW_KEYS + WINDOW_COUNTS) - len(values))))


def _added_up(parts: list[np.ndarray]) -> pd.DataFrame:
    rows = pd.DataFrame(np.concatenate(parts, axis=1).T, columns=WINDOW_KEYS + WINDOW_COUNTS)
    return rows.groupby(WINDOW_KEYS, as_index=False, sort=False).sum()


def _starts(time: np.ndarray, window: str | float) -> np.ndarray:
    known = np.isfinite(time)
    time = np.where(known, time, 0.0)
    if not isinstance(window, str):
        return np.where(known, np.floor(time / window) * window + 0.0, np.inf)
    day = np.floor(time / DAY).astype(np.int64)
    if window == "week":
        first = day - (day + 3) % 7
    else:
        size = {"month": 1, "quarter": 3, "year": 12}[window]
        month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // size * size
        first = month.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    return np.where(known, first * float(DAY), np.inf)
