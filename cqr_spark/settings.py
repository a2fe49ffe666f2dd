"""Every setting of a model, declared once. Python, YAML, the command's flags and the docs all come from here."""

import math
import warnings
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, SerializeAsAny, field_validator, model_validator

from cqr_spark.checks.limits import check_limit
from cqr_spark.checks.validation import NUMBER, Checked, Names, as_list, fold, refuse_target_in
from cqr_spark.errors import listing
from cqr_spark.quantile_models.choice import QuantileModel, chosen
from cqr_spark.quantile_models.location_scale import LocationScale

Tails = Literal["symmetric", "asymmetric", "upper", "lower"]


class IntervalSettings(Checked):
    """What kind of interval is wanted, and how it is learnt and explained."""

    alpha: float | list[float] = Field(
        0.1, description="The share of rows that may fall outside: 0.1 gives 90% intervals. A list gives several."
    )
    conformity_score: Literal["cqr", "cqr_scaled", "absolute"] = Field(
        "cqr",
        description="How calibration changes an interval: by a fixed amount, by a share of its width, "
        "or to one width for all.",
    )
    tails: Tails = Field(
        "symmetric",
        description="Whether to calibrate both bounds together, each on its own, or to give only one bound.",
    )
    floor: float | dict[str, float] | None = Field(
        None, description="The least value that the target can have. With several targets, it may map each to its own."
    )
    ceiling: float | dict[str, float] | None = Field(
        None, description="The greatest value that the target can have, given as `floor` is."
    )
    integer: bool | dict[str, bool] = Field(
        False, description="Round the bounds to whole numbers. With several targets, it may map each to true or false."
    )
    quantile_model: SerializeAsAny[QuantileModel] = Field(
        default_factory=LocationScale,
        description="The model to calibrate: location_scale, lightgbm, "
        "or your own, as in {kind: around, center: yhat}.",
    )
    max_training_mb: float = Field(256, gt=0, le=1500, description="Train on a sample of at most this many megabytes.")
    n_clusters: int = Field(
        32, ge=1, le=256, description="How many clusters of calibration rows `explain` and `monitor` use."
    )
    min_neighbours: int | None = Field(
        None,
        ge=1,
        description="The fewest rows that `explain` calibrates on. By default an eighth of all, and at least 10/alpha.",
    )
    steps: int = Field(
        1,
        ge=1,
        le=20,
        description="How many steps `explain` takes to remove each cluster. More gives a smoother trace.",
    )
    lambda_x: float = Field(1.0, ge=0, allow_inf_nan=False, description="Weight of the features in clustering.")
    lambda_mu: float = Field(1.0, ge=0, allow_inf_nan=False, description="Weight of the prediction in clustering.")
    lambda_sigma: float = Field(1.0, ge=0, allow_inf_nan=False, description="Weight of the band's width in clustering.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the split, the samples, the trees and the clusters.")

    @property
    def alphas(self) -> list[float]:
        return as_list(self.alpha)

    @field_validator("quantile_model", mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return (
            cls.model_fields["quantile_model"].get_default(call_default_factory=True)
            if value is None
            else chosen(value)
        )

    @field_validator("alpha")
    @classmethod
    def _is_a_share(cls, alpha: Any) -> Any:
        alphas = as_list(alpha)
        check_limit("levels", len(alphas))
        if not alphas or len({round(one, 10) for one in alphas}) < len(alphas):
            raise ValueError(f"give one or more different values, not {alpha}")
        for one in alphas:
            if not 0 < one < 1:
                raise ValueError(f"must lie strictly between 0 and 1, and got {one}. For 90% intervals use 0.1")
            if one > 0.5:
                message = f"alpha={one} asks for {1 - one:.0%} coverage. For {one:.0%}, use alpha={1 - one:.10g}."
                warnings.warn(message, stacklevel=5)
        return alpha


class Settings(IntervalSettings):
    """The settings of `CQR`."""

    target: str | list[str] = Field(description="Column to predict, or a list of them.")
    features: Names | None = Field(None, description="Feature columns. By default, every other usable column.")
    exclude: Names = Field([], description="Columns that are not features.")
    categorical: Names = Field([], description="Features to treat as categories although they hold numbers.")
    calibrate_by: Names = Field(
        [], description="Make coverage hold within each group of these columns, such as each region."
    )
    split_by: Names = Field(
        [], description="Columns that name a patient, donor or the like, when intervals are for new ones."
    )
    time_col: str | None = Field(
        None, description="The column of times, when intervals are for later rows. The latest rows then calibrate."
    )
    calibration_fraction: float = Field(
        0.25, gt=0, lt=1, description="The share of the rows that is set aside to calibrate."
    )
    cross_folds: int | None = Field(
        None,
        ge=2,
        le=20,
        description="For small tables: use every row both to train and to calibrate, in this many folds.",
    )
    weight_col: str | None = Field(None, description="Column of weights, for training, thresholds and evaluation.")

    @property
    def targets(self) -> list[str]:
        return as_list(self.target)

    def by_target(self, name: str, default: Any) -> list[Any]:
        """`floor`, `ceiling` or `integer`, for each target."""
        value = getattr(self, name)
        if isinstance(value, dict):
            return [value.get(target, default) for target in self.targets]
        return [default if value is None else value] * len(self.targets)

    @model_validator(mode="after")
    def _consistent(self) -> "Settings":
        check_limit("targets", len(self.targets))
        for name in ("target", "features", "calibrate_by"):
            names = as_list(getattr(self, name))
            if len(set(map(fold if name == "calibrate_by" else str, names))) < len(names) or (
                name == "target" and not names
            ):
                raise ValueError(f"{name} must list different columns, and got {listing(names) or 'none'}")
        roles = {"calibrate_by": self.calibrate_by, "quantile_model": self.quantile_model.columns}
        refuse_target_in(self.targets, roles)
        if self.cross_folds and self.time_col:
            raise ValueError("cross_folds would train on later rows than it calibrates on. Give it or time_col")
        if self.cross_folds and not self.quantile_model.trains:
            raise ValueError("cross_folds needs a quantile model that trains. With this one, every row calibrates")
        for name in ("floor", "ceiling", "integer"):
            value = getattr(self, name)
            if isinstance(value, dict) and (unknown := set(value) - set(self.targets)):
                raise ValueError(f"{name} names {listing(sorted(unknown))}, which is not a target")
        limits = zip(self.by_target("floor", -math.inf), self.by_target("ceiling", math.inf))
        for (floor, ceiling), integer in zip(limits, self.by_target("integer", False)):
            if not floor < ceiling:
                raise ValueError(f"floor must be below ceiling, and got {floor} and {ceiling}")
            if integer and any(math.isfinite(limit) and limit % 1 for limit in (floor, ceiling)):
                raise ValueError("with integer, floor and ceiling must be whole numbers")
        return self


class OutputSettings(Checked):
    """What `transform` adds from each row's whole distribution."""

    quantiles: Annotated[list[float], BeforeValidator(as_list)] = Field(
        [], description="Levels between 0 and 1. 0.5 adds the column `p50`, and 0.975 adds `p97_5`."
    )
    above: Annotated[list[float | str], BeforeValidator(as_list)] = Field(
        [], description="Numbers, or names of columns. 30 adds `prob_above_30`, the chance of a value greater than 30."
    )
    mean: bool = Field(False, description="Add `mean`, the expected value. Unlike `prediction`, it adds up over rows.")

    @field_validator("quantiles")
    @classmethod
    def _are_levels(cls, levels: list[float]) -> list[float]:
        check_limit("quantiles and probabilities", len(levels))
        for level in levels:
            if not 0 < level < 1:
                raise ValueError(f"a level must lie strictly between 0 and 1, and got {level:g}. For P95 use 0.95")
        return list(dict.fromkeys(round(level, 12) for level in levels))  # As `arange` makes 0.15000000000000002.

    @field_validator("above", mode="before")
    @classmethod
    def _is_no_mapping(cls, given: Any) -> Any:
        if isinstance(given, dict):
            raise ValueError(f"give a list of limits, such as {list(given.values())}. Each is used for every target")
        return given

    @field_validator("above")
    @classmethod
    def _are_limits(cls, given: list[float | str]) -> list[float | str]:
        check_limit("quantiles and probabilities", len(given))
        limits = [float(one) if isinstance(one, str) and NUMBER.fullmatch(one) else one for one in given]
        if not all(isinstance(one, str) or math.isfinite(one) for one in limits):
            raise ValueError(f"give finite numbers or names of columns, not {given}")
        return list(dict.fromkeys(limits))


class RecalibrationSettings(Checked):
    """The settings of `recalibrate`."""

    calibrate_by: Names | None = Field(None, description="Group by these columns from now on. By default, as before.")
    adaptive: bool = Field(
        False, description="Adjust alpha by how often these rows were missed, and keep it in the model."
    )
    step_size: float = Field(0.5, gt=0, le=1, description="How far the adaptive level moves in one window.")


class DriftSettings(Checked):
    """The settings of `monitor`."""

    time_col: str | None = Field(None, description="Test each window of this column. Without it, all rows are one.")
    window: Literal["hour", "day", "week", "month", "quarter", "year"] | PositiveFloat | None = Field(
        None, description="hour, day, week, month, quarter, year, or a width for numbers. By default, from the span."
    )
    false_alarm: float = Field(0.02, gt=0, lt=1, description="Chance of any alarm in a run with no drift, at most.")
