"""The columns that `transform` can add from a row's whole distribution."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.conformal.distributions import Distribution, Rows
from cqr_spark.conformal.ranks import exact
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.curves import CurvedRows, Curves
from cqr_spark.scoring.scorer import Quantiles, Scored


@dataclass(frozen=True)
class Outputs:
    distributions: list[Distribution]
    """As `State.distributions`."""
    quantiles: list[float]
    above: list[float | str]
    mean: bool

    @property
    def columns(self) -> list[Column]:
        return [Column(one, "number") for one in self.above if isinstance(one, str)]

    @property
    def names(self) -> list[str]:
        levels = [f"p{_spelt(float(100 * exact(level)))}" for level in self.quantiles]
        limits = [f"prob_above_{one if isinstance(one, str) else _spelt(one)}" for one in self.above]
        return [*levels, *limits, *(["mean"] if self.mean else [])]

    def values(self, model: Quantiles, scored: Scored, target: int, inputs: Inputs) -> list[np.ndarray]:
        """Return one target's columns, in the order of `names`."""
        rows, count = rows_of(self.distributions, model, scored, target), len(scored.group)
        limits = [inputs[Column(one, "number")] if isinstance(one, str) else np.full(count, one) for one in self.above]
        return [
            *rows.quantiles(np.array(self.quantiles)),
            *map(rows.above, limits),
            *([rows.mean()] if self.mean else []),
        ]


def rows_of(distributions: list[Distribution], model: Quantiles, scored: Scored, target: int) -> Rows | CurvedRows:
    if not distributions:
        return CurvedRows(Curves.of(model, scored, target), model.rule.only(target))
    centre, lower, upper = (own[:, target] for own in (scored.centre, scored.lower, scored.upper))
    return distributions[target].of(model.rule.only(target), (centre, lower, upper), scored.group)


def _spelt(number: float) -> str:
    return np.format_float_positional(number + 0.0, trim="-").replace(".", "_").replace("-", "minus_")
