"""`Model`, which every fitted model is; and `load`, which opens any of them."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from cqr_spark.errors import CQRError
from cqr_spark.results import Drift, Evaluation
from cqr_spark.schema.columns import Column
from cqr_spark.scoring.state import State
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
        """One row for each target, level, side and group. The threshold `q` is the `k`-th smallest of `n` scores.

        Where rows have weights, `k` is null, and `effective_n` says how many equal rows they are worth.
        """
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
        """Return what `transform` does, and say how much of each width is reducible."""

    def attribute(self, data: Any, *, target: str | None = None, alpha: float | None = None, prefix: str = "") -> Any:
        """Return what `transform` does, and give each width as a base plus a part for each feature."""
        raise CQRError(f"A {type(self).__name__} cannot attribute its widths to features. Use `explain`.")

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
