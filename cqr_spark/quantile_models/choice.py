"""What a choice of `quantile_model` is. Choices are settings, so they import what fitting needs only when they fit.

To add one, write `quantile_models/KIND.py` with a subclass of `Trained` or `Given`, and name it `CHOICE` there.
"""

import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from pydantic import Field, field_validator

from cqr_spark.checks.validation import Checked
from cqr_spark.errors import CQRError, suggestion
from cqr_spark.quantile_models.parameters import check_names

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from cqr_spark.quantile_models.bands import Band
    from cqr_spark.quantile_models.training import Training
    from cqr_spark.schema.columns import Column, Header, Inputs
    from cqr_spark.schema.encoding import Encoder

# The loss is ours to set. These are LightGBM's names for its parts.
_RESERVED = {"alpha", "objective", "objective_type", "app", "application", "loss"}


class Source(Protocol):
    """Where a user's point predictions come from."""

    @property
    def columns(self) -> "list[Column]":
        """The column that holds them, if one does."""

    @property
    def reads(self) -> "list[Column]": ...

    def predict(self, inputs: "Inputs", rows: int) -> "np.ndarray": ...


class FitRows(Protocol):
    """What `fit` offers a quantile model, on either engine."""

    @property
    def header(self) -> "Header": ...

    @property
    def time_zone(self) -> str: ...

    @property
    def settings(self) -> Any:
        """The estimator's settings."""

    def train(
        self, fit_band: "Callable[[Training, int, int], Band]", sources: "Sequence[Source]" = ()
    ) -> "tuple[Encoder, list[Band]]":
        """Set calibration rows aside, encode the rest, and call `fit_band` for each target.

        `sources` give each target's point predictions, where those are the user's.
        """

    def types(self, names: list[str]) -> "pd.DataFrame":
        """Return some columns, with no rows, in the types that pandas would hold them in."""

    def sample(self, columns: "list[Column]") -> "Inputs":
        """Fetch a few thousand different rows."""

    def array_sizes(self, columns: "list[Column]") -> list[int]:
        """Return the length of each array column, and 1 for any other."""

    def describe(self, columns: "list[Column]") -> "Encoder":
        """Learn an encoder for features that only clusters will read."""


class QuantileModel(Checked):
    """A way to give each row a band."""

    kind: str
    trains: ClassVar[bool]
    """Whether it learns from the rows. If not, they all calibrate."""

    @property
    def columns(self) -> list[str]:
        """The table's columns that it reads, apart from features."""
        return []

    @property
    def holds_models(self) -> bool:
        """Whether it holds a user's fitted models, which its settings leave out."""
        return False

    def fit(self, rows: FitRows) -> "tuple[Encoder, list[Band]]":
        """Return the encoder of the features, and each target's band."""
        raise NotImplementedError


class Trained(QuantileModel):
    """A quantile model that learns each target from training rows. Its unknown keywords are LightGBM's parameters."""

    trains: ClassVar[bool] = True
    params: dict[str, Any] = Field(default_factory=dict, description="Passed to LightGBM, under any of its names.")

    def __init__(self, **settings: Any) -> None:
        own = {name: settings.pop(name) for name in type(self).model_fields if name in settings}
        super().__init__(**own | {"params": (own.get("params") or {}) | settings})

    def fit(self, rows: FitRows) -> "tuple[Encoder, list[Band]]":
        check_names(self.params)
        return rows.train(self.fit_band)

    def fit_band(self, training: "Training", target: int, threads: int) -> "Band":
        """Train one target. With several targets on Spark, this runs on an executor."""
        raise NotImplementedError

    @field_validator("params")
    @classmethod
    def _loss_is_ours(cls, params: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED & set(params)):
            raise ValueError(
                f"{reserved[0]!r} cannot be among LightGBM's parameters, because cqr_spark sets the loss. "
                "Remove it, and give the miscoverage as the `alpha` setting of CQR."
            )
        return params


class Given(QuantileModel):
    """A quantile model whose lower edge, centre and upper edge exist already. Several targets take a list of each."""

    trains: ClassVar[bool] = False
    lower: Any
    upper: Any
    center: Any = None

    def __init__(self, lower: Any = None, upper: Any = None, center: Any = None, **rest: Any) -> None:
        super().__init__(**{"lower": lower, "upper": upper, "center": center} | rest)

    def _parts(self, s: Any) -> list[list[Any]]:
        """Return each target's lower, centre and upper part, and refuse the lack of one that the settings need."""
        name, count = type(self).__name__, len(s.targets)
        parts = [part if isinstance(part, list) else [part] for part in (self.lower, self.center, self.upper)]
        parts = [part * count if part == [None] else part for part in parts]
        if any(len(part) != count for part in parts):
            raise CQRError(f"{name} needs one lower and one upper for each of the {count} targets. Give lists.")
        centre_is_enough = s.conformity_score == "absolute" and None not in parts[1]
        way_out = "Give it, or choose one tail."
        if self.lower is None and self.upper is None:
            way_out = "For intervals around point predictions, use Around(center), which learns their errors."
        for edge, part in () if centre_is_enough else (("lower", parts[0]), ("upper", parts[2])):
            if None in part and s.tails in (edge, "symmetric", "asymmetric"):
                raise CQRError(f"{name} has no {edge}, which tails={s.tails!r} needs. {way_out}")
        return [list(own) for own in zip(*parts)]


def chosen(value: Any) -> QuantileModel:
    """Return a quantile model as it is, or make one from its kind or from a mapping of its settings."""
    if isinstance(value, QuantileModel):
        return value
    if not isinstance(value, str | dict):
        raise CQRError(
            f"quantile_model must be a choice such as LocationScale(), its name, or a mapping, and got "
            f"{type(value).__name__}. For intervals around a fitted model of your own, give Around(model)."
        )
    settings = {"kind": value} if isinstance(value, str) else value
    modules = [module.name for module in pkgutil.iter_modules(import_module(__package__).__path__)]
    if settings.get("kind") in modules and (choice := _choice_in(settings["kind"])):
        return choice(**settings)
    kinds = [name for name in modules if _choice_in(name)]
    raise CQRError(
        f"There is no quantile_model {settings.get('kind')!r}. {suggestion(str(settings.get('kind')), kinds)}"
    )


def _choice_in(module: str) -> type[QuantileModel] | None:
    return getattr(import_module(f"{__package__}.{module}"), "CHOICE", None)
