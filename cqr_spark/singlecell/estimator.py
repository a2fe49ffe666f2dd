"""`CellCQR`: a `CQR` on expression features that are learnt with it, and saved with it."""

import logging
import re
from typing import Any

from pyspark.sql import Column as Condition
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import refuse_unknown
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.engines.spark.table import SparkTable
from cqr_spark.errors import CQRError, listing
from cqr_spark.estimator import CQR
from cqr_spark.fitting.splits import latest, some_units, time_of, unit_of
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.settings import Settings
from cqr_spark.singlecell.dataset import PROTEIN_WORDS
from cqr_spark.singlecell.expression import IN_WORDS, Expression, learn_expression, what_it_holds
from cqr_spark.singlecell.model import CellModel
from cqr_spark.singlecell.preparation import Preparation, Source
from cqr_spark.singlecell.settings import CellInput, CellSettings
from cqr_spark.singlecell.sources import FileCells, open_source
from cqr_spark.singlecell.targets import Target, find_targets

log = logging.getLogger("cqr_spark")
_OF_PROTEINS = re.compile(f"{PROTEIN_WORDS}|totalvi|multivi|wnn|mofa|apca", re.IGNORECASE)


@takes(CellInput)
def read_cells(data: Any, **where: Any) -> DataFrame:
    """Read cells as a Spark frame: `cell_id`, the `obs` columns, a `protein:…` column for each, and sparse `counts`.

    Parameters
    ----------
    data : path or AnnData
        An .h5ad or 10x file or folder, or an AnnData object.
    {settings}

    Examples
    --------
    >>> read_cells("pbmc.h5ad").groupBy("cell_type").count().show()  # doctest: +SKIP
    """
    source = open_source(data, CellInput(**where), {})
    return source.with_counts() if isinstance(source, FileCells) else data


@takes(Settings, CellSettings)
class CellCQR:
    """Learn intervals for each cell's proteins, genes or `obs` columns from its expression. It needs Spark.

    The expression features are learnt with the model, and saved with it. Here `features` names `obs` columns to add.

    Parameters
    ----------
    {settings}

    Examples
    --------
    >>> model = CellCQR(target=["protein:CD4", "CD8a"], calibrate_by="cell_type").fit("pbmc.h5ad")  # doctest: +SKIP
    >>> model.transform("new.h5ad").select("cell_id", "CD4_lower", "CD4_upper").show()  # doctest: +SKIP
    """

    def __init__(self, **settings: Any) -> None:
        refuse_unknown(settings, Settings.model_fields | CellSettings.model_fields)
        self.cell_settings = CellSettings(**{k: v for k, v in settings.items() if k in CellSettings.model_fields})
        self._given = {k: v for k, v in settings.items() if k in Settings.model_fields}
        self.settings = Settings(**self._given)
        if self.settings.cross_folds:
            raise CQRError("cross_folds is not for cells, whose features may not see a calibration cell. Leave it out.")
        if not self.settings.quantile_model.trains:
            raise CQRError(
                "CellCQR trains its own model. For predictions that exist already, use CQR on a table of them."
            )

    @shown_in_notebooks()
    def fit(self, data: Any, calibration: Any = None) -> CellModel:
        """Train and calibrate a model.

        Parameters
        ----------
        data : path, AnnData or table
            An .h5ad or 10x file or folder, an AnnData object, or a table with a column of counts.
        calibration : the same, optional
            Cells to calibrate on. Without them, a share of `data` is set aside.
        """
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
            features = Preparation(targets, expression, own.embedding, holds, own.holds is None, remembered)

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

    def _split(self, source: Source, cells: SparkTable) -> Condition:
        """Made before anything is learnt, since the genes and components may not see a calibration cell."""
        s = self.settings
        if s.split_by and s.time_col:
            raise CQRError("split_by and time_col each decide the split. Give one.")
        if s.time_col:
            return time_of(cells, s.time_col) >= latest(cells, cells.count(), s)
        unit = unit_of(cells, s) if s.split_by else cells.ops.uniform(s.seed, "unit", *source.identity(cells))
        return some_units(cells, unit, s)

    def _learn(self, source: Source, training: SparkTable, targets: list[Target], holds: str) -> Expression | None:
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
        sample = source.sample(
            training, training.ops.uniform(self.settings.seed, "expression", *source.identity(training))
        )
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
