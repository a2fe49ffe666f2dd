"""What a cell model adds to the results of a table model: each cell's predicted type, and its marker calls."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cqr_spark.engines import is_spark, open_table
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.scorer import Scorer
from cqr_spark.scoring.tasks import Task
from cqr_spark.singlecell.reference import PREDICTED

CALLS = ["negative", "uncertain", "positive"]
_PREDICTED = Column(PREDICTED, "text")


@dataclass(frozen=True)
class ForCells:
    inner: Task
    scorer: Scorer
    predicted: str | None
    """The name of the column of predicted types."""
    gates: dict[str, float]
    """The targets to call."""
    says_pool: bool
    """Whether to keep `calibrated_on`."""

    @property
    def columns(self) -> list[Column]:
        return self.inner.columns + [_PREDICTED] * bool(self.predicted)

    @cached_property
    def fields(self) -> dict[str, str]:
        scorer = self.scorer
        pools = {scorer.name("calibrated_on", *one) for one in np.ndindex(scorer.thresholds.alphas.shape)}
        own = {name: kind for name, kind in self.inner.fields.items() if self.says_pool or name not in pools}
        return own | dict.fromkeys([*filter(None, [self.predicted]), *self._calls], "string")

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        out = self.inner(inputs, rows)
        if self.predicted:
            out[self.predicted] = inputs[_PREDICTED].values.to_numpy(object)
        for name, (t, gate) in self._calls.items():
            lower, upper = (out[self.scorer.name(bound, t, 0)] for bound in ("lower", "upper"))
            out[name] = np.array(CALLS, object)[1 + (lower > gate) - (upper <= gate)]
        return {name: out[name] for name in self.fields}

    @cached_property
    def _calls(self) -> dict[str, tuple[int, float]]:
        targets = enumerate(self.scorer.quantiles.targets)
        return {self.scorer.name("call", t): (t, self.gates[name]) for t, name in targets if name in self.gates}


@dataclass(frozen=True)
class Scoring:
    """Turns a frame of any kind that has the features into one that has the results."""

    task: Task
    required: list[Column]
    time_zone: str
    prefix: str

    @property
    def text(self) -> list[str]:
        return [self.prefix + name for name, kind in self.task.fields.items() if kind == "string"]

    def __call__(self, frame: Any, hidden: list[str]) -> Any:
        out = open_table(frame, self.time_zone).with_results(self.task, self.required, self.prefix)
        if is_spark(out):
            return out.drop(*hidden)
        return out.drop_columns(hidden) if hasattr(out, "schema") else out.drop(columns=hidden)
