"""`CellModel`: intervals for each cell."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import as_list, fold, refuse_unknown
from cqr_spark.doubt.caveats import CAVEAT, Tally
from cqr_spark.engines import is_spark, open_beside, open_table
from cqr_spark.errors import CQRError, listing, suggestion
from cqr_spark.localise.localisation import Localisation
from cqr_spark.model import BuiltOnTable, CQRModel
from cqr_spark.results import Drift, Evaluation
from cqr_spark.scoring.tasks import Task
from cqr_spark.settings import DriftSettings, OutputSettings, RecalibrationSettings
from cqr_spark.singlecell.annotate import add_to_obs, write_h5ad
from cqr_spark.singlecell.calls import ForCells, Scoring
from cqr_spark.singlecell.files import FileCells
from cqr_spark.singlecell.opening import is_object
from cqr_spark.singlecell.places import sample_paths
from cqr_spark.singlecell.preparation import Preparation, kinds_of
from cqr_spark.singlecell.recipe import Recipe
from cqr_spark.singlecell.reference import KIND
from cqr_spark.singlecell.settings import CallSettings, CellInput
from cqr_spark.singlecell.sources import Source, open_source
from cqr_spark.singlecell.staining import restained
from cqr_spark.storage.files import check_target
from cqr_spark.storage.paths import Location, refuse_overlap

_OUTPUTS = [*OutputSettings.model_fields, *CallSettings.model_fields]
_EXPLAINING = ["trace", "target", "alpha"]
_USUAL_SLICES = re.compile(r"cell[ _.]?type.*|sample([ _.]?id)?|donor([ _.]?id)?|batch", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class CellModel(BuiltOnTable):
    """Prediction intervals for each cell. `CellCQR.fit` and `cqr_spark.load` make one.

    Each method takes a file, a folder or a pattern, an AnnData or a MuData, a list of those, or a table with a column
    of counts. Files and Spark frames give a Spark frame. Objects give a pandas frame, and need no Spark.

    Examples
    --------
    >>> model = CellCQR(target="protein:*").fit(reference)  # doctest: +SKIP
    >>> model.annotate(query, calls=True)  # doctest: +SKIP
    """

    preparation: Preparation
    model: CQRModel
    file_memory: dict[str, Any] = field(default_factory=dict)
    watched: list[Localisation] | None = None
    """Where thinned copies calibrated too: the clusters of the cells themselves, for `monitor`."""
    keywords: ClassVar[frozenset[str]] = frozenset([*CellInput.model_fields, *CallSettings.model_fields])

    @property
    def settings(self) -> dict[str, Any]:
        return self.model.settings

    @property
    def gates(self) -> dict[str, float]:
        """For each target, the value above which a cell is called positive. It was found in the reference."""
        scales = self.preparation.scales
        return dict(zip(self.targets, scales.gates.tolist())) if scales else {}

    @takes(OutputSettings, CallSettings, CellInput)
    def transform(self, data: Any, *, prefix: str = "", **options: Any) -> Any:
        """Return `cell_id` and the `obs` columns, with `CD4_prediction`, `CD4_lower` and so on, and the predicted type.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            The cells to score.
        prefix : str, optional
            Put before the name of each new column.
        {settings}
        """
        source = self._open(data, options, _OUTPUTS)
        return source.table(self._recipes(source), self._predicting(prefix, **options))

    @takes(CellInput)
    def attribute(
        self, data: Any, *, target: str | None = None, alpha: float | None = None, prefix: str = "", **where: Any
    ) -> Any:
        """Return what `transform` does, with the columns of `CQRModel.attribute`.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            The cells to explain.
        target, alpha, prefix
            As for `CQRModel.attribute`.
        {settings}
        """
        source = self._open(data, where)
        return source.table(self._recipes(source), self._scoring(self.state.attribute_task(target, alpha), prefix))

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
    ) -> Any:
        """Return what `transform` does, with the columns of `CQRModel.explain`.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            The cells to explain.
        trace, target, alpha, prefix
            As for `CQRModel.explain`.
        {settings}
        """
        source = self._open(data, where)
        return source.table(self._recipes(source), self._scoring(self.state.explain_task(trace, target, alpha), prefix))

    @takes(CellInput)
    def annotate(
        self,
        data: Any,
        output: Location | None = None,
        *,
        explain: bool = False,
        overwrite: bool = False,
        prefix: str = "",
        max_caveats: float | None = None,
        **options: Any,
    ) -> dict[str, int]:
        """Add the results to the `obs` of an AnnData, or of a MuData's RNA; or write a copy of the input as .h5ad.

        A copy has them in ``obsm["cqr"]``, in the input's order. Return the number of cells that have each caveat.

        Parameters
        ----------
        data : path, AnnData or MuData
            The cells to score.
        output : str or path, optional
            The file to write, as a path or a URI. With one, `data` is not changed.
        explain : bool, default False
            Whether to give the columns of `explain`, which also takes `target` and `alpha`. Otherwise `quantiles`,
            `above`, `mean`, `calls` and `gates` may be given, as for `transform`.
        overwrite : bool, default False
            Whether `output` may be replaced, or columns of `obs` that this method did not add.
        prefix : str, optional
            Put before the name of each new column, and of the `obsm` entry.
        max_caveats : float, optional
            Fail, and write nothing, if more than this share of the cells have a caveat.
        {settings}
        """
        if output is None and not is_object(data):
            raise CQRError("Only an AnnData or a MuData can be annotated in place. For a file, give output.")
        if output is not None:
            given = data if isinstance(data, list | tuple) else [data]
            paths = [os.fspath(one) for one in given if isinstance(one, str | os.PathLike)]
            for path in [*paths, *(str(one) for own in paths for one in sample_paths(own)), None]:
                refuse_overlap(os.fspath(output), input=path, proteins=options.get("proteins"))
            check_target(os.fspath(output), overwrite)
        source = self._open(data, options, _EXPLAINING if explain else _OUTPUTS)
        table = "Ask for a table: a Parquet or CSV output, or from Python `transform` or `explain`."
        if not isinstance(source, FileCells):
            raise CQRError(f"An .h5ad output needs a single-cell file as input. {table}")
        if options.get("trace"):
            raise CQRError(f"An AnnData cannot hold a trace. {table}")
        if len(source.parts) > 1:
            raise CQRError(f"These are {len(source.parts):,} samples. Annotate each sample in turn. Or: {table}")
        task = explain and self.state.explain_task(False, options.get("target"), options.get("alpha"))
        scoring = self._scoring(task, prefix) if task else self._predicting(prefix, **options)
        file, caveats = source.parts[0].dataset.file, Tally(prefix + CAVEAT, max_caveats)
        with errors_of(results := source.table(self._recipes(source), scoring, narrow=True)):
            if output is None:
                caveats.count(results[caveats.column])
                add_to_obs(file.data, results, [f"{prefix}{name}_" for name in self.targets], overwrite)
            else:
                write_h5ad(file, results, prefix + "cqr", os.fspath(output), overwrite, caveats)
        return caveats.by_cause

    @takes(CellInput)
    def evaluate(self, data: Any, *, by: str | list[str] | None = None, **where: Any) -> Evaluation:
        """Measure coverage and sharpness on cells whose targets were measured.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            Cells that neither trained nor calibrated.
        by : str or list of str, optional
            `obs` columns to break the figures down by. By default, those named for cell type, sample, donor or batch.
        {settings}
        """
        source, s = self._open(data, where, asked=as_list(by)), self.settings
        named = set(map(fold, s["split_by"] + s["calibrate_by"]))
        usual = [name for name in source.parts[0].obs_names if _USUAL_SLICES.fullmatch(name) or fold(name) in named]
        groups = [column.name for column in self.state.scorer.groups.columns]
        with self._labelled(source) as rows:
            slices = as_list(by) or [name for name in usual if [name] != groups]
            evaluation = replace(self.model.evaluate(rows, by=slices), cells=True)
            _ = evaluation.sample
            return evaluation

    @takes(RecalibrationSettings, CellInput)
    def recalibrate(self, data: Any, *, match: Any = None, **options: Any) -> "CellModel":
        """Return a new model that is calibrated on other cells, such as a few measured ones of a new sample.

        If their proteins are clearly higher or lower than the reference's, predictions and gates move to their units.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            Cells that did not train. Those whose targets were not measured are left out.
        match : the same, optional
            Cells whose mix the calibration should match.
        {settings}
        """
        source, reference = self._open(data, options, RecalibrationSettings.model_fields), self.preparation.reference
        asked = RecalibrationSettings(**options).calibrate_by
        by = self.settings["calibrate_by"] if asked is None else asked
        if reference:
            own = [KIND if fold(name) == fold(reference.label or KIND) else name for name in by]
            options["calibrate_by"] = list(dict.fromkeys([KIND, *own])) if asked is None else own
        # Labels sharpen a cell's features, so those of cells that have them cannot be matched to those that have none.
        kinds = list(reference.kinds[: 2 if match is None else 1].ravel()) if reference else []
        others = None if match is None else self._open(match, {})
        matched = others and others.table(self._recipes(others, False, kinds))
        model, scales = self.model, self.preparation.scales
        with self._labelled(source, kinds) as rows:
            if matched is not None and is_spark(matched) != is_spark(rows):
                matched = open_beside(open_table(rows), matched).frame  # type: ignore[attr-defined]
            if scales:
                moves = not options.get("adaptive")
                model, scales = restained(model, scales, self.preparation.targets, open_table(rows), moves)
            model = model.recalibrate(rows, match=matched, **options)
        model = replace(model, settings=model.settings | {"calibrate_by": by})
        return CellModel(replace(self.preparation, scales=scales), model, self.file_memory)

    @takes(DriftSettings, CellInput)
    def monitor(self, data: Any, **options: Any) -> Drift:
        """Test whether cells still look like the calibration cells. Where targets were measured, so is coverage.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            The new cells.
        {settings}
        """
        source, model = self._open(data, options, DriftSettings.model_fields), self.model
        if self.watched:
            model = replace(model, state=replace(self.state, localisations=self.watched))
        kinds = [] if self.watched else kinds_of(self.state.scorer)
        with _kept(source.table(self._recipes(source, True, kinds))) as rows:
            return model.monitor(rows, **options)

    def __repr__(self) -> str:
        return f"CellModel({self.model!r})"

    def _open(
        self, data: Any, options: dict[str, Any], others: Iterable[str] = (), asked: Iterable[str] = ()
    ) -> Source:
        """Take the keywords of `CellInput` out of `options`, where only `others` may remain."""
        refuse_unknown(options, [*CellInput.model_fields, *others])
        where = {name: options.pop(name) for name in CellInput.model_fields if name in options}
        named = [*asked, *(column.name for column in self.columns), *self.settings["calibrate_by"], *self.targets]
        return open_source(data, CellInput(**where), self.preparation.remembered, named)

    def _recipes(self, source: Source, labelled: bool = False, kinds: list[str] | None = None) -> list[Recipe]:
        scorer = self.state.scorer
        kinds = kinds_of(scorer) if kinds is None else kinds
        return [self.preparation.recipe(part, scorer, labelled, kinds) for part in source.parts]

    def _predicting(self, prefix: str, **options: Any) -> Scoring:
        how = CallSettings(**{name: options.pop(name) for name in CallSettings.model_fields if name in options})
        for name in (name for name in how.gates if name not in self.targets):
            raise CQRError(f"gates names {name!r}, which is not a target. {suggestion(name, self.targets)}")
        if how.calls and not self.gates:
            raise CQRError("This model was saved in format 1, which has no gates. Give them as gates, or fit again.")
        gates = (self.gates if how.calls else {}) | how.gates
        return self._scoring(self.state.outputs_task(**dict(OutputSettings(**options))), prefix, gates)

    def _scoring(self, task: Task, prefix: str, gates: dict[str, float] | None = None) -> Scoring:
        reference = self.preparation.reference
        predicted = f"predicted_{reference.label or 'cluster'}" if reference else None
        task = ForCells(task, self.state.scorer, predicted, gates or {}, bool(self.settings["calibrate_by"]))
        return Scoring(task, self.columns, self.state.time_zone, prefix)

    def _labelled(self, source: Source, kinds: list[str] | None = None) -> AbstractContextManager[Any]:
        rows = source.table(self._recipes(source, True, kinds))
        if absent := [f"{t.kind}:{t.name}" for t in self.preparation.targets if t.label not in open_table(rows).header]:
            raise CQRError(
                f"These cells have no values for {listing(absent)}. If proteins are in another file, set proteins."
            )
        return _kept(rows)


def errors_of(data: Any) -> AbstractContextManager[None]:
    """Within a block that works on a Spark frame, raise a task's `CQRError` as itself."""
    return open_table(data).plain_errors() if is_spark(data) else nullcontext()


@contextmanager
def _kept(rows: Any) -> Iterator[Any]:
    with errors_of(rows), open_table(rows).kept():
        yield rows
