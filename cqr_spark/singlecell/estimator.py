"""`CellCQR`: learning intervals for each cell from a reference."""

import logging
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.checks.signatures import takes
from cqr_spark.checks.validation import fold, refuse_unknown
from cqr_spark.errors import CQRError, listing
from cqr_spark.fitting.splits import latest, time_of
from cqr_spark.quantile_models.choice import Trained
from cqr_spark.quantile_models.parameters import check_names
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.schema.columns import Column, Header
from cqr_spark.settings import Settings
from cqr_spark.singlecell.dataset import PROTEIN_WORDS
from cqr_spark.singlecell.files import FileCells
from cqr_spark.singlecell.genes import Gathering
from cqr_spark.singlecell.learning import Cells, label_among, shared_genes
from cqr_spark.singlecell.measured import Measured, Scales, refuse_mixed_scales
from cqr_spark.singlecell.model import CellModel, errors_of
from cqr_spark.singlecell.preparation import Preparation
from cqr_spark.singlecell.reading import Reading
from cqr_spark.singlecell.settings import CellInput, CellSettings
from cqr_spark.singlecell.sources import Source, open_source
from cqr_spark.singlecell.targets import Target, find_targets
from cqr_spark.singlecell.training import Trainer
from cqr_spark.singlecell.values import IN_WORDS, Values

log = logging.getLogger("cqr_spark")
_OF_PROTEINS = re.compile(f"{PROTEIN_WORDS}|totalvi|multivi|wnn|mofa|apca", re.IGNORECASE)
_BYTES_PER_VALUE, _LEAST_VALUES, _FEWEST_CELLS = 12, 1_000, 30


@takes(CellInput)
def read_cells(data: Any, **where: Any) -> Any:
    """Read cells as a Spark frame: `cell_id`, the `obs` columns, a `protein:…` column for each, and sparse `counts`.

    Parameters
    ----------
    data : path, AnnData, MuData, or a list of them
        The cells.
    {settings}

    Examples
    --------
    >>> read_cells("pbmc.h5ad").groupBy("cell_type").count().show()  # doctest: +SKIP
    """
    source = open_source(data, CellInput(**where), {})
    return source.with_counts() if isinstance(source, FileCells) else data


@takes(Settings, CellSettings)
class CellCQR:
    """Learn intervals for each cell's proteins, genes or `obs` columns from its expression.

    The intervals hold for each type of cell and each depth of sequencing, and a query needs no labels. Give the
    reference's column of cell types as `calibrate_by`, or its clusters stand in. `features` names `obs` columns to add.

    Parameters
    ----------
    {settings}

    Examples
    --------
    >>> model = CellCQR(target="protein:*", calibrate_by="cell_type").fit(reference)  # doctest: +SKIP
    >>> model.annotate(query, calls=True)  # doctest: +SKIP
    """

    def __init__(self, **settings: Any) -> None:
        refuse_unknown(settings, Settings.model_fields | CellSettings.model_fields)
        self.cell_settings = CellSettings(**{k: v for k, v in settings.items() if k in CellSettings.model_fields})
        self._given = {k: v for k, v in settings.items() if k in Settings.model_fields}
        self.settings = s = Settings(**self._given)
        if not isinstance(s.quantile_model, Trained):
            raise CQRError(
                "CellCQR trains its own model. For predictions that exist already, use CQR on a table of them."
            )
        if s.split_by and s.time_col:
            raise CQRError("split_by and time_col each decide the split. Give one.")
        check_names(s.quantile_model.params)
        self._model = s.quantile_model if self._given.get("quantile_model") else None

    @shown_in_notebooks()
    def fit(self, data: Any, calibration: Any = None) -> CellModel:
        """Train and calibrate a model. Only a Spark frame needs Spark.

        Parameters
        ----------
        data : path, AnnData, MuData, a list of them, or a table
            The reference: cells whose targets were measured.
        calibration : the same, optional
            Cells to calibrate on. Without them, each cell of `data` calibrates a model that did not see it.
        """
        if calibration is not None and self.settings.cross_folds:
            raise CQRError("cross_folds calibrates on the cells that train. Give one input, or leave cross_folds out.")
        with errors_of(data):
            source, preparation = self._open(data)
            start = self._start(source, preparation)
            cells = self._draw(source, preparation, start)
        with errors_of(calibration):
            other = calibration is not None and open_source(
                calibration, self.cell_settings, preparation.remembered, self._asked
            )
            scales = preparation.scales and preparation.scales.learnt(preparation.targets, cells.y)
            preparation = replace(preparation, scales=scales)
            others = self._draw(other, preparation, start) if other else None
        assert scales
        s = self._settled(preparation.targets, scales)
        start["label"] = label_among(cells, s.calibrate_by)
        if others is None and (calibrates := self._set_aside(cells, s)) is not None:
            cells, others = cells.where(~calibrates), cells.where(calibrates)
        trainer = Trainer(s, self.cell_settings, preparation.targets, scales, self._model)
        reference, model, watched = trainer.fit(cells, others, start)
        return CellModel(replace(preparation, reference=reference), model, watched=watched)

    @property
    def _asked(self) -> list[str]:
        s = self.settings
        return [*(s.features or []), *s.calibrate_by, *s.split_by, *filter(None, [s.time_col, s.weight_col])]

    def _open(self, data: Any) -> tuple[Source, Preparation]:
        """Find the targets. Unless one is a gene, whose units would change, counts are looked for in `raw` too."""
        s, own = self.settings, self.cell_settings
        source = open_source(data, own, {}, [*self._asked, *s.targets])
        proteins = list(dict.fromkeys(name for part in source.parts for name in part.protein_names))
        first = source.parts[0]
        targets = find_targets(s.targets, {"gene": first.genes.names, "protein": proteins, "obs": first.obs_names})
        genes = {target.name for target in targets if target.kind == "gene"}
        remembered: dict[str, Any] = {"asked_layer": own.layer}
        if not genes and not own.embedding and not own.holds and isinstance(source, FileCells):
            remembered["wants_counts"] = True
            if not all(Values.of(part.head.matrix).has_counts for part in source.parts):
                source = open_source(data, own, remembered, [*self._asked, *s.targets])
        if own.embedding:
            has_proteins = own.embedding == source.remember.get("proteins") or _OF_PROTEINS.search(own.embedding)
            inside = genes | {target.label for target in targets if target.kind == "protein" and has_proteins}
            if inside and not own.embedding_excludes_targets:
                raise CQRError(
                    f"The embedding {own.embedding!r} was probably made from {listing(sorted(inside))} too, which "
                    "would leak the target into its features. Leave embedding out; or, if it was not, "
                    "set embedding_excludes_targets."
                )
        for name in {fold(t.name) for t in targets if t.kind == "obs"}.intersection(map(fold, s.features or [])):
            raise CQRError(f"{name!r} is a target, so it cannot also be a feature. Take it out of `features`.")
        if own.clr and all(target.kind != "protein" for target in targets):
            raise CQRError("clr is for targets that are proteins, and none is. Leave it out.")
        values = Values.of(source.parts[0].head.matrix, own.holds)
        settled = values.holds, own.holds is None, source.remember | remembered
        return source, Preparation(targets, None, own.embedding, *settled, scales=Scales(values, proteins * own.clr))

    def _start(self, source: Source, preparation: Preparation) -> dict[str, Any]:
        """Settle the genes that the model reads, and their kind of values."""
        targets = {target.name for target in preparation.targets if target.kind == "gene"}
        if key := preparation.embedding:
            names = [f"{key} {i + 1}" for i in range(source.parts[0].head.embedded(key).shape[1])]
            return {"holds": "scaled", "total": 0.0, "genes": names, "ids": {}}
        each = [preparation.values_of(part) for part in source.parts]
        # A normalised gene cannot be thinned, so neither are the cells of which it is a target.
        has_counts = all(one.has_counts and (one.holds == "counts" or not targets) for one in each)
        holds = "counts" if has_counts else "scaled" if each[0].holds == "scaled" else "linear"
        place = f"Layer {source.remember['layer']!r}" if "layer" in source.remember else "The counts column"
        if not has_counts:
            log.warning(f"{place} holds {IN_WORDS[each[0].holds]}. Counts would also teach the model shallower cells.")
        elif each[0].holds != "counts":
            log.info(f"{place} holds {IN_WORDS[each[0].holds]}, from which the counts were recovered.")
        genes, ids = shared_genes(list(source.parts), targets)
        return {"holds": holds, "total": each[0].total or 1e4, "genes": genes, "ids": ids}

    def _draw(self, source: Source, preparation: Preparation, start: dict[str, Any]) -> Cells:
        s, targets, key, first = self.settings, preparation.targets, preparation.embedding, source.parts[0]
        header = Header((name, "text") for name in first.obs_names)
        names = [*self._asked, *(target.name for target in targets if target.kind == "obs")]
        columns = [Column(name, "text") for name in dict.fromkeys(header.find(name, "obs column") for name in names)]
        per_cell = max(first.head.matrix.nnz / first.head.matrix.shape[0], _LEAST_VALUES)
        most = max(int(s.max_training_mb * 1e6 / _BYTES_PER_VALUE / per_cell), 500)
        drawn = source.draw(most, s.seed, targets, columns + [Column(str(key), "array")] * bool(key))
        if len(drawn.order) < _FEWEST_CELLS:
            raise CQRError(f"Only {len(drawn.order)} cells have a value for a target. Give at least {_FEWEST_CELLS}.")
        if not drawn.is_all:
            log.warning(f"Using a random {most:,} of the cells: max_training_mb={s.max_training_mb:g}.")
        matrices, measured = [], []
        for part, batch in drawn.batches:
            values, genes = preparation.values_of(part), part.genes.as_known(start["genes"], start["ids"])
            own, read = (Values("scaled"), start["genes"]) if key else (values, genes)
            matrices.append(
                Reading(own, Gathering.of(read, start["genes"]), start["holds"], start["total"], key)(batch)
            )
            found = Measured.of(targets, preparation.scales, part, genes, values)(batch)
            measured.append(pd.DataFrame(found, pd.RangeIndex(matrices[-1].shape[0])))
        proteins = [target.label for target in targets if target.kind == "protein"]
        refuse_mixed_scales({part.name: own.filter(proteins) for (part, _), own in zip(drawn.batches, measured)})
        obs = drawn.obs[[column.name for column in columns]].iloc[drawn.order].reset_index(drop=True)
        y = pd.concat(measured).reindex(columns=[target.label for target in targets]).to_numpy(float)[drawn.order]
        cells = Cells(sparse.vstack(matrices, "csr")[drawn.order], y, obs)
        for t, target in enumerate(targets):
            y[:, t] = cells.table.read(Column(target.name, "number"), "target") if target.kind == "obs" else y[:, t]
        y[~np.isfinite(y)] = np.nan
        if empty := [target.label for target, own in zip(targets, y.T) if np.isnan(own).all()]:
            raise CQRError(f"No cell has a value for {listing(empty)}. Leave it out of target, or set proteins.")
        return cells

    def _settled(self, targets: list[Target], scales: Scales) -> Settings:
        """Return the settings with the targets under their labels, and whole bounds for whole counts."""
        labels, given = [target.label for target in targets], self._given
        usual: dict[str, Any] = {"integer": dict(zip(labels, scales.whole.tolist()))}
        usual["floor"] = {label: 0.0 for label, counts in zip(labels, scales.counts) if counts}
        limits = {
            name: own | given.get(name, {}) for name, own in usual.items() if isinstance(given.get(name, {}), dict)
        }
        with warnings.catch_warnings(action="ignore"):  # What there was to say of these settings has been said.
            return Settings(**given | limits | {"target": labels})

    def _set_aside(self, cells: Cells, s: Settings) -> np.ndarray | None:
        """Mark the cells that only calibrate, where the settings ask for a split and not for folds."""
        if s.time_col:
            return np.asarray(time_of(cells.table, s.time_col) >= latest(cells.table, len(cells), s))
        if s.cross_folds or not (self._model or "calibration_fraction" in self._given):
            return None
        cells.folds(s)
        units = cells.units(s)
        return units < min(max(round((units.max() + 1) * s.calibration_fraction), 1), units.max())
