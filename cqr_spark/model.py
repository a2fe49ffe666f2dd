"""`Model`, which every fitted model is; `CQRModel`, the model of a table; and `load`, which opens any of them."""

import os
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import as_list
from cqr_spark.engines import open_table
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError, listing
from cqr_spark.results import Drift, Evaluation
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.state import State
from cqr_spark.settings import DriftSettings, RecalibrationSettings, Settings
from cqr_spark.storage import store
from cqr_spark.storage.paths import Location


def load(path: Location, *, generation: int | None = None) -> "Model":
    """Open a saved model of any kind: a table model, a forecaster or a cell model.

    A table model at an ordinary path needs no Spark. Nothing is unpickled, so loading runs no code from the file.

    Parameters
    ----------
    path : str or path
        The folder that `save` or the `fit` job wrote, as a path or a URI.
    generation : int, optional
        Which save to open, counted from 1. By default, the newest.

    Examples
    --------
    >>> model.save("price_model")
    >>> load("price_model").targets
    ['price']
    """
    return store.load(path, generation)


class Model(ABC):
    """A fitted and calibrated model of any kind. It never changes: `recalibrate` returns a new one.

    Attributes
    ----------
    settings : dict
        What it was fitted with.
    summary : dict
        Counts of the rows that trained, calibrated or were left out.
    file_memory : dict
        What a job settled about the model's CSV files. Later jobs read theirs in the same way.
    """

    keywords: ClassVar[frozenset[str]] = frozenset()
    """The keywords that its methods take beyond those of every model."""
    scores_without_spark: ClassVar[bool] = False

    if TYPE_CHECKING:  # Each kind has these as a field or as a property.

        @property
        def settings(self) -> dict[str, Any]: ...
        @property
        def summary(self) -> dict[str, Any]: ...
        @property
        def state(self) -> State: ...
        @property
        def file_memory(self) -> dict[str, Any]: ...

    @property
    def targets(self) -> list[str]:
        """The names of what it predicts."""
        return self.state.scorer.quantiles.targets

    @property
    def alphas(self) -> list[float]:
        """For each level, the share of rows that may be missed."""
        return self.state.scorer.quantiles.rule.alphas

    @property
    def features(self) -> list[str]:
        """The names of its features."""
        return [feature.column.name for feature in self.state.scorer.quantiles.encoder.features]

    @property
    def columns(self) -> list[Column]:
        """The columns that it reads from a table, each with a `name` and the `kind` that it is read as."""
        return self.state.columns

    @property
    def thresholds(self) -> pd.DataFrame:
        """One row for each target, level, side and group. The threshold `q` is the `k`-th smallest of `n` scores."""
        scorer = self.state.scorer
        return scorer.thresholds.table(scorer.quantiles.rule, self.targets, scorer.groups.names)

    @property
    def q_hat(self) -> float:
        """The threshold of a model that has only one."""
        thresholds = self.thresholds
        if len(thresholds) > 1:
            raise CQRError(f"This model has {len(thresholds):,} thresholds, not one q_hat. See `model.thresholds`.")
        return float(thresholds["q"].iloc[0])

    @abstractmethod
    def transform(self, data: Any, *, prefix: str = "") -> Any:
        """Return a table with `prediction`, `lower` and `upper`."""

    @abstractmethod
    def explain(
        self,
        data: Any,
        /,
        *,
        trace: bool = False,
        target: str | None = None,
        alpha: float | None = None,
        prefix: str = "",
    ) -> Any:
        """Do as `transform`, and also say how much of each width is reducible."""

    @abstractmethod
    def evaluate(self, data: Any, *, by: str | list[str] | None = None) -> Evaluation:
        """Measure coverage and sharpness on labelled rows."""

    @abstractmethod
    def monitor(self, *table: Any, **settings: Any) -> Drift:
        """Test whether rows still look like the calibration rows."""

    @abstractmethod
    def recalibrate(self, *table: Any, **settings: Any) -> Self:
        """Return a new model that is calibrated on other rows, without training."""

    def clusters(self, *, target: str | None = None, alpha: float | None = None) -> pd.DataFrame:
        """Describe each calibration cluster: its size, its own threshold, its coverage, and what sets it apart.

        Parameters
        ----------
        target, alpha : optional
            Which target and level, where the model has several.

        Examples
        --------
        >>> list(model.clusters())
        ['cluster', 'size', 'threshold', 'coverage', 'features']
        """
        return self.state.cluster_profile(self._own_name(target), alpha)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the model to a folder.

        Parameters
        ----------
        path : str or path
            The folder, as a path or a URI.
        overwrite : bool, default False
            Whether a model may be there already. It then stays, as an earlier generation.

        Examples
        --------
        >>> model.save("saved_model", overwrite=True)
        """
        store.save(path, self, overwrite)

    @classmethod
    def load(cls, path: Location, *, generation: int | None = None) -> Self:
        """Do as `cqr_spark.load`, and refuse a model of another kind."""
        model = load(path, generation=generation)
        if not isinstance(model, cls):
            found = type(model).__name__
            raise CQRError(f"{os.fspath(path)!r} holds a {found}, not a {cls.__name__}. Open it with cqr_spark.load.")
        return model

    def _own_name(self, target: str | None) -> str | None:
        """Return what the fitted state calls a target."""
        if target not in self.targets:
            return target
        return self.state.scorer.quantiles.targets[self.targets.index(str(target))]

    def _repr_html_(self) -> str:
        from cqr_spark.report.evaluation_page import model_summary

        return model_summary(self)


@dataclass(frozen=True, eq=False, repr=False)
class CQRModel(Model):
    """Prediction intervals for the rows of a table. `CQR.fit` and `cqr_spark.load` make one.

    Each method takes a Spark, pandas, Polars or Arrow table, and only a Spark frame needs Spark.

    Examples
    --------
    >>> model = CQR(target="price").fit(houses)
    >>> model.transform(new_houses)[["lower", "upper"]].shape
    (500, 2)
    """

    settings: dict[str, Any]
    summary: dict[str, Any]
    state: State
    file_memory: dict[str, Any] = field(default_factory=dict)
    scores_without_spark: ClassVar[bool] = True

    def transform(self, data: Any, *, prefix: str = "") -> Any:
        """Return every row and column of a table, with `prediction`, `lower`, `upper` and `caveat`.

        `caveat` is null unless the row is unlike the calibration rows. It then says why, as in `missing: area`, and
        the interval is wider by as much as that matters.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            The rows to score. The result is a table of the same kind.
        prefix : str, optional
            Put before the name of each new column.

        Examples
        --------
        >>> list(model.transform(new_houses, prefix="price_"))[-4:]
        ['price_prediction', 'price_lower', 'price_upper', 'price_caveat']
        """
        return self._open(data).with_results(self.state.predict_task, self.columns, prefix)

    def explain(
        self, data: Any, *, trace: bool = False, target: str | None = None, alpha: float | None = None, prefix: str = ""
    ) -> Any:
        """Do as `transform`, and also say what calibrating on each row's neighbours alone would change.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            The rows to explain. The result is a table of the same kind.
        trace : bool, default False
            Also give the width after each cluster is removed, and each cluster's contribution.
        target, alpha : optional
            Which target and level, where the model has several.
        prefix : str, optional
            Put before the name of each new column.

        Examples
        --------
        >>> explained = model.explain(new_houses)
        >>> bool(explained["reducible_share"].between(0, 1).all())
        True
        """
        return self._open(data).with_results(self.state.explain_task(trace, target, alpha), self.columns, prefix)

    @shown_in_notebooks()
    def evaluate(self, data: Any, *, by: str | list[str] | None = None) -> Evaluation:
        """Measure coverage and sharpness on labelled rows: overall, by group, by caveat, and by decile.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            Rows that have the target, and that neither trained nor calibrated.
        by : str or list of str, optional
            More columns to break the figures down by. One of many numbers or dates is cut into deciles.

        Examples
        --------
        >>> evaluation = model.evaluate(new_houses, by="town")
        >>> evaluation.by("town")["value"].tolist()
        ['Aue', 'Bonn', 'Celle']
        """
        from cqr_spark.fitting.evaluation import evaluate, sample_for_report

        table, scorer = self._open(data), self.state.scorer
        with table.plain_errors():
            metrics, left_out = evaluate(table, scorer, as_list(by))
        return Evaluation(self, metrics, left_out, lambda: sample_for_report(table, scorer))

    @takes(DriftSettings)
    @shown_in_notebooks()
    def monitor(self, data: Any, **settings: Any) -> Drift:
        """Test whether rows still look like the calibration rows. If they have the target, coverage is tested too.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            The new rows.
        {settings}

        Examples
        --------
        >>> model.monitor(new_houses.assign(price=new_houses["price"] + 10)).drifted
        True
        """
        from cqr_spark.fitting.drift import drift_tests
        from cqr_spark.fitting.monitoring import count_windows

        s, table, state = DriftSettings(**settings), self._open(data), self.state
        with table.plain_errors():
            counts = count_windows(table, state.scorer, [one.clusters for one in state.localisations], s, state.bins)
        return Drift(self, *drift_tests(counts, state, s.false_alarm), s.false_alarm, counts.caveats)

    @takes(RecalibrationSettings)
    @shown_in_notebooks()
    def recalibrate(self, data: Any, *, match: Any = None, **settings: Any) -> "CQRModel":
        """Return a new model with the same bands, whose thresholds and clusters come from other rows.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            Labelled rows. Any that trained the model are left out, and the others all calibrate.
        match : table, optional
            Unlabelled rows. Each calibration cluster is weighted to the share that it has among them.
        {settings}

        Examples
        --------
        >>> model.recalibrate(new_houses, calibrate_by="town").thresholds["group"].tolist()
        ['Aue', 'Bonn', 'Celle', '(small groups)']
        """
        from cqr_spark.fitting.calibration import recalibrate

        how, table = RecalibrationSettings(**settings), self._open(data)
        settings = self.settings | ({} if how.calibrate_by is None else {"calibrate_by": how.calibrate_by})
        with warnings.catch_warnings(action="ignore"):  # What there was to say of these settings was said at fit.
            s = Settings(**settings | {"quantile_model": None})
        other = None if match is None else self._open(match)
        with table.plain_errors():
            state, counts = recalibrate(self.state, table, s, how, other)
        kept = {
            key: self.summary[key]
            for key in ("training_rows", "training_copies", "columns_left_out")
            if key in self.summary
        }
        return CQRModel(settings, kept | counts, state, self.file_memory)

    def __repr__(self) -> str:
        rows = self.summary["calibration_rows"]
        return f"CQRModel(target={listing(self.targets)}, alpha={listing(self.alphas)}, calibrated on {rows:,} rows)"

    def _open(self, data: Any) -> Table:
        return open_table(data, self.state.time_zone)


class BuiltOnTable(Model):
    """A model that turns its own kind of input into a table, and scores that with `model`."""

    model: CQRModel

    @property
    def summary(self) -> dict[str, Any]:
        return self.model.summary

    @property
    def state(self) -> State:
        return self.model.state
