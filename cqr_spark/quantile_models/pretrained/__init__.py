"""A band from the user's own LightGBM boosters."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import field_serializer, field_validator

from cqr_spark.quantile_models.choice import FitRows, Given

if TYPE_CHECKING:
    from cqr_spark.quantile_models.bands import Band
    from cqr_spark.schema.encoding import Encoder


class Pretrained(Given):
    """Calibrate LightGBM quantile models that you have trained. Nothing more is trained, and every row calibrates.

    Their inputs are the estimator's `features`, in order. By default those are the columns that bear their names.

    Parameters
    ----------
    lower, upper : Booster, fitted LGBMRegressor or path, or a list with one for each target
        The models of the band's edges. With one tail, the other edge may be None.
    center : the same, optional
        The model of point predictions. By default, the middle of the band.

    Examples
    --------
    >>> from lightgbm import LGBMRegressor
    >>> x, y = houses[["area", "age"]], houses["price"]
    >>> edges = [LGBMRegressor(objective="quantile", alpha=a, verbose=-1).fit(x, y) for a in (0.05, 0.95)]
    >>> model = CQR(target="price", quantile_model=Pretrained(*edges)).fit(new_houses)
    """

    kind: Literal["pretrained"] = "pretrained"

    @property
    def holds_models(self) -> bool:
        return True

    def fit(self, rows: FitRows) -> "tuple[Encoder, list[Band]]":
        from cqr_spark.quantile_models.pretrained.inputs import BoosterInputs, pretrained_band
        from cqr_spark.schema.features import choose_features

        s, parts = rows.settings, self._parts(rows.settings)
        expected = BoosterInputs.of([text for own in parts for text in own if text is not None])
        columns, _ = choose_features(rows.header, s, s.features or expected.features_in(rows.header))
        encoder = expected.encoder(
            columns, rows.array_sizes(columns), rows.header.categories, lambda: rows.sample(columns)
        )
        return encoder, [pretrained_band(own) for own in parts]

    @field_validator("lower", "upper", "center")
    @classmethod
    def _as_text(cls, model: Any) -> Any:
        if isinstance(model, list | tuple):
            return [cls._as_text(one) for one in model]
        if model is None or isinstance(model, bytes):
            return model
        if isinstance(model, str | Path):
            if not Path(model).is_file():
                raise ValueError(f"there is no file {str(model)!r}")
            return Path(model).read_bytes()
        booster = getattr(model, "booster_", model)
        if not hasattr(booster, "model_to_string"):
            raise ValueError(
                f"expected a LightGBM Booster or a fitted LGBMRegressor, and got {type(model).__name__}. "
                "For another quantile model, put its band in columns and use Precomputed. For a point model, use Around"
            )
        return booster.model_to_string().encode()

    @field_serializer("lower", "upper", "center")
    def _left_out(self, _: Any) -> None:
        """The boosters are saved with the model, not with its settings."""

    def __repr_args__(self) -> list[Any]:
        return []


CHOICE = Pretrained
