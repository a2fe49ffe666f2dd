"""Fitted quantile models. Each gives one target's ``band[row, level, (lo, centre, hi)]``, edges not yet sorted."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.trees.forest import Forest


class Band(Protocol):
    """One target's fitted quantile model. A dataclass, which must be listed in `storage.format` to be saved."""

    @property
    def used(self) -> np.ndarray:
        """The rows of the feature matrix that it reads."""

    @property
    def columns(self) -> list[Column]:
        """The columns of numbers without which a row has no band."""

    @property
    def reads(self) -> list[Column]:
        """All the columns that it reads besides features."""

    @property
    def given(self) -> list[Column | None]:
        """If it is nothing but columns of the table, its lower, centre and upper one. Otherwise, nothing."""

    @property
    def ranges(self) -> dict[Column, np.ndarray]:
        """For any of its `columns`, the values beyond which a row gets a caveat."""

    @property
    def trees(self) -> int:
        """How many trees it evaluates for each row."""

    @property
    def description(self) -> str:
        """What it is made of, in words."""

    def gain(self, width: int) -> np.ndarray:
        """Return how much each row of the feature matrix matters."""

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return the band of each row. A model with a single level returns it for every level."""

    def held(self, x: np.ndarray, inputs: Inputs) -> Inputs:
        """Return the inputs with which `predict` says what these rows would get if they had other features."""


class BandDefaults:
    """The parts of `Band` that are empty, unless a band reads more than features."""

    @property
    def columns(self) -> list[Column]:
        return []

    @property
    def given(self) -> list[Column | None]:
        return []

    @property
    def reads(self) -> list[Column]:
        return []

    @property
    def ranges(self) -> dict[Column, np.ndarray]:
        return {}

    @property
    def trees(self) -> int:
        return 0

    def held(self, x: np.ndarray, inputs: Inputs) -> Inputs:
        return {}


def offset_of(target: str) -> Column:
    """Name the held input that says how far a user's prediction is from what the features would suggest."""
    return Column(f"cqr_spark offset {target}", "number")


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


def count_trees(boosters: list[bytes]) -> int:
    return sum(text.count(b"\nTree=") for text in boosters)


def split_gains(boosters: list[bytes], width: int) -> np.ndarray:
    gains = np.bincount(
        _numbers_of(b"split_feature", boosters, int), _numbers_of(b"split_gain", boosters, float), width
    )
    return gains[:width]


@dataclass(frozen=True)
class PrecomputedBand(BandDefaults):
    parts: list[Column | None]

    @property
    def columns(self) -> list[Column]:
        return [part for part in self.parts if part is not None]

    @property
    def given(self) -> list[Column | None]:
        return self.parts

    @property
    def reads(self) -> list[Column]:
        return self.columns

    def held(self, x: np.ndarray, inputs: Inputs) -> Inputs:
        return {column: inputs[column] for column in self.columns}

    @property
    def description(self) -> str:
        return "columns of the table"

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


@dataclass(frozen=True)
class BoosterBand(BandDefaults):
    """``shift + scale * booster(x)`` for each part."""

    boosters: list[bytes]
    levels: list[list[int | None]]
    """For each level, which boosters give its lower edge, centre and upper edge."""
    used: np.ndarray
    shift: float = 0.0
    scale: float = 1.0

    @property
    def trees(self) -> int:
        return count_trees(self.boosters)

    @property
    def description(self) -> str:
        return f"{len(self.boosters)} LightGBM boosters, with {self.trees:,} trees in all"

    def gain(self, width: int) -> np.ndarray:
        return split_gains(self.boosters, width)

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.boosters)

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        out = self.shift + self.scale * self._forest.predict(x)
        band = np.array([complete(*(None if i is None else out[i] for i in level)) for level in self.levels])
        return band.transpose(2, 0, 1)

    def centre(self, x: np.ndarray) -> np.ndarray:
        return self.predict(x, {})[:, 0, 1]
