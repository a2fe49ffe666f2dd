"""Calibrating on bands that come from other models than the one that will be kept: those that did not see the row."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.quantile_models.bands import Band, BandDefaults
from cqr_spark.schema.columns import Column, Inputs


@dataclass(frozen=True)
class Judged(BandDefaults):
    """A band that has been worked out already, and is read from the calibration table."""

    like: Band
    levels: int
    target: int = 0

    def columns_of(self, band: np.ndarray) -> dict[Column, np.ndarray]:
        """Return what the table must hold, for ``band[row, level, (lo, centre, hi)]``."""
        return dict(zip(self.reads, band.reshape(len(band), -1).T))

    @property
    def used(self) -> np.ndarray:
        return np.empty(0, np.int64)

    @property
    def reads(self) -> list[Column]:
        return [Column(f"cqr_spark band {self.target} {i}", "number") for i in range(3 * self.levels)]

    @property
    def description(self) -> str:
        return self.like.description

    def gain(self, width: int) -> np.ndarray:
        return self.like.gain(width)

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        return np.stack([inputs[column] for column in self.reads], axis=1).reshape(-1, self.levels, 3)
