"""A training sample, and the band that each target learns from it."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from cqr_spark.blobs import saved
from cqr_spark.errors import CQRError
from cqr_spark.quantile_models.bands import Band, BoosterBand, split_features
from cqr_spark.quantile_models.boosting import Trainer
from cqr_spark.quantile_models.location_scale_training import train_location_scale
from cqr_spark.quantile_models.specs import LightGBMQuantiles, LocationScale

FEWEST_ROWS = 10
_ROWS_PER_THREAD = 5_000


@saved("training")
@dataclass(frozen=True)
class Training:
    spec: dict
    """`LocationScale` or `LightGBMQuantiles`, as settings."""
    targets: list[str]
    x: np.ndarray
    y: np.ndarray
    """[target, row], with NaN for a missing label."""
    unit: np.ndarray
    categorical: list[int]
    levels: list[float]
    """The lower and then the upper quantile of each level."""
    seed: int

    @property
    def megabytes(self) -> float:
        return (self.x.nbytes + self.y.nbytes) / 1e6

    def check(self) -> None:
        for target, rows in zip(self.targets, np.isfinite(self.y).sum(axis=1)):
            if rows < FEWEST_ROWS:
                raise CQRError(
                    f"Training needs at least {FEWEST_ROWS} rows, and {target!r} has {rows}. "
                    "Add rows, lower calibration_fraction or raise max_training_mb."
                )

    def fit(self, target: int, threads: int) -> Band:
        known = np.isfinite(self.y[target])
        x, y, unit = self.x if known.all() else self.x[:, known], self.y[target, known], self.unit[known]
        trainer = Trainer(self.categorical, self.seed, min(threads, 2 + len(y) // _ROWS_PER_THREAD))
        if self.spec["kind"] == "lightgbm":
            return _train_quantiles(LightGBMQuantiles(**self.spec), trainer, x, y, self.levels)
        with threadpool_limits(1, "blas"):  # So that the number of cores changes no rounding.
            return train_location_scale(LocationScale(**self.spec), trainer, x, y, unit, self.levels)


def _train_quantiles(
    spec: LightGBMQuantiles, trainer: Trainer, x: np.ndarray, y: np.ndarray, levels: list[float]
) -> BoosterBand:
    # LightGBM's labels are float32, which would lose a small spread around a large value.
    shift, scale = float(np.median(y)), float(y.std()) or 1.0
    params = [{"objective": "quantile", "alpha": level} | spec.params for level in [*levels, 0.5]]
    boosters = [trainer.train(own, x, (y - shift) / scale) for own in params]
    parts: list[list[int | None]] = [[i, len(levels), i + 1] for i in range(0, len(levels), 2)]
    return BoosterBand(boosters, parts, split_features(boosters), shift, scale)
