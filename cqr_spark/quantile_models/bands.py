"""Fitted quantile models. Each gives one target's ``band[row, level, (lo, centre, hi)]``, edges not yet sorted."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cqr_spark.blobs import saved
from cqr_spark.quantile_models.columns import Column, Inputs
from cqr_spark.quantile_models.forest import Forest


class Band(Protocol):
    @property
    def columns(self) -> list[Column]:
        """What it reads besides features."""

    @property
    def used(self) -> np.ndarray:
        """The rows of the feature matrix that it reads."""

    def gain(self, width: int) -> np.ndarray:
        """How much each row of the feature matrix matters."""

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        """One level stands for all."""


def complete(lo: Any, centre: Any, hi: Any) -> list[Any]:
    """Stand in for the parts that are None: the centre for an edge, and the midpoint for the centre."""
    stand_in = next(part for part in (centre, lo, hi) if part is not None)
    lo, hi = (stand_in if edge is None else edge for edge in (lo, hi))
    return [lo, (lo + hi) / 2 if centre is None else centre, hi]


def _numbers_of(key: bytes, boosters: list[bytes], dtype: type) -> np.ndarray:
    lines = [line for text in boosters for line in re.findall(rb"\n" + key + rb"=([^\n]*)", text)]
    return np.array(b" ".join(lines).decode().split(), dtype=dtype)


def split_features(boosters: list[bytes]) -> np.ndarray:
    return np.union1d(_numbers_of(b"split_feature", boosters, int), _numbers_of(b"leaf_features", boosters, int))


def split_gains(boosters: list[bytes], width: int) -> np.ndarray:
    gains = np.bincount(
        _numbers_of(b"split_feature", boosters, int), _numbers_of(b"split_gain", boosters, float), width
    )
    return gains[:width]


@saved("precomputed band")
@dataclass(frozen=True)
class PrecomputedBand:
    parts: list[Column | None]

    @property
    def columns(self) -> list[Column]:
        return [part for part in self.parts if part is not None]

    @property
    def used(self) -> np.ndarray:
        return np.empty(0, dtype=np.int64)

    def gain(self, width: int) -> np.ndarray:
        return np.zeros(width)

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            band = np.array(complete(*(part and inputs[part] for part in self.parts)))
        band[:, ~np.isfinite(band).all(axis=0)] = np.nan
        return band.T[:, None]


@saved("booster band")
@dataclass(frozen=True)
class BoosterBand:
    """``shift + scale * booster(x)`` for each part."""

    boosters: list[bytes]
    levels: list[list[int | None]]
    """For each level, which boosters give its lower edge, centre and upper edge."""
    used: np.ndarray
    shift: float = 0.0
    scale: float = 1.0

    @property
    def columns(self) -> list[Column]:
        return []

    def gain(self, width: int) -> np.ndarray:
        return split_gains(self.boosters, width)

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.boosters)

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        out = self.shift + self.scale * self._forest.predict(x)
        band = np.array([complete(*(None if i is None else out[i] for i in level)) for level in self.levels])
        return band.transpose(2, 0, 1)
