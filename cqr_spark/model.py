"""`CQRModel`, the model of a table; and the base of the models that are built on one."""

import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cqr_spark.base import Model
from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import as_list
from cqr_spark.engines import open_table
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import listing
from cqr_spark.results import Drift, Evaluation
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.scoring.state import State
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings, Settings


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

    @takes(OutputSettings)
    def transform(self, data: Any, *, prefix: str = "", **outputs: Any) -> Any:
        """Return every row and column of a table, with `prediction`, `lower`, `upper` and `caveat`.

        `caveat` is null unless the row is unlike the calibration rows. It then says why, as in `missing: area`, and
        the interval is wider by as much as that matters.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            The rows to score. The result is a table of the same kind.
        prefix : str, optional
            Put before the name of each new column.
        {settings}

        Examples
        --------
        >>> list(model.transform(new_houses, prefix="price_"))[-4:]
        ['price_prediction', 'price_lower', 'price_upper', 'price_caveat']
        >>> list(model.transform(new_houses, quantiles=[0.5, 0.975], above=30, mean=True))[-4:]
        ['p50', 'p97_5', 'prob_above_30', 'mean']
        """
        task = self.state.outputs_task(**dict(OutputSettings(**outputs)))
        return self._open(data).with_results(task, self.columns, prefix)

    def attribute(self, data: Any, *, target: str | None = None, alpha: float | None = None, prefix: str = "") -> Any:
        """Return what `transform` does, and say why each interval is as wide as it is.

        The width is `base_width`, which is the same for all rows, plus each `width_from_{feature}`, plus
        `width_from_others`. A part is negative where the row's value of that feature narrows its interval.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            The rows to explain. The result is a table of the same kind.
        target, alpha : optional
            One target, or one level. By default, all that the model has.
        prefix : str, optional
            Put before the name of each new column.

        Examples
        --------
        >>> parts = model.attribute(new_houses).filter(like="width_from_")
        >>> parts.abs().mean().idxmax()
        'width_from_area'
        """
        return self._open(data).with_results(self.state.attribute_task(target, alpha), self.columns, prefix)

    def explain(
        self, data: Any, *, trace: bool = False, target: str | None = None, alpha: float | None = None, prefix: str = ""
    ) -> Any:
        """Return what `transform` does, and say what calibrating on each row's neighbours alone would change.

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
        from cqr_spark.fitting.weights import for_judging

        table, scorer = self._open(data), self.state.scorer
        with table.plain_errors():
            scorer = for_judging(table, scorer, range(len(self.targets)))
            metrics, left_out = evaluate(table, scorer, self.state.distributions, as_list(by))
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
            counts = count_windows(table, state.scorer, state.clusters, s, state.bins)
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
            Unlabelled rows. Each calibration row is weighted by how much commoner rows like it are among them.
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
