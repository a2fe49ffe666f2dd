"""Where point predictions come from: a column, a LightGBM booster on our own evaluator, or any other fitted object."""

import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.checks.validation import fold
from cqr_spark.errors import CQRError, listing
from cqr_spark.quantile_models.around.estimators import LiveEstimator, SavedEstimator
from cqr_spark.quantile_models.around.frames import TypedColumn, typed_columns
from cqr_spark.quantile_models.bands import BoosterBand
from cqr_spark.quantile_models.choice import FitRows, Source
from cqr_spark.quantile_models.pretrained.inputs import BoosterInputs, pretrained_band
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.schema.encoding import Encoder, stack_arrays
from cqr_spark.schema.features import choose_features

log = logging.getLogger("cqr_spark")
_USE_A_COLUMN = "put its predictions in a column, and give Around that column's name"


@dataclass(frozen=True)
class ColumnSource:
    columns: list[Column]

    @property
    def reads(self) -> list[Column]:
        return self.columns

    def predict(self, inputs: Inputs, rows: int) -> np.ndarray:
        values = inputs[self.columns[0]]
        return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class BoosterSource:
    encoder: Encoder
    booster: BoosterBand

    @property
    def columns(self) -> list[Column]:
        return []

    @property
    def reads(self) -> list[Column]:
        return [feature.column for feature in self.encoder.features]

    def predict(self, inputs: Inputs, rows: int) -> np.ndarray:
        return self.booster.centre(self.encoder.encode(inputs, rows))


@dataclass(frozen=True)
class ObjectSource:
    estimator: LiveEstimator | SavedEstimator
    inputs: list[TypedColumn]
    sizes: list[int] | None
    """If it was fitted on an array and not on a frame, how many of the array's columns each input fills."""

    @property
    def columns(self) -> list[Column]:
        return []

    @property
    def reads(self) -> list[Column]:
        return [one.column for one in self.inputs]

    def predict(self, inputs: Inputs, rows: int) -> np.ndarray:
        if not rows:
            return np.empty(0)
        model = self.estimator.model
        whose = f"Your {type(model).__name__}'s predict"
        given = self._as_it_takes(inputs)
        try:
            out = np.asarray(model.predict(given), dtype=float)
        except Exception as error:
            raise CQRError(
                f"{whose} failed on the columns {listing([column.name for column in self.reads], 12)}, with "
                f"{type(error).__name__}: {' '.join(str(error).split())[:400].rstrip('.')}. Check that it is fitted, "
                f"that `features` names its inputs, and that they have the types it was fitted on; or {_USE_A_COLUMN}."
            ) from error
        if out.shape not in ((rows,), (rows, 1)):
            raise CQRError(
                f"{whose} gave shape {out.shape} for {rows:,} rows, not one number each. So {_USE_A_COLUMN}."
            )
        if count := np.sum(~np.isfinite(out)):
            raise CQRError(
                f"{whose} gave NaN or infinity for {count:,} of {rows:,} rows. Mend the model or those rows; or "
                f"{_USE_A_COLUMN}, and such rows get no interval."
            )
        return out.ravel()

    def _as_it_takes(self, inputs: Inputs) -> Any:
        if self.sizes is None:
            return pd.DataFrame({one.column.name: one.of(inputs) for one in self.inputs})
        parts = [
            stack_arrays(inputs[one.column], size, one.column.name)
            if one.column.kind == "array"
            else inputs[one.column]
            if one.column.kind == "number"
            else one.of(inputs).to_numpy(object)
            for one, size in zip(self.inputs, self.sizes)
        ]
        return np.column_stack(parts)


def source_of(given: Any, rows: FitRows) -> Source:
    """Make the source of a column's name, a fitted model or a model's file."""
    if isinstance(given, str):
        rows.header.bind(column := Column(given, "number"), "column of predictions")
        return ColumnSource([column])
    if isinstance(given, Path):
        if not given.is_file():
            raise CQRError(f"Around has no file {str(given)!r}. Check its path.")
        data = given.read_bytes()
        return _of_object(SavedEstimator(data), rows) if zipfile.is_zipfile(given) else _of_booster(data, rows)
    # A subclass of the user's own may do more than its trees do.
    if type(given).__module__.startswith("lightgbm.") and hasattr(getattr(given, "booster_", given), "model_to_string"):
        return _of_booster(getattr(given, "booster_", given).model_to_string().encode(), rows)
    return _of_object(LiveEstimator.of(given), rows)


def _of_booster(text: bytes, rows: FitRows) -> BoosterSource:
    expected = BoosterInputs.of([text])
    columns = _inputs(rows, expected.features_in(rows.header))
    encoder = expected.encoder(columns, rows.array_sizes(columns), rows.header.categories, lambda: rows.sample(columns))
    return BoosterSource(encoder, pretrained_band([None, text, None]))


def _of_object(estimator: LiveEstimator | SavedEstimator, rows: FitRows) -> ObjectSource:
    model = estimator.model
    names = next((getattr(model, own) for own in ("feature_names_in_", "feature_names_") if hasattr(model, own)), None)
    if names is not None and all(str(name) == str(i) for i, name in enumerate(names)):  # As CatBoost names an array's.
        names = None
    # A pipeline may have been shown the target, and drop it. One that needs it will fail, and say so.
    targets = list(map(fold, rows.settings.targets))
    columns = _inputs(rows, None if names is None else [str(name) for name in names if fold(name) not in targets])
    sizes = rows.array_sizes(columns) if names is None and hasattr(model, "n_features_in_") else None
    if sizes and sum(sizes) != (model.n_features_in_ or sum(sizes)):
        raise CQRError(
            f"Your {type(model).__name__} takes {model.n_features_in_} features, and the table offers {sum(sizes)} "
            f"({listing(column.name for column in columns)}). Set `features` to its inputs, in the same order."
        )
    if sizes and len(columns) > 1 and not rows.settings.features:
        log.warning(
            f"Your {type(model).__name__} was fitted on an array, and gets the table's columns in this order: "
            f"{listing([column.name for column in columns], 20)}. If it needs another, set `features`."
        )
    types = rows.types([rows.header.find(column.name) for column in columns])
    return ObjectSource(estimator, typed_columns(columns, types, rows.time_zone, model), sizes)


def _inputs(rows: FitRows, names: list[str] | None) -> list[Column]:
    """The columns that a model names; or else the features."""
    if names is None:
        names = [column.name for column in choose_features(rows.header, rows.settings, rows.settings.features)[0]]
    return [Column(name, _kind(rows, name)) for name in names]


def _kind(rows: FitRows, name: str) -> str:
    own = rows.header.find(name, "input of your model")
    if own in map(rows.header.find, rows.settings.targets):
        raise CQRError(f"Your model reads the target {name!r}, which new rows do not have. Train it without.")
    if (kind := rows.header.kinds[own]) not in ("number", "text", "time", "array", "null"):
        raise CQRError(f"Your model's input {name!r} has type {kind}, which cannot be passed on. So {_USE_A_COLUMN}.")
    return "number" if kind == "null" else kind
