"""The settings of `Forecaster`."""

from pydantic import Field, PositiveInt, SerializeAsAny, model_validator

from cqr_spark.checks.validation import Names, fold, refuse_target_in
from cqr_spark.quantile_models.choice import QuantileModel
from cqr_spark.quantile_models.lightgbm import LightGBMQuantiles
from cqr_spark.settings import IntervalSettings, Tails

_BOOSTERS = {
    "n_estimators": 300,
    "learning_rate": 0.07,
    "num_leaves": 24,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.4,
}


class ForecastSettings(IntervalSettings):
    target: str = Field(description="Column to forecast.")
    time_col: str = Field(description="Column of dates, timestamps or integers.")
    series_col: Names = Field([], description="Columns that name a series. Without them, the table is one series.")
    horizon: int = Field(ge=1, le=1_000, description="Steps to forecast.")
    season: int | None = Field(None, ge=1, le=10_000, description="Steps in a season. By default, inferred.")
    frequency: PositiveInt | str | None = Field(
        None, description="Such as hour, 15 minutes, business_day, month, quarter, or a number. By default, inferred."
    )
    static: Names = Field([], description="Columns that describe a whole series.")
    known: Names = Field([], description="Columns whose future values are known, such as a price.")
    quantile_model: SerializeAsAny[QuantileModel] = Field(
        default_factory=lambda: LightGBMQuantiles(params=_BOOSTERS),
        description="By default, quantile boosters with large leaves, which did best in backtests.",
    )
    tails: Tails = Field("asymmetric", description="As for tables. By default each tail is calibrated on its own.")
    floor: float | None = Field(None, description="Least possible value. By default 0, if the history is never below.")
    ceiling: float | None = Field(None, description="Greatest possible value.")
    integer: bool | None = Field(None, description="Round the bounds. By default, if the history is whole numbers.")  # type: ignore[assignment]
    calibration_origins: PositiveInt | None = Field(
        None, description="Latest origins that calibrate each horizon. By default, whole seasons; 12 or more."
    )
    training_rows: int = Field(300_000, ge=100, description="About how many (series, origin, horizon) rows train.")

    @property
    def columns(self) -> dict[str, str]:
        """The columns of a history, and whether each is read as a `number`, as `text` or in `any` way."""
        others = dict.fromkeys([self.time_col, *self.static, *self.known], "any")
        return others | dict.fromkeys(self.series_col, "text") | {self.target: "number"}

    def reads(self, column: str) -> bool:
        """Say whether a forecaster reads a column."""
        return fold(column) in map(fold, self.columns)

    @model_validator(mode="after")
    def _can_forecast(self) -> "ForecastSettings":
        if not self.quantile_model.trains:
            raise ValueError("A forecaster trains its own model. Use location_scale or lightgbm as quantile_model")
        refuse_target_in(
            [self.target], {role: getattr(self, role) for role in ("static", "known", "series_col", "time_col")}
        )
        if self.floor is not None and self.ceiling is not None and not self.floor < self.ceiling:
            raise ValueError(f"floor must be below ceiling, and got {self.floor} and {self.ceiling}")
        return self
