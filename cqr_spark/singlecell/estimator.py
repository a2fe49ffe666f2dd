"""`CellCQR`: a `CQR` on expression features that are learnt with it, and saved with it."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import Column as Condition
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.blobs import saved
from cqr_spark.errors import CQRError, listing
from cqr_spark.estimator import CQR
from cqr_spark.model import CQRModel
from cqr_spark.quantile_models.specs import Precomputed, Pretrained
from cqr_spark.results import Drift, Evaluation
from cqr_spark.settings import DriftSettings, RecalibrationSettings, Settings
from cqr_spark.singlecell.annotate import write_h5ad
from cqr_spark.singlecell.dataset import PROTEIN_WORDS
from cqr_spark.singlecell.expression import IN_WORDS, Expression, learn_expression, what_it_holds
from cqr_spark.singlecell.recipe import INDICES, VALUES, Recipe
from cqr_spark.singlecell.settings import CellInput, CellSettings
from cqr_spark.singlecell.sources import NUMBER, FileCells, TableCells, open_source
from cqr_spark.singlecell.targets import Target, find_targets
from cqr_spark.spark.exchange import kept
from cqr_spark.spark.inputs import Table, col
from cqr_spark.spark.session import plain_errors
from cqr_spark.spark.splits import latest, some_units, time_of, uniform, unit_of
from cqr_spark.storage import store
from cqr_spark.storage.files import check_target
from cqr_spark.storage.paths import refuse_overlap
from cqr_spark.validation import as_list, refuse_unknown

log = logging.getLogger("cqr_spark")
Source = FileCells | TableCells
_EXPLAINING = ["trace", "target", "alpha"]
_USUAL_SLICES = re.compile(r"cell[ _.]?type.*|sample([ _.]?id)?|donor([ _.]?id)?|batch", re.IGNORECASE)
_OF_PROTEINS = re.compile(f"{PROTEIN_WORDS}|totalvi|multivi|wnn|mofa|apca", re.IGNORECASE)


def read_cells(data: Any, **where: Any) -> DataFrame:
    """A file as a Spark frame: `cell_id`, the `obs` columns, a `protein:…` column for each, and sparse `counts`."""
    source = open_source(data, CellInput(**where), {})
    return source.with_counts() if isinstance(source, FileCells) else data


class CellCQR:
    """Takes the settings of `CQR`, where `features` names `obs` columns, and those of `CellSettings`."""

    def __init__(self, **settings: Any) -> None:
        refuse_unknown(settings, Settings.model_fields | CellSettings.model_fields)
        self.cell_settings = CellSettings(**{k: v for k, v in settings.items() if k in CellSettings.model_fields})
        self._given = {k: v for k, v in settings.items() if k in Settings.model_fields}
        self.settings = Settings(**self._given)
        if isinstance(self.settings.quantile_model, Precomputed | Pretrained):
            raise CQRError(
                "CellCQR trains its own model. For predictions that exist already, use CQR on a table of them."
            )

    def fit(self, data: Any, calibration: Any = None) -> "CellModel":
        """On an .h5ad or 10x file or folder, an AnnData object, or a Spark frame with a column of counts."""
        s, own = self.settings, self.cell_settings
        with plain_errors():
            source = open_source(data, own, {})
            proteins = list(source.protein_head)
            targets = find_targets(s.targets, {"gene": source.genes, "protein": proteins, "obs": source.obs_names})
            holds = own.holds or what_it_holds(source.head().data)
            cells = source.cells()
            for name in [*(s.features or []), *s.calibrate_by]:
                cells.header.find(name, "obs column")
            calibrates = self._split(source, cells) if calibration is None else None
            expression = self._learn(source, cells if calibrates is None else cells.where(~calibrates), targets, holds)
            remembered = source.remember | {"asked_layer": own.layer}
            features = CellFeatures(targets, expression, own.embedding, holds, own.holds is None, remembered)

            names = [
                *(expression.names if expression else source.embedding_names(own.embedding or "")),
                *(s.features or []),
            ]
            labels = {"target": [target.label for target in targets], "features": names}
            with features.kept(source) as rows:
                estimator = CQR(**self._given | self._limits(rows, targets, holds) | labels)
                if calibrates is not None:
                    return CellModel(features, estimator.fit(rows.where(~calibrates), rows.where(calibrates)))
                with features.kept(open_source(calibration, own, remembered)) as others:
                    return CellModel(features, estimator.fit(rows, others))

    def _split(self, source: Source, cells: Table) -> Condition:
        """Made before anything is learnt, since the genes and components may not see a calibration cell."""
        s = self.settings
        if s.split_by and s.time_col:
            raise CQRError("split_by and time_col each decide the split. Give one.")
        if s.time_col:
            return latest(cells, time_of(cells, s.time_col), cells.frame.count(), s)
        unit = unit_of(cells, s.split_by, s.seed) if s.split_by else uniform(s.seed, "unit", *source.identity(cells))
        return some_units(cells, unit, s)

    def _learn(self, source: Source, training: Table, targets: list[Target], holds: str) -> Expression | None:
        own, genes = self.cell_settings, {target.name for target in targets if target.kind == "gene"}
        if own.embedding:
            has_proteins = own.embedding == source.remember.get("proteins") or _OF_PROTEINS.search(own.embedding)
            inside = genes | {target.label for target in targets if target.kind == "protein" and has_proteins}
            if inside and not own.embedding_excludes_targets:
                raise CQRError(
                    f"The embedding {own.embedding!r} was probably made from {listing(sorted(inside))} too, which "
                    "would leak the target into its features. Leave embedding out; or, if it was not, "
                    "set embedding_excludes_targets."
                )
            return None
        treated = {"counts": "normalised and logged", "linear": "logged, and not normalised again"}.get(
            holds, "used as they are"
        )
        place = f"Layer {source.remember['layer']!r}" if "layer" in source.remember else "The counts column"
        log.log(
            logging.INFO if holds == "counts" else logging.WARNING,
            f"{place} holds {IN_WORDS[holds]}: they are {treated}.",
        )
        sample = source.sample(training, uniform(self.settings.seed, "expression", *source.identity(training)))
        log.info(f"Learning expression features on {sample.shape[0]:,} training cells")
        return learn_expression(sample, source.genes, genes, holds, own.n_genes, own.n_components, self.settings.seed)

    def _limits(self, rows: DataFrame, targets: list[Target], holds: str) -> dict[str, Any]:
        """Counts get a floor of 0 and whole-number bounds, unless told otherwise."""
        counts = {target.label: target.kind == "gene" and holds == "counts" for target in targets}
        if proteins := [target.label for target in targets if target.kind == "protein"]:
            values = rows.select(F.explode(F.array(*map(col, proteins))).alias("y"))
            counts |= dict.fromkeys(proteins, values.where("NOT isnan(y) AND (y < 0 OR y % 1 != 0)").isEmpty())
        usual: dict[str, Any] = {"floor": {label: 0.0 for label in counts if counts[label]}, "integer": counts}
        return {k: v | self._given.get(k, {}) for k, v in usual.items() if isinstance(self._given.get(k, {}), dict)}


@saved("cell features")
@dataclass(frozen=True)
class CellFeatures:
    """How a dataset becomes the table that the model reads."""

    targets: list[Target]
    expression: Expression | None
    embedding: str | None
    holds: str
    detected: bool
    """Whether `holds` was detected, and so can be checked in a new file."""
    remembered: dict[str, Any]

    def table(self, source: Source, labelled: bool) -> DataFrame:
        genes = [t for t in self.targets if t.kind == "gene" and t.name in source.genes and labelled]
        if self.detected and (self.expression or genes) and (holds := what_it_holds(source.head().data)) != self.holds:
            raise CQRError(
                f"The model was fitted on {IN_WORDS[self.holds]}, and these cells hold {IN_WORDS[holds]}. "
                "Set layer to one that holds the same kind."
            )
        if self.expression:
            self.expression.check_genes(source.genes)
        recipe = Recipe(source.genes, self.expression, genes, self.detected and self.holds == "counts")
        return source.featurised(recipe, [t for t in self.targets if t.kind == "protein" and labelled], self.embedding)

    @contextmanager
    def kept(self, source: Source) -> Iterator[DataFrame]:
        """The labelled table, for work that passes over it several times."""
        with plain_errors(), kept(self.table(source, labelled=True)) as rows:
            yield rows


@saved("cell model")
@dataclass(frozen=True, eq=False)
class CellModel:
    """Made by `CellCQR.fit` or `CellModel.load`. Each method also takes the keywords of `CellInput`."""

    features: CellFeatures
    model: CQRModel

    def transform(self, data: Any, *, prefix: str = "", **where: Any) -> DataFrame:
        """`cell_id` and the `obs` columns, with `CD4_prediction`, `CD4_lower`, `CD4_upper` and so on."""
        source = self._open(data, where)
        return self._without_features(self.model.transform(self.features.table(source, False), prefix=prefix)).drop(
            NUMBER
        )

    def explain(self, data: Any, **options: Any) -> DataFrame:
        """Takes the keywords of `CQRModel.explain`."""
        source = self._open(data, options, [*_EXPLAINING, "prefix"])
        return self._without_features(self.model.explain(self.features.table(source, False), **options)).drop(NUMBER)

    def annotate(
        self,
        data: Any,
        output: store.Location,
        *,
        explain: bool = False,
        overwrite: bool = False,
        prefix: str = "",
        **options: Any,
    ) -> None:
        """Write a copy of the input as .h5ad, with the results of `transform` or `explain` in `obsm["cqr"]`."""
        output = os.fspath(output)
        refuse_overlap(
            output,
            input=os.fspath(data) if isinstance(data, str | os.PathLike) else None,
            proteins=options.get("proteins"),
        )
        check_target(output, overwrite)
        source = self._open(data, options, _EXPLAINING if explain else [])
        if not isinstance(source, FileCells) or options.get("trace"):
            raise CQRError("An .h5ad output needs a single-cell file as input, and cannot hold a trace. Write a table.")
        with plain_errors():
            rows = self.features.table(source, False)
            scored = (self.model.explain if explain else self.model.transform)(rows, prefix=prefix, **options)
            results = scored.select(*map(col, [NUMBER, *scored.columns[len(rows.columns) :]]))
            write_h5ad(source.dataset.file, results, prefix + "cqr", output, overwrite)

    def evaluate(self, data: Any, *, by: str | list[str] | None = None, **where: Any) -> Evaluation:
        """By default, also by any `obs` column whose name says cell type, sample, donor or batch."""
        source, s = self._open(data, where), self.model.settings
        usual = [name for name in source.obs_names if _USUAL_SLICES.fullmatch(name) or name in s["split_by"]]
        slices = as_list(by) or [name for name in usual if [name] != s["calibrate_by"]]
        with self.features.kept(source) as rows:
            evaluation = replace(self.model.evaluate(self._labelled(rows), by=slices), cells=True)
            _ = evaluation.sample
            return evaluation

    def recalibrate(self, data: Any, *, match: Any = None, **options: Any) -> "CellModel":
        """On a few labelled cells of a new sample, say. Cells without a label are left out."""
        other = None if match is None else self.features.table(self._open(match, {}), False)
        with self.features.kept(self._open(data, options, RecalibrationSettings.model_fields)) as rows:
            return replace(self, model=self.model.recalibrate(self._labelled(rows), match=other, **options))

    def monitor(self, data: Any, **options: Any) -> Drift:
        with self.features.kept(self._open(data, options, DriftSettings.model_fields)) as rows:
            return self.model.monitor(rows, **options)

    def save(self, path: store.Location, *, overwrite: bool = False) -> None:
        store.save(path, "CellModel", {"model": self}, overwrite)

    @classmethod
    def load(cls, path: store.Location, *, generation: int | None = None) -> "CellModel":
        return store.Saved(path, generation).part("model", "CellModel")

    def __repr__(self) -> str:
        return f"CellModel({self.model!r})"

    def _repr_html_(self) -> str:
        return self.model._repr_html_()

    def _open(self, data: Any, options: dict[str, Any], others: Iterable[str] = ()) -> Source:
        """Take the keywords of `CellInput` out of `options`, where only `others` may remain."""
        refuse_unknown(options, [*CellInput.model_fields, *others])
        where = {name: options.pop(name) for name in CellInput.model_fields if name in options}
        return open_source(data, CellInput(**where), self.features.remembered)

    def _labelled(self, rows: DataFrame) -> DataFrame:
        if absent := [f"{t.kind}:{t.name}" for t in self.features.targets if t.label not in Table(rows).header]:
            raise CQRError(
                f"These cells have no values for {listing(absent)}. If proteins are in another file, set proteins."
            )
        return rows

    def _without_features(self, rows: DataFrame) -> DataFrame:
        expression, embedding = self.features.expression, self.features.embedding
        made = {INDICES.name, VALUES.name, *(expression.names if expression else [])}
        made |= {name for name in self.model.features if name.startswith(f"{embedding} ")}
        return rows.select(*(col(name) for name in rows.columns if name not in made))
