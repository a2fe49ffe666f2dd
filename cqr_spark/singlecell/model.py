"""`CellModel`: intervals for each cell."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from pyspark.sql import DataFrame

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import as_list, refuse_unknown
from cqr_spark.doubt.caveats import CAVEAT
from cqr_spark.engines.spark.caveat_counts import CaveatCounts
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError, listing
from cqr_spark.model import BuiltOnTable, CQRModel
from cqr_spark.results import Drift, Evaluation
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings
from cqr_spark.singlecell.annotate import write_h5ad
from cqr_spark.singlecell.preparation import Preparation, Source
from cqr_spark.singlecell.recipe import INDICES, VALUES
from cqr_spark.singlecell.settings import CellInput
from cqr_spark.singlecell.sources import NUMBER, FileCells, open_source
from cqr_spark.storage.files import check_target
from cqr_spark.storage.paths import Location, refuse_overlap

_EXPLAINING = ["trace", "target", "alpha"]
_USUAL_SLICES = re.compile(r"cell[ _.]?type.*|sample([ _.]?id)?|donor([ _.]?id)?|batch", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class CellModel(BuiltOnTable):
    """Prediction intervals for each cell. `CellCQR.fit` and `cqr_spark.load` make one.

    Each method takes an .h5ad or 10x file or folder, an AnnData object, or a table with a column of counts.

    Examples
    --------
    >>> model = CellCQR(target="CD8a").fit("pbmc.h5ad")  # doctest: +SKIP
    >>> model.annotate("new.h5ad", "annotated.h5ad")  # doctest: +SKIP
    """

    preparation: Preparation
    model: CQRModel
    file_memory: dict[str, Any] = field(default_factory=dict)
    keywords: ClassVar[frozenset[str]] = frozenset(CellInput.model_fields)

    @property
    def settings(self) -> dict[str, Any]:
        return self.model.settings

    @takes(OutputSettings, CellInput)
    def transform(self, data: Any, *, prefix: str = "", **options: Any) -> DataFrame:
        """Return a Spark frame of `cell_id` and the `obs` columns, with `CD4_prediction`, `CD4_lower` and so on.

        Parameters
        ----------
        data : path, AnnData or table
            The cells to score.
        prefix : str, optional
            Put before the name of each new column.
        {settings}
        """
        rows = self.preparation.table(self._open(data, options, OutputSettings.model_fields), False)
        return self._without_features(self.model.transform(rows, prefix=prefix, **options)).drop(NUMBER)

    @takes(CellInput)
    def attribute(
        self, data: Any, *, target: str | None = None, alpha: float | None = None, prefix: str = "", **where: Any
    ) -> DataFrame:
        """Do as `transform`, and add the columns of `CQRModel.attribute`.

        Parameters
        ----------
        data : path, AnnData or table
            The cells to explain.
        target, alpha, prefix
            As for `CQRModel.attribute`.
        {settings}
        """
        rows = self.preparation.table(self._open(data, where), False)
        return self._without_features(self.model.attribute(rows, target=target, alpha=alpha, prefix=prefix)).drop(
            NUMBER
        )

    @takes(CellInput)
    def explain(
        self,
        data: Any,
        *,
        trace: bool = False,
        target: str | None = None,
        alpha: float | None = None,
        prefix: str = "",
        **where: Any,
    ) -> DataFrame:
        """Do as `transform`, and add the columns of `CQRModel.explain`.

        Parameters
        ----------
        data : path, AnnData or table
            The cells to explain.
        trace, target, alpha, prefix
            As for `CQRModel.explain`.
        {settings}
        """
        rows = self.preparation.table(self._open(data, where), False)
        explained = self.model.explain(rows, trace=trace, target=target, alpha=alpha, prefix=prefix)
        return self._without_features(explained).drop(NUMBER)

    @takes(CellInput)
    def annotate(
        self,
        data: Any,
        output: Location,
        *,
        explain: bool = False,
        overwrite: bool = False,
        prefix: str = "",
        max_caveats: float | None = None,
        **options: Any,
    ) -> dict[str, int]:
        """Write a copy of the input as .h5ad, with the results in ``obsm["cqr"]``, in the input's order.

        Return the number of cells that have each caveat.

        Parameters
        ----------
        data : path or AnnData
            The cells to score. They are never changed.
        output : str or path
            The file to write, as a path or a URI.
        explain : bool, default False
            Whether to give the columns of `explain`, which also takes `target` and `alpha`. Otherwise `quantiles`,
            `above` and `mean` may be given, as for `transform`.
        overwrite : bool, default False
            Whether `output` may be replaced.
        prefix : str, optional
            Put before the name of each new column, and of the `obsm` entry.
        max_caveats : float, optional
            Fail, and write nothing, if more than this share of the cells have a caveat.
        {settings}
        """
        output = os.fspath(output)
        refuse_overlap(
            output,
            input=os.fspath(data) if isinstance(data, str | os.PathLike) else None,
            proteins=options.get("proteins"),
        )
        check_target(output, overwrite)
        source = self._open(data, options, _EXPLAINING if explain else OutputSettings.model_fields)
        if not isinstance(source, FileCells) or options.get("trace"):
            raise CQRError("An .h5ad output needs a single-cell file as input, and cannot hold a trace. Write a table.")
        with plain_errors():
            rows = self.preparation.table(source, False)
            scored = (self.model.explain if explain else self.model.transform)(rows, prefix=prefix, **options)
            results = scored.select(*map(col, [NUMBER, *scored.columns[len(rows.columns) :]]))
            caveats = CaveatCounts(prefix + CAVEAT, max_caveats)
            write_h5ad(source.dataset.file, results, prefix + "cqr", output, overwrite, caveats)
        return caveats.by_cause

    @takes(CellInput)
    def evaluate(self, data: Any, *, by: str | list[str] | None = None, **where: Any) -> Evaluation:
        """Measure coverage and sharpness on cells whose targets were measured.

        Parameters
        ----------
        data : path, AnnData or table
            Cells that neither trained nor calibrated.
        by : str or list of str, optional
            `obs` columns to break the figures down by. By default, those named for cell type, sample, donor or batch.
        {settings}
        """
        source, s = self._open(data, where), self.model.settings
        usual = [name for name in source.obs_names if _USUAL_SLICES.fullmatch(name) or name in s["split_by"]]
        slices = as_list(by) or [name for name in usual if [name] != s["calibrate_by"]]
        with self.preparation.kept(source) as rows:
            evaluation = replace(self.model.evaluate(self._labelled(rows), by=slices), cells=True)
            _ = evaluation.sample
            return evaluation

    @takes(RecalibrationSettings, CellInput)
    def recalibrate(self, data: Any, *, match: Any = None, **options: Any) -> "CellModel":
        """Return a new model that is calibrated on other cells, such as a few measured ones of a new sample.

        Parameters
        ----------
        data : path, AnnData or table
            Cells that did not train. Those whose targets were not measured are left out.
        match : the same, optional
            Cells whose mix the calibration should match.
        {settings}
        """
        other = None if match is None else self.preparation.table(self._open(match, {}), False)
        with self.preparation.kept(self._open(data, options, RecalibrationSettings.model_fields)) as rows:
            return replace(self, model=self.model.recalibrate(self._labelled(rows), match=other, **options))

    @takes(DriftSettings, CellInput)
    def monitor(self, data: Any, **options: Any) -> Drift:
        """Test whether cells still look like the calibration cells. Where targets were measured, so is coverage.

        Parameters
        ----------
        data : path, AnnData or table
            The new cells.
        {settings}
        """
        with self.preparation.kept(self._open(data, options, DriftSettings.model_fields)) as rows:
            return self.model.monitor(rows, **options)

    def __repr__(self) -> str:
        return f"CellModel({self.model!r})"

    def _open(self, data: Any, options: dict[str, Any], others: Iterable[str] = ()) -> Source:
        """Take the keywords of `CellInput` out of `options`, where only `others` may remain."""
        refuse_unknown(options, [*CellInput.model_fields, *others])
        where = {name: options.pop(name) for name in CellInput.model_fields if name in options}
        return open_source(data, CellInput(**where), self.preparation.remembered)

    def _labelled(self, rows: DataFrame) -> DataFrame:
        if absent := [f"{t.kind}:{t.name}" for t in self.preparation.targets if t.label not in SparkTable(rows).header]:
            raise CQRError(
                f"These cells have no values for {listing(absent)}. If proteins are in another file, set proteins."
            )
        return rows

    def _without_features(self, rows: DataFrame) -> DataFrame:
        expression, embedding = self.preparation.expression, self.preparation.embedding
        made = {INDICES.name, VALUES.name, *(expression.names if expression else [])}
        made |= {name for name in self.model.features if name.startswith(f"{embedding} ")}
        return rows.select(*(col(name) for name in rows.columns if name not in made))
