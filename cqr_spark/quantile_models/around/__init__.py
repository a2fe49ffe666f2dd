"""A band around the user's own point predictions."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import field_serializer, model_validator

from cqr_spark.errors import CQRError
from cqr_spark.quantile_models.choice import FitRows, QuantileModel

if TYPE_CHECKING:
    from cqr_spark.quantile_models.bands import Band
    from cqr_spark.schema.encoding import Encoder


class Around(QuantileModel):
    """Put intervals around the point predictions of a model that you already have. They stay `prediction`, unchanged.

    The size and shape of its errors are learnt on some of the rows, and the rest calibrate. So give `fit` rows that
    your model was not trained on.

    Parameters
    ----------
    center : str or fitted model, or a list with one for each target
        The name of a column of predictions, or any fitted object with `predict`, such as a scikit-learn pipeline.
    file : str or path, or a list with one for each target
        In place of `center`, a saved model: LightGBM's text, or a skops file.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> mine = LinearRegression().fit(houses[["area", "age"]], houses["price"])
    >>> model = CQR(target="price", quantile_model=Around(mine)).fit(new_houses)
    """

    kind: Literal["around"] = "around"
    trains: ClassVar[bool] = True
    center: Any = None
    file: str | Path | list[str | Path] | None = None

    def __init__(self, center: Any = None, **rest: Any) -> None:
        super().__init__(**{"center": center} | rest)

    @property
    def columns(self) -> list[str]:
        return [one for one in _listed(self.center) if isinstance(one, str)]

    @property
    def holds_models(self) -> bool:
        return len(self.columns) < len(_listed(self.center))

    def fit(self, rows: FitRows) -> "tuple[Encoder, list[Band]]":
        from cqr_spark.quantile_models.around.sources import source_of
        from cqr_spark.quantile_models.around.training import fit_around

        given, targets = _listed(self.center) or [Path(one) for one in _listed(self.file)], rows.settings.targets
        if len(given) != len(targets):
            raise CQRError(f"Around needs one model or column for each of the {len(targets)} targets. Give a list.")
        sources = [source_of(one, rows) for one in given]
        return rows.train(partial(fit_around, sources), sources)

    @model_validator(mode="after")
    def _has_predictions(self) -> "Around":
        if (self.center is None) == (self.file is None):
            raise ValueError("Around needs either `center`, a column or a fitted model, or else the `file` of a model")
        for one in _listed(self.center):
            if not isinstance(one, str) and (isinstance(one, type) or not callable(getattr(one, "predict", None))):
                raise ValueError(
                    f"Around takes the name of a column, or a fitted model with `predict`, and got "
                    f"{type(one).__name__}. Put the predictions in a column of the table, and give its name"
                )
        return self

    @field_serializer("center", "file")
    def _as_names(self, value: Any) -> Any:
        """A fitted model is saved with the band, not with the settings."""
        names = [str(one) if isinstance(one, str | Path) else None for one in _listed(value)]
        return names if isinstance(value, list | tuple) else next(iter(names), None)

    def __repr_args__(self) -> list[Any]:
        given = _listed(self.center) or [str(one) for one in _listed(self.file)]
        return [(None, one if isinstance(one, str) else type(one)) for one in given]


def _listed(value: Any) -> list[Any]:
    """Unlike `as_list`, this keeps a model whole, though a pipeline or a forest can be iterated over."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


CHOICE = Around
