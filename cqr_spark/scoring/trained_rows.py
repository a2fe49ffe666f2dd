"""What a model keeps of its training rows, so that it can tell when it is being calibrated on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.schema.encoding import Encoder

TRAINED = "cqr_spark trained"
_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(*parts: np.ndarray) -> np.ndarray:
    """Hash the columns of some ``[value, row]`` arrays. Only seven digits count, as any file keeps those."""
    hashes = np.zeros(parts[0].shape[1], np.uint64)
    with np.errstate(over="ignore"):
        for values in (values for part in parts for values in part):
            single = np.where(np.isfinite(values), values, np.inf).astype(np.float32) + np.float32(0)
            hashes = (hashes + single.view(np.uint32) + np.uint64(1)) * _ODD
            hashes ^= hashes >> np.uint64(32)
    return hashes


@dataclass(frozen=True)
class TrainedRows:
    """The smallest hashes of the rows that trained. It is also the task that marks those rows in a table."""

    encoder: Encoder
    targets: list[str]
    hashes: np.ndarray
    """Sorted."""
    complete: bool

    @property
    def columns(self) -> list[Column]:
        return [*(feature.column for feature in self.encoder.features), *(Column(t, "number") for t in self.targets)]

    @property
    def fields(self) -> dict[str, str]:
        return {TRAINED: "boolean"}

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        y = np.array([inputs[Column(target, "number")] for target in self.targets])
        return {TRAINED: self._has(row_hashes(self.encoder.encode(inputs, rows), y))}

    def share(self, x: np.ndarray, y: np.ndarray) -> float:
        """Estimate the share of some rows that trained."""
        hashes = row_hashes(x, y)
        judged = hashes if self.complete else hashes[hashes <= self.hashes[-1]]
        return float(self._has(judged).sum() / max(len(judged), 1))

    def at_most(self, count: int) -> "TrainedRows":
        return replace(self, hashes=self.hashes[:count], complete=self.complete and len(self.hashes) <= count)

    def _has(self, hashes: np.ndarray) -> np.ndarray:
        return self.hashes[np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)] == hashes
