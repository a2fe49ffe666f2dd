"""The settings of `Forecaster`."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, SerializeAsAny, field_validator, model_validator

from cqr_spark.checks.validation import Names, as_list, fold, refuse_target_in
from cqr_spark.quantile_models.choice import QuantileModel, Trained
from cqr_spark.settings import IntervalSettings

CUTOFF = "cutoff"
"""The column of `forecasts` that holds each one's origin."""


class ForecastSettings(IntervalSettings):
    target: str = Field(description="Column to forecast.")
    time_col: str = Field(description="Column of dates, timestamps or integers.")
    series_col: Names = Field([], description="Columns that name a series. Without them, the table is one series.")
    horizon: int = Field(ge=1, le=1_000, description="Steps to forecast.")
    season: int | None = Field(None, ge=1, le=10_000, description="Steps in a season. By default, inferred.")
    frequency: PositiveInt | str | None = Field(
        None,
        description="The step between times, such as hour, 15 minutes, business_day, month, quarter, "
        "or a number. By default, inferred.",
    )
    static: Names = Field([], description="Columns that describe a whole series.")
    known: Names = Field([], description="Columns whose future values are known, such as a price.")
    holidays: Names = Field([], description="A country whose public holidays matter, such as DE or US-CA; or several.")
    calibrate_by: Names = Field([], description="Static or known columns whose groups each get their own thresholds.")
    cumulative: bool = Field(False, description="Make the row of horizon h a forecast of the sum of steps 1 to h.")
    totals: Names = Field([], description="Also forecast the total of each value of these columns, and of all series.")
    quantile_model: SerializeAsAny[QuantileModel] | None = Field(  # type: ignore[assignment]
        None,
        description="By default, the forecaster's own network. Or lightgbm, location_scale, or "
        "{kind: around, center: yhat} for intervals around your own forecasts.",
    )
    conformity_score: Literal["cqr", "cqr_scaled", "absolute"] = Field(
        "cqr_scaled", description="As for tables. By default the band's edges move by a share of its width."
    )
    floor: float | None = Field(None, description="Least possible value. By default 0, if the history is never below.")
    ceiling: float | None = Field(None, description="Greatest possible value.")
    integer: bool | None = Field(None, description="Round the bounds. By default, if the history is whole numbers.")  # type: ignore[assignment]
    calibration_origins: PositiveInt | None = Field(
        None, description="How many last steps of each series calibrate. By default, three horizons or more."
    )
    training_rows: int = Field(
        200_000, ge=100, le=5_000_000, description="About how many (series, origin, horizon) rows train and calibrate."
    )

    @property
    def columns(self) -> dict[str, str]:
        """The columns of a history, and whether each is read as a `number`, as `text` or in `any` way."""
        others = dict.fromkeys([self.time_col, *self.static, *self.known], "any")
        return others | dict.fromkeys([*self.totals, *self.series_col], "text") | {self.target: "number"}

    @property
    def own_forecast(self) -> list[str]:
        """The column of `forecasts` that `Around` names, if that is the quantile model."""
        return self.quantile_model.columns if self.quantile_model else []

    @field_validator("holidays", mode="before")
    @classmethod
    def _norway(cls, places: Any) -> Any:
        """YAML reads its code, NO, as false."""
        return ["NO" if place is False else place for place in as_list(places)]

    @model_validator(mode="after")
    def _can_forecast(self) -> "ForecastSettings":
        model = self.quantile_model
        if model and not isinstance(model, Trained) and (model.kind != "around" or len(model.columns) != 1):
            raise ValueError(
                "A forecaster's quantile_model is its own, lightgbm, location_scale, or Around with the name of one "
                "column of `forecasts`"
            )
        if self.own_forecast and self.totals:
            raise ValueError("Around cannot be used with totals. Add your totals and their forecasts as further series")
        roles = ("static", "known", "series_col", "time_col", "totals", "calibrate_by")
        refuse_target_in([self.target], {role: getattr(self, role) for role in roles})
        if self.totals and not self.series_col:
            raise ValueError("totals adds up several series. Name the columns that tell them apart in series_col")
        if len(set(map(fold, self.totals))) < len(self.totals) or set(map(fold, self.totals)) & set(
            map(fold, self.known)
        ):
            raise ValueError("totals must list different columns, each of which describes a whole series")
        allowed = {*map(fold, [*self.static, *self.known, *self.series_col, *self.totals]), "horizon"}
        if others := [name for name in self.calibrate_by if fold(name) not in allowed]:
            raise ValueError(f"calibrate_by names {others[0]!r}. Add it to static or to known, whichever it is")
        if self.floor is not None and self.ceiling is not None and not self.floor < self.ceiling:
            raise ValueError(f"floor must be below ceiling, and got {self.floor} and {self.ceiling}")
        return self
