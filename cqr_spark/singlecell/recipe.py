"""What is computed from a batch of cells: their features, and the values of any targets that were measured."""

from dataclasses import dataclass
from typing import Any, Protocol

from cqr_spark.schema.columns import Column
from cqr_spark.singlecell.batches import Batch
from cqr_spark.singlecell.measured import Measured


class Featuriser(Protocol):
    @property
    def fields(self) -> dict[str, str]: ...

    @property
    def reads(self) -> list[Column]:
        """The columns that it needs of a table, besides the counts."""

    def __call__(self, batch: Batch) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Recipe:
    """For one sample."""

    features: Featuriser
    measured: Measured | None

    @property
    def fields(self) -> dict[str, str]:
        return self.features.fields | (self.measured.fields if self.measured else {})

    def __call__(self, batch: Batch) -> dict[str, Any]:
        return self.features(batch) | (self.measured(batch) if self.measured else {})
