"""The choices for `quantile_model`. They hold settings only, and import nothing heavy."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_serializer, field_validator

from cqr_spark.validation import Checked

# The loss is ours to set. These are LightGBM's names for its parts.
_RESERVED = {"alpha", "objective", "objective_type", "app", "application", "loss"}


def _check_lightgbm(params: dict[str, Any]) -> None:
    if reserved := sorted(_RESERVED & set(params)):
        raise ValueError(
            f"{reserved[0]!r} cannot be among LightGBM's parameters, because cqr_spark sets the loss. "
            "Remove it, and give the miscoverage as the `alpha` setting of CQR."
        )


class _Choice(Checked):
    @property
    def columns(self) -> list[str]:
        """The table's columns that hold its band."""
        return []


class _Trained(_Choice):
    params: dict[str, Any] = Field(default_factory=dict, description="Passed to LightGBM, under any of its names.")

    def __init__(self, **settings: Any) -> None:
        own = {name: settings.pop(name) for name in type(self).model_fields if name in settings}
        super().__init__(**own | {"params": own.get("params", {}) | settings})

    @field_validator("params")
    @classmethod
    def _loss_is_ours(cls, params: dict[str, Any]) -> dict[str, Any]:
        _check_lightgbm(params)
        return params


class LocationScale(_Trained):
    """The default: learn the centre, then the size of the noise, then its shape.

    Other keywords are LightGBM parameters for the centre's trees, in place of those chosen from the table's size.
    """

    kind: Literal["location_scale"] = "location_scale"
    folds: int | None = Field(None, ge=1, le=20, description="Folds; 1 means one holdout. By default, from the size.")


class LightGBMQuantiles(_Trained):
    """The textbook model: one booster on the pinball loss for each edge, and one for the median."""

    kind: Literal["lightgbm"] = "lightgbm"


class _Given(_Choice):
    """With several targets, each part is a list with one item for each."""

    lower: Any
    upper: Any
    center: Any = None

    def __init__(self, lower: Any = None, upper: Any = None, center: Any = None, **rest: Any) -> None:
        super().__init__(lower=lower, upper=upper, center=center, **rest)

    def parts(self) -> list[list[Any]]:
        """The lower, centre and upper parts, each as a list."""
        return [part if isinstance(part, list) else [part] for part in (self.lower, self.center, self.upper)]


class Precomputed(_Given):
    """Columns that already hold another model's band. With one tail, the other edge may be None."""

    kind: Literal["precomputed"] = "precomputed"
    lower: str | list[str] | None
    upper: str | list[str] | None
    center: str | list[str] | None = None

    @property
    def columns(self) -> list[str]:
        return [name for part in self.parts() for name in part if name]


class Pretrained(_Given):
    """LightGBM boosters, fitted `LGBMRegressor`s or paths of saved boosters, whose inputs are `features`, in order."""

    kind: Literal["pretrained"] = "pretrained"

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
                "For any other model, put its predictions in columns and use Precomputed"
            )
        return booster.model_to_string().encode()

    @field_serializer("lower", "upper", "center")
    def _left_out(self, _: Any) -> None:
        """The boosters are saved with the model, not with its settings."""

    def __repr_args__(self) -> list[Any]:
        return []


QuantileModel = Annotated[LocationScale | LightGBMQuantiles | Pretrained | Precomputed, Field(discriminator="kind")]
