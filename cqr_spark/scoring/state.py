"""All that a fitted and calibrated model knows, and the tasks that it gives to an engine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.checks.limits import check_limit
from cqr_spark.conformal.distributions import Distribution
from cqr_spark.errors import CQRError, listing, suggestion
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.localisation import Localisation
from cqr_spark.localise.profile import cluster_profile
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.attribution import Attribute, Background, Shares
from cqr_spark.scoring.feature_bins import FeatureBins
from cqr_spark.scoring.outputs import Outputs
from cqr_spark.scoring.scorer import Scorer
from cqr_spark.scoring.tasks import Explain, Predict
from cqr_spark.scoring.trained_rows import TrainedRows

_NOT_STORED = (
    "This model was saved in format 1, which did not store what {} need. Recalibrate it on labelled rows that did "
    "not train it, or fit it again."
)


@dataclass(frozen=True)
class Strangers:
    """The features that name patients, customers or the like, and how far off the rows of a new one are."""

    features: np.ndarray
    reach: np.ndarray
    """[feature, target, level]."""
    always: np.ndarray
    """Whether a new value is doubted even if calibration had many."""


@dataclass(frozen=True)
class Taught:
    """What calibration needs to know of training. Scoring needs none of it."""

    guarded: bool
    """Whether the model gives caveats."""
    rows: TrainedRows | None = None
    strangers: Strangers | None = None
    doubts: bool = True
    """Whether each feature's unusual values widen an interval. Not so where the bands judge that themselves."""


@dataclass(frozen=True, eq=False)
class State:
    scorer: Scorer
    localisations: list[Localisation]
    """One for each target."""
    taught: Taught
    bins: FeatureBins | None = None
    adaptive_alphas: np.ndarray | None = None
    """[target, level]: where the adaptive level stands, before it is clipped to what the rows can support."""
    distributions: list[Distribution] | None = None
    """One for each target, or an empty list where the bands have curves of their own. A model of format 1 has None
    until it is recalibrated, and so has a forecaster."""
    background: Background | None = None

    @property
    def columns(self) -> list[Column]:
        """The columns that a table must have to be scored."""
        return self.scorer.quantiles.required + self.scorer.groups.columns

    @property
    def clusters(self) -> list[Clusters]:
        return [one.clusters for one in self.localisations]

    @property
    def time_zone(self) -> str:
        return self.scorer.quantiles.time_zone

    @cached_property
    def predict_task(self) -> Predict:
        return Predict(self.scorer)

    def outputs_task(self, quantiles: list[float], above: list[float | str], mean: bool) -> Predict:
        if not (quantiles or above or mean):
            return self.predict_task
        if self.distributions is None:
            raise CQRError(_NOT_STORED.format("quantiles, above and mean"))
        return Predict(self.scorer, Outputs(self.distributions, quantiles, above, mean))

    def attribute_task(self, target: str | None, alpha: float | None) -> Attribute:
        """For the target and the level that are named, and otherwise for all."""
        quantiles = self.scorer.quantiles
        if self.distributions is None:
            raise CQRError(_NOT_STORED.format("attributions"))
        if self.background is None:
            raise CQRError("This model has no features to attribute its widths to. Fit it with `features`.")
        t, level = self.position(target or quantiles.targets[0], alpha or quantiles.rule.alphas[0])
        targets = range(len(quantiles.targets)) if target is None else [t]
        levels = list(range(len(quantiles.rule.alphas))) if alpha is None else [level]
        check_limit("attributed widths (targets × levels)", len(targets) * len(levels))
        for own in (own for own in targets if own not in self._shares):
            stand_ins = self.background.stand_ins[own] if self.background.stand_ins else []
            self._shares[own] = Shares.of(self.scorer.only(own), stand_ins, self.background.x)
        whole = self.scorer if target is None else self.scorer.only(t)
        return Attribute([self._shares[own] for own in targets], levels, whole)

    def explain_task(self, trace: bool, target: str | None, alpha: float | None) -> Explain:
        key = (*self.position(target, alpha), trace)
        if (task := self._last_explained.get(key)) is None:
            task = Explain(self.scorer.only(key[0]), self.localisations[key[0]], key[1], trace)
            self._last_explained.clear()
            self._last_explained[key] = task
        return task

    def cluster_profile(self, target: str | None, alpha: float | None) -> pd.DataFrame:
        t, level = self.position(target, alpha)
        quantiles, calibrated_at = self.scorer.quantiles, self.scorer.thresholds.alphas[t, level]
        return cluster_profile(quantiles.rule, calibrated_at, self.localisations[t], level, quantiles.encoder)

    def position(self, target: str | None, alpha: float | None) -> tuple[int, int]:
        """Return the numbers of a target and a level. Either may be None if the model has only one."""
        targets, alphas = self.scorer.quantiles.targets, self.scorer.quantiles.rule.alphas
        for name, value, known in (("target", target, targets), ("alpha", alpha, alphas)):
            if value is None and len(known) > 1:
                raise CQRError(f"This model has several values of {name}: {listing(known)}. Choose one with {name}.")
            if value is not None and value not in known:
                raise CQRError(f"This model has no {name} {value!r}. {suggestion(str(value), map(str, known))}")
        return 0 if target is None else targets.index(target), 0 if alpha is None else alphas.index(alpha)

    @cached_property
    def _shares(self) -> dict[int, Shares]:
        return {}

    @cached_property
    def _last_explained(self) -> dict[tuple[int, int, bool], Explain]:
        """The last task made, whose tables are worth keeping between calls on small frames."""
        return {}
