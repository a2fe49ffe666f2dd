"""The encoded rows that a quantile model learns from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cqr_spark.errors import TooFewRows
from cqr_spark.quantile_models.boosting import Trainer

FEWEST_ROWS = 10
_ROWS_PER_THREAD = 5_000


@dataclass(frozen=True)
class Training:
    """Rows in random order."""

    targets: list[str]
    x: np.ndarray
    """[feature, row]."""
    y: np.ndarray
    """[target, row], with NaN for a missing label."""
    unit: np.ndarray
    """Rows that share this value belong in one fold, and neighbouring values in the same."""
    categorical: list[int]
    levels: list[float]
    """The lower and then the upper quantile of each level."""
    seed: int
    weight: np.ndarray | None = None
    predictions: np.ndarray | None = None
    """[target, row]: those of the user's own model, if there is one."""

    @property
    def megabytes(self) -> float:
        return (self.x.nbytes + self.y.nbytes) / 1e6

    def check(self) -> None:
        for target, rows in zip(self.targets, np.isfinite(self.y).sum(axis=1)):
            if rows < FEWEST_ROWS:
                raise TooFewRows(
                    f"Training needs at least {FEWEST_ROWS} rows, and {target!r} has {rows}. "
                    "Add rows, lower calibration_fraction or raise max_training_mb."
                )

    def rows(self, which: Any) -> "Training":
        """Keep some of the rows."""
        arrays = {name: getattr(self, name) for name in ("x", "y", "unit", "weight", "predictions")}
        kept: dict[str, Any] = {name: own[..., which].copy() for name, own in arrays.items() if own is not None}
        return replace(self, **kept)

    def trainer(self, categorical: list[int], threads: int) -> Trainer:
        return Trainer(categorical, self.seed, threads)

    def of(self, target: int, threads: int) -> tuple[Trainer, np.ndarray, np.ndarray, np.ndarray]:
        """Return a way to train boosters, and the `x`, `y` and `unit` of the rows that have this target."""
        known = np.isfinite(self.y[target])
        trainer = self.trainer(self.categorical, min(threads, 2 + int(known.sum()) // _ROWS_PER_THREAD))
        if self.weight is not None:
            trainer = replace(trainer, weight=self.weight[known] / self.weight[known].mean())
        return trainer, self.x if known.all() else self.x[:, known], self.y[target, known], self.unit[known]
