"""The work done on one batch of rows. A pandas UDF and a pandas frame go through these very functions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from cqr_spark.conformal.distributions import Distribution
from cqr_spark.conformal.metrics import CRPS_LEVELS, crps, interval_score
from cqr_spark.conformal.thresholds import CALIBRATED_ON
from cqr_spark.doubt.caveats import CAVEAT
from cqr_spark.localise import explanation
from cqr_spark.localise.clusters import Clusters
from cqr_spark.localise.localisation import Localisation
from cqr_spark.schema.categories import Groups
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.outputs import Outputs, rows_of
from cqr_spark.scoring.scorer import Quantiles, Scored, Scorer, unique

METHODS = ["cqr", "fixed_width", "uncalibrated"]


class _Reads(Protocol):
    @property
    def columns(self) -> list[Column]:
        """What it reads."""

    @property
    def fields(self) -> dict[str, str]:
        """The name and Spark type of what it gives. `double[8]` is `Lists` of at most 8 values."""


class Task(_Reads, Protocol):
    """Work on one batch. It gives a value for each row; or, with a field `row`, says which rows its values are for."""

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]: ...


class Summary(_Reads, Protocol):
    """Work on many batches, whose result can be added to that of other batches."""

    def __call__(self, batches: Iterable[tuple[Inputs, int]]) -> pd.DataFrame: ...


class GroupTask(Protocol):
    """Work on whole groups of rows, each of which begins at one of `starts`. It may give any number of rows."""

    @property
    def fields(self) -> dict[str, str]:
        """As for a `Task`. Beside them it gives `row`: the row whose carried columns each of its own gets."""

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterable[dict[str, Any]]: ...


@dataclass(frozen=True)
class Predict:
    scorer: Scorer
    outputs: Outputs | None = None

    @cached_property
    def columns(self) -> list[Column]:
        return unique(self.scorer.read() + (self.outputs.columns if self.outputs else []))

    @cached_property
    def fields(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        for target, level in np.ndindex(self.scorer.thresholds.alphas.shape):
            fields |= interval_fields(self.scorer, target, level)
        return fields | caveat_field(self.scorer) | dict.fromkeys(self._more, "double")

    @cached_property
    def _more(self) -> list[str]:
        targets = range(len(self.scorer.quantiles.targets))
        return [self.scorer.name(name, t) for t in targets for name in self.outputs.names] if self.outputs else []

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        scored, quantiles = self.scorer.score(inputs, rows), self.scorer.quantiles
        if self.outputs is None:
            return self.named(scored)
        more = [one for t in range(len(quantiles.targets)) for one in self.outputs.values(quantiles, scored, t, inputs)]
        return self.named(scored) | dict(zip(self._more, more))

    def only(self, target: int) -> "Predict":
        outputs = self.outputs and replace(self.outputs, distributions=self.outputs.distributions[target : target + 1])
        return Predict(self.scorer.only(target), outputs)

    def named(self, scored: Scored) -> dict[str, Any]:
        scorer = self.scorer
        out: dict[str, Any] = {}
        for t, level in np.ndindex(scorer.thresholds.alphas.shape):
            values = [scored.prediction[:, t], scored.lower[:, t, level], scored.upper[:, t, level]]
            if scorer.groups.columns:
                values.append(np.array(CALIBRATED_ON, dtype=object)[scorer.thresholds.source[scored.group, t, level]])
            out |= zip(interval_fields(scorer, t, level), values)
        if scorer.gives_caveats:
            out[CAVEAT] = scored.caveats.in_words(len(scored.group), scorer.caveat_names)
        return out


def caveat_field(scorer: Scorer) -> dict[str, str]:
    return {CAVEAT: "string"} if scorer.gives_caveats else {}


def interval_fields(scorer: Scorer, target: int, level: int) -> dict[str, str]:
    names = [scorer.name("prediction", target), *(scorer.name(bound, target, level) for bound in ("lower", "upper"))]
    source = {scorer.name("calibrated_on", target, level): "string"} if scorer.groups.columns else {}
    return dict.fromkeys(names, "double") | source


@dataclass(frozen=True)
class Explain:
    """For a scorer with one target."""

    scorer: Scorer
    localisation: Localisation
    level: int
    trace: bool

    @cached_property
    def columns(self) -> list[Column]:
        return self.scorer.read([self.localisation.clusters])

    @cached_property
    def fields(self) -> dict[str, str]:
        own = explanation.FIELDS | (explanation.trace_fields(self.localisation) if self.trace else {})
        shared = interval_fields(self.scorer, 0, self.level) | caveat_field(self.scorer)
        return shared | {self._name(field): kind for field, kind in own.items()}

    @cached_property
    def _explainer(self) -> explanation.Explainer:
        return explanation.Explainer(self.scorer.quantiles.rule, self.scorer.thresholds, self.localisation, self.level)

    def _name(self, field: str) -> str:
        return self.scorer.name(field, 0, self.level)

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        out = self.explained(inputs, rows)
        named = {self._name(field): values for field, values in out.items()}
        named |= {self.scorer.name("prediction", 0): out["prediction"], CAVEAT: out[CAVEAT]}
        return {name: named[name] for name in self.fields}

    def explained(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        """Each field under its plain name."""
        scored = self.scorer.score(inputs, rows)
        every_level, band = Predict(self.scorer).named(scored), scored.band[:, 0]
        own = [every_level[name] for name in interval_fields(self.scorer, 0, self.level)]
        out = dict(zip(["prediction", "lower", "upper", "calibrated_on"], own)) | {CAVEAT: every_level.get(CAVEAT)}
        distances = self.localisation.clusters.distances(scored.x, band[:, 0])
        return out | self._explainer.explain(
            distances, scored.group, band[:, self.level], own[1:3], scored.widened, self.trace
        )


@dataclass(frozen=True)
class Place:
    """Where a row stands before any threshold: its group, and for each target its band and nearest cluster."""

    quantiles: Quantiles
    groups: Groups
    clusters: list[Clusters]

    @cached_property
    def columns(self) -> list[Column]:
        return unique(self.quantiles.read(self.clusters) + self.groups.columns)

    @cached_property
    def fields(self) -> dict[str, str]:
        fields = {"group": "int"}
        for t in range(len(self.clusters)):
            fields |= {f"cluster_{t}": "int", f"far_{t}": "boolean"}
            for level in range(len(self.quantiles.rule.alphas)):
                fields |= dict.fromkeys(band_names(t, level), "double")
        return fields

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        x, band = self.quantiles.band(inputs, rows)
        values = [self.groups.numbers(inputs, rows).astype(np.int32)]
        for t, clusters in enumerate(self.clusters):
            cluster, far = clusters.nearest(x, band[:, t, 0])
            values += [
                cluster.astype(np.int32),
                far,
                *(part for level in band[:, t].T.swapaxes(0, 1) for part in level),
            ]
        return dict(zip(self.fields, values))


def band_names(target: int, level: int) -> list[str]:
    return [f"{part}_{target}_{level}" for part in ("lo", "centre", "hi")]


@dataclass(frozen=True)
class Assess:
    """How each method did: one output row for each row, target and level that has a label and a band.

    `interval` numbers the combinations of target and level.
    """

    scorer: Scorer
    distributions: list[Distribution] | None = None

    @cached_property
    def columns(self) -> list[Column]:
        return unique(Predict(self.scorer).columns + self.scorer.quantiles.labels + self.scorer.quantiles.weights)

    @cached_property
    def fields(self) -> dict[str, str]:
        each = {"miss": "int", "width": "double", "score": "double"}
        return {
            **{"row": "int", "interval": "int", "group": "int", "y": "double", "prediction": "double"},
            **{"crossed": "boolean", "collapsed": "boolean", CAVEAT: "string", "weight": "double", "crps": "double"},
            **{f"{method}_{name}": kind for method in METHODS for name, kind in each.items()},
        }

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        return {name: values for name, values in self.with_bounds(inputs, rows).items() if name in self.fields}

    def with_bounds(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        """The fields, and the model's own `lower` and `upper`."""
        quantiles, rule = self.scorer.quantiles, self.scorer.quantiles.rule
        scored = self.scorer.score(inputs, rows)
        raw, band, group = scored.raw_band, scored.band, scored.group
        y = np.stack([inputs[label] for label in quantiles.labels], axis=1)
        weight, whole = quantiles.weights_of(inputs, rows), np.zeros(y.shape)
        for t in range(0 if self.distributions is None else y.shape[1]):
            whole[:, t] = crps(y[:, t], rows_of(self.distributions or [], quantiles, scored, t).quantiles(CRPS_LEVELS))
        kept = np.isfinite(y)[:, :, None] & np.isfinite(band[..., 1]) & (weight > 0)[:, None, None]
        row, target, level = np.nonzero(kept)
        baseline = self.scorer.thresholds.baseline
        bounds = [
            (scored.lower, scored.upper),
            replace(rule, score="absolute", logged=None).intervals(
                band, rule.open_thresholds(baseline.shape, baseline)
            ),
            replace(rule, score="cqr").bounds(band, rule.open_thresholds(baseline.shape, 0.0)),
        ]
        label, alpha = y[row, target], np.array(rule.alphas)[level]
        out = {
            "row": row.astype(np.int32),
            "interval": (target * len(rule.alphas) + level).astype(np.int32),
            "group": group[row].astype(np.int32),
            "y": label,
            "weight": weight[row],
            "crps": whole[row, target],
            "prediction": scored.prediction[row, target],
            CAVEAT: scored.caveats.in_words(rows, self.scorer.caveat_names)[row],
            "lower": bounds[0][0][kept],
            "upper": bounds[0][1][kept],
            "crossed": ((raw[..., 0] - raw[..., 2]) * np.where(rule.shares > 0.5, -1, 1) > 0)[kept],
            "collapsed": (bounds[0][0] == bounds[0][1])[kept],
        }
        for method, (lower, upper) in zip(METHODS, bounds):
            lower, upper = lower[kept], upper[kept]
            out[f"{method}_miss"] = (label > upper).astype(np.int32) - (label < lower)
            out[f"{method}_width"] = rule.width(
                np.where(np.isin(row, scored.widened) & (method == "cqr"), out["prediction"], band[..., 1][kept]),
                lower,
                upper,
            )
            out[f"{method}_score"] = interval_score(label, lower, upper, alpha, rule.tails)
        return out
