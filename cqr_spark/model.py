"""`CQRModel`: a fitted, calibrated model, and all that can be asked of it."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cqr_spark.blobs import saved
from cqr_spark.errors import CQRError, listing, suggestion
from cqr_spark.localise.localisation import Localisation
from cqr_spark.localise.profile import cluster_profile
from cqr_spark.quantile_models.columns import Column
from cqr_spark.results import Drift, Evaluation, model_html
from cqr_spark.scorer import Quantiles, Scorer
from cqr_spark.settings import DriftSettings, RecalibrationSettings, Settings
from cqr_spark.storage import store
from cqr_spark.tasks import Explain, Predict, Task, on_pandas
from cqr_spark.validation import as_list, fold

if TYPE_CHECKING:
    from cqr_spark.spark.inputs import Table
    from cqr_spark.spark.labels import Census


@saved("model")
@dataclass(frozen=True, eq=False)
class CQRModel:
    """Made by `CQR.fit` or `CQRModel.load`. It never changes: `recalibrate` returns a new one."""

    settings: dict[str, Any]
    """What it was fitted with."""
    summary: dict[str, Any]
    """Counts of the rows used and left out, and how the command read them."""
    scorer: Scorer
    localisations: list[Localisation]
    adaptive_alphas: np.ndarray | None = field(default=None)
    """[target, level]: where the adaptive level stands, before it is clipped to what the rows can support."""

    @property
    def targets(self) -> list[str]:
        return self.scorer.quantiles.targets

    @property
    def alphas(self) -> list[float]:
        return self.scorer.quantiles.rule.alphas

    @property
    def features(self) -> list[str]:
        return [feature.column.name for feature in self.scorer.quantiles.encoder.features]

    @property
    def columns(self) -> list[Column]:
        """What a table must have to be scored."""
        return self.scorer.quantiles.required + self.scorer.groups.columns

    @property
    def thresholds(self) -> pd.DataFrame:
        """Each threshold `q`, which is the `k`-th smallest of `n` scores."""
        return self.scorer.thresholds.table(self.scorer.quantiles.rule, self.targets, self.scorer.groups.names)

    @property
    def q_hat(self) -> float:
        thresholds = self.thresholds
        if len(thresholds) > 1:
            raise CQRError(f"This model has {len(thresholds):,} thresholds, not one q_hat. See `model.thresholds`.")
        return float(thresholds["q"].iloc[0])

    def transform(self, data: Any, *, prefix: str = "") -> Any:
        """Every row and column of a Spark or pandas frame, with `prediction`, `lower` and `upper`."""
        return self.apply(self.predict_task, data, prefix)

    def explain(
        self, data: Any, *, trace: bool = False, target: str | None = None, alpha: float | None = None, prefix: str = ""
    ) -> Any:
        """`transform` for one target and level, with what calibrating on each row's neighbours would change."""
        return self.apply(self.explain_task(trace, target, alpha), data, prefix)

    def explain_task(self, trace: bool, target: str | None, alpha: float | None) -> Explain:
        key = (*self.position(target, alpha), trace)
        if key not in self._explain:
            self._explain.clear()
            self._explain[key] = Explain(self.scorer.only(key[0]), self.localisations[key[0]], key[1], trace)
        return self._explain[key]

    def clusters(self, *, target: str | None = None, alpha: float | None = None) -> pd.DataFrame:
        """Each calibration cluster: its size, own threshold, coverage under the model's, and what sets it apart."""
        t, level = self.position(target, alpha)
        quantiles, calibrated_at = self.scorer.quantiles, self.scorer.thresholds.alphas[t, level]
        return cluster_profile(quantiles.rule, calibrated_at, self.localisations[t], level, quantiles.encoder)

    def evaluate(self, data: Any, *, by: str | list[str] | None = None) -> Evaluation:
        """Coverage and sharpness on labelled rows: overall, by group, by the columns in `by`, and by decile."""
        from cqr_spark.spark.evaluation import evaluate, sample_for_report
        from cqr_spark.spark.session import plain_errors

        table = self._table(data, *as_list(by))
        with plain_errors():
            metrics, left_out = evaluate(table, self.scorer, as_list(by))
        return Evaluation(self, metrics, left_out, lambda: sample_for_report(table, self.scorer))

    def monitor(self, data: Any, **settings: Any) -> Drift:
        """Test whether rows still look like the calibration rows. Takes the keywords of `DriftSettings`."""
        from cqr_spark.drift import drift_tests
        from cqr_spark.spark.monitoring import count_windows
        from cqr_spark.spark.session import plain_errors

        s = DriftSettings(**settings)
        with plain_errors():
            counts = count_windows(
                self._table(data, s.time_col), self.scorer, [one.clusters for one in self.localisations], s
            )
        return Drift(self, drift_tests(counts, self.scorer, self.localisations, s.false_alarm), s.false_alarm)

    def recalibrate(self, data: Any, *, match: Any = None, **settings: Any) -> "CQRModel":
        """A new model with the same bands, calibrated on `data`. Takes the keywords of `RecalibrationSettings`.

        With `match`, an unlabelled table, each calibration cluster is weighted to the share that it has there.
        """
        from cqr_spark.spark.evaluation import miss_rates
        from cqr_spark.spark.session import plain_errors

        s = RecalibrationSettings(**settings)
        table = self._table(data, *(s.calibrate_by or []))
        kept: dict[str, Any] = {
            key: self.summary[key] for key in ("training_rows", "columns_left_out", "csv") if key in self.summary
        }
        settings = self.settings | ({} if s.calibrate_by is None else {"calibrate_by": s.calibrate_by})
        with warnings.catch_warnings(action="ignore"):  # What there was to say of these settings was said at fit.
            fitted_with = Settings(**settings | {"quantile_model": None})
        with plain_errors():
            alphas = None
            if s.adaptive:  # Gibbs and Candès (2021), with a window of rows for a step.
                wanted = np.tile(self.alphas, (len(self.targets), 1))
                alphas = wanted if self.adaptive_alphas is None else self.adaptive_alphas
                alphas = alphas + s.step_size * np.nan_to_num(wanted - miss_rates(table, self.scorer))
            other = None if match is None else self._table(match)
            new = self.calibrated(fitted_with, self.scorer.quantiles, table, kept, None, alphas, other)
        return CQRModel(settings, new.summary, new.scorer, new.localisations, alphas)

    @classmethod
    def calibrated(
        cls,
        s: Settings,
        quantiles: Quantiles,
        table: "Table",
        summary: dict[str, Any],
        census: "Census | None" = None,
        alphas: np.ndarray | None = None,
        match: "Table | None" = None,
    ) -> "CQRModel":
        """The last step of `CQR.fit`, and all of `recalibrate`."""
        from cqr_spark.spark.calibration import calibrate, labels_of
        from cqr_spark.spark.labels import take_census

        rule, labels = quantiles.rule, labels_of(quantiles)
        if census is None:
            for column in quantiles.required:
                table.header.bind(column)
            census = take_census(table, labels, [Column(name, "text") for name in s.calibrate_by], rule)
            summary = summary | {"unlabelled_rows": census.report(labels, rule, "table")}
        if alphas is None:
            alphas = np.tile(rule.alphas, (len(quantiles.targets), 1))
        else:  # An adaptive level may ask for more than any score can give. It then gets the largest.
            least = np.ceil(1e6 * len(rule.sides) / (census.counts.sum(axis=0, keepdims=True).T + 1)) / 1e6
            alphas = np.clip(alphas.round(6), least, 0.99)
        scorer, localisations = calibrate(table, quantiles, census, s, alphas, match)
        return cls(s.model_dump(), summary | {"calibration_rows": census.labelled}, scorer, localisations)

    def save(self, path: store.Location, *, overwrite: bool = False) -> None:
        """Write to a folder. Overwriting adds a generation, so the earlier model stays whole whatever happens."""
        store.save(path, "CQRModel", {"model": self}, overwrite)

    @classmethod
    def load(cls, path: store.Location, *, generation: int | None = None) -> "CQRModel":
        """From an ordinary path this needs no Spark."""
        return store.Saved(path, generation).part("model", "CQRModel")

    def position(self, target: str | None, alpha: float | None) -> tuple[int, int]:
        """Where a target and level stand among the model's. Either may be None if there is only one."""
        for name, value, known in (("target", target, self.targets), ("alpha", alpha, self.alphas)):
            if value is None and len(known) > 1:
                raise CQRError(f"This model has several values of {name}: {listing(known)}. Choose one with {name}.")
            if value is not None and value not in known:
                raise CQRError(f"This model has no {name} {value!r}. {suggestion(str(value), map(str, known))}")
        return 0 if target is None else self.targets.index(target), 0 if alpha is None else self.alphas.index(alpha)

    def __repr__(self) -> str:
        rows = self.summary["calibration_rows"]
        return f"CQRModel(target={listing(self.targets)}, alpha={listing(self.alphas)}, calibrated on {rows:,} rows)"

    def _repr_html_(self) -> str:
        return model_html(self)

    @cached_property
    def predict_task(self) -> Predict:
        return Predict(self.scorer)

    @cached_property
    def _explain(self) -> dict[tuple[int, int, bool], Explain]:
        """The last task made, whose tables are worth keeping between calls on small frames."""
        return {}

    def _table(self, data: Any, *also: str | None) -> "Table":
        from cqr_spark.spark.inputs import Table, as_spark

        needed = set(map(fold, [*(column.name for column in self.columns), *self.targets, *also]))
        return Table(as_spark(data, lambda name: fold(name) in needed), self.scorer.quantiles.time_zone)

    def apply(self, task: Task, data: Any, prefix: str = "") -> Any:
        if isinstance(data, pd.DataFrame):
            return on_pandas(task, data, self.columns, self.scorer.quantiles.time_zone, prefix)
        from cqr_spark.spark.udf import add_fields

        return add_fields(self._table(data), task, self.columns, prefix)
