"""The task that turns whole series into forecasts, with a word on what kind of series each was."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.forecasting.origins import Pairs, coming
from cqr_spark.forecasting.own_units import Limits, OwnUnits
from cqr_spark.forecasting.rows import RowMaker, Rows, seasonal_errors
from cqr_spark.forecasting.series import Series
from cqr_spark.forecasting.slow_movers import slowness
from cqr_spark.forecasting.stretches import Stretches
from cqr_spark.localise.explanation import Lists
from cqr_spark.schema.columns import Column, Inputs, Text
from cqr_spark.scoring.curves import Curves
from cqr_spark.scoring.outputs import Outputs
from cqr_spark.scoring.scorer import Scored, Scorer
from cqr_spark.scoring.tasks import Explain, interval_fields

STATUSES = ["new", "ended", "short", "constant", "missing_covariate", "missing_forecast", "uncalibrated", "ok"]
_FOR_BACKTESTS = ["actual", "last_value", "seasonal_naive", "naive_error", "unit", "size"]


@dataclass(frozen=True)
class Forecasts:
    maker: RowMaker
    scorer: Scorer
    stretches: Stretches
    limits: Limits
    pooled: np.ndarray
    usual: np.ndarray | None
    mean_factors: np.ndarray | None
    end: int
    """The position that a series must have reached, or it has ended."""
    outputs: Outputs | None = None
    explain: Explain | None = None
    shown: list[str] | None = None
    """For a backtest: the covariates to give, beside what happened and what simpler methods would have said."""
    compared: int = 0

    @cached_property
    def results(self) -> dict[str, str]:
        """The fields that the user is given, apart from keys, time and horizon."""
        fields = dict(self.explain.fields) if self.explain else {}
        for level in () if self.explain else range(len(self.scorer.quantiles.rule.alphas)):
            fields |= interval_fields(self.scorer, 0, level)
        fields |= dict.fromkeys(self.outputs.names if self.outputs else [], "double")
        return {name: kind for name, kind in fields.items() if not name.startswith("calibrated_on")} | {
            "status": "string"
        }

    @cached_property
    def fields(self) -> dict[str, str]:
        fields = self.results | dict.fromkeys(["series", "position", "time"], "long")
        fields |= {"horizon": "int", "level": "int", "level_name": "string", "scale": "double"}
        if self.shown is not None:
            fields |= dict.fromkeys([*_FOR_BACKTESTS, *(f"forecast_{i}" for i in range(self.compared))], "double")
            fields |= {f"shown_{i}": "string" for i in range(len(self.shown))}
        return fields

    def __call__(self, rows: pd.DataFrame, starts: np.ndarray) -> Iterator[dict[str, Any]]:
        for made in self.maker.make(rows, starts, self._ask):
            inputs = {**made.inputs, **self.stretches.groups(made)}
            units, scored = OwnUnits(made, self.limits), self.scorer.score(inputs, len(made))
            out = made.numbers | self._intervals(made, scored, units) | {"status": self._status(made)}
            if self.outputs and self.outputs.names:
                out |= zip(self.outputs.names, self._outputs(self.outputs, made, scored, units))
            if self.explain:
                out |= self._explained(self.explain, made, inputs, units)
            out |= {name: made[name].astype(np.int32) for name in ("horizon", "level")}
            out["level_name"] = np.array(self.stretches.levels or ["series"], object)[made["level"]]
            for i, name in enumerate(self.shown or []):
                out[f"shown_{i}"] = inputs[Column(name, "text")].values.to_numpy()
            yield {name: out[name] for name in [*self.fields, "row"]}

    def _ask(self, series: Series) -> tuple[Pairs, dict[str, Any]]:
        pairs, y, ended = coming(series), series.values, series.has_ended(self.end)
        kinds = [not len(y), ended, len(y) < max(2 * series.season, 8), len(y) and y.min() == y.max(), True]
        more = {"time": series.next_times()[0], "kind": next(i for i, is_so in enumerate(kinds) if is_so)}
        return pairs, more if self.shown is None else more | self._rivals(series, pairs)

    def _rivals(self, series: Series, pairs: Pairs) -> dict[str, Any]:
        if not len(series.values):
            return dict.fromkeys(_FOR_BACKTESTS, np.nan * pairs.steps)
        last, season, steps = series.values[-1], series.season, np.arange(pairs.steps.max())
        earlier = series.origin + 1 + steps % season - season * np.arange(1, 9)[:, None]
        lags = np.where(earlier >= 0, series.y.take(earlier, mode="clip"), np.nan)
        naive = np.nan_to_num(lags[np.isnan(lags).argmin(axis=0), steps], nan=last)
        (unit, spread), ahead, cumulative = seasonal_errors(series), pairs.steps - 1, self.maker.cumulative
        found = {"actual": series.actual[series.origin + pairs.steps], "seasonal_naive": naive[ahead]}
        found |= {"last_value": last + 0 * ahead, "unit": unit + 0 * ahead}
        found["naive_error"] = np.nan_to_num(spread) ** 2 * (ahead // season + 1.0) ** (1 + cumulative)
        found = {name: np.cumsum(own) if cumulative else own for name, own in found.items()}
        return found | {"naive_error": np.sqrt(found["naive_error"]), "size": np.abs(series.values).mean() + 0 * ahead}

    def _intervals(self, rows: Rows, scored: Scored, units: OwnUnits) -> dict[str, np.ndarray]:
        rule, new, out = self.scorer.quantiles.rule, ~rows["started"], dict[str, np.ndarray]()
        prediction = np.where(
            new, units.clipped(self.pooled[0, 1] * units.summed), units.restored(scored.prediction[:, 0])
        )
        if self.maker.around:
            prediction = np.where(np.isnan(rows["forecast_0"]), prediction, rows["forecast_0"])
        for level in [self.explain.level] if self.explain else np.argsort(rule.alphas).tolist():
            lower, upper = (units.restored(own[:, 0, level]) for own in (scored.lower, scored.upper))
            if (
                rule.centre != "format 1"
            ):  # A threshold below 0 must not lift a band off the floor, and miss every zero.
                lower = np.where(units.restored(scored.band[:, 0, level, 0]) <= units.floor, units.floor, lower)
            lower, upper = (
                units.rounded(np.where(new, units.clipped(pooled * units.summed), own))
                for own, pooled in zip((lower, upper), self.pooled[level, [0, 2]])
            )
            if rule.keeps_centre and level in rule.centred_levels:
                lower, upper = units.holding(lower, upper, prediction)
            out |= {self.scorer.name("lower", 0, level): lower, self.scorer.name("upper", 0, level): upper}
        if (not rule.keeps_centre and rule.shares.max() <= 0.5) or rule.centre == "format 1":
            prediction = np.clip(
                prediction, lower, upper
            )  # The narrowest interval, whose rounding may have left it out.
        return out | {"prediction": prediction}

    def _outputs(self, outputs: Outputs, rows: Rows, scored: Scored, units: OwnUnits) -> list[np.ndarray]:
        own, new = Curves.of(self.scorer.quantiles, scored), ~rows["started"]
        usual = np.sort(self.pooled[np.isfinite(self.pooled)]) if self.usual is None else self.usual

        def quantiles(levels: Any) -> np.ndarray:
            pooled = units.clipped(np.quantile(usual, levels)[:, None] * units.summed)
            return np.where(new, pooled, units.restored(own.quantiles(np.array(levels))))

        found = list(units.rounded(quantiles(outputs.quantiles))) if outputs.quantiles else []
        for limit in map(float, outputs.above):
            pooled = 1 - np.searchsorted(usual, limit / units.summed, "right") / len(usual)
            chance = np.where(new, pooled, own.above(np.nan_to_num(units.scaled(limit))))
            found.append(np.where(limit < units.floor, 1.0, np.where(limit >= units.ceiling, 0.0, chance)))
        if outputs.mean:
            means = own.mean(units.restored)
            if self.mean_factors is not None:
                means = units.clipped(means * np.where(units.floor == 0, self.mean_factors[slowness(rows)], 1))
            found.append(np.where(new, units.clipped(usual.mean() * units.summed), means))
        return found

    def _explained(self, explain: Explain, rows: Rows, inputs: Inputs, units: OwnUnits) -> dict[str, Any]:
        """A series with no value has no explanation."""
        out, new = dict[str, Any](), ~rows["started"]
        for field, values in explain.explained(inputs, len(rows)).items():
            name = self.scorer.name(field, 0, explain.level)
            if name not in self.results or field in ("prediction", "lower", "upper"):
                continue
            if isinstance(values, Lists):
                scale = units.scale[:, None] if field in ("width_path", "cluster_contributions") else 1
                out[name] = replace(values, values=values.values * scale, lengths=np.where(new, 0, values.lengths))
                continue
            if field in ("local_lower", "local_upper"):
                values = units.rounded(units.restored(values))
            elif field in ("reducible", "irreducible", "understated"):
                values = values * units.scale
            out[name] = np.where(new, None if values.dtype.kind == "b" else np.nan, values) if new.any() else values  # type: ignore[arg-type]
        return out

    def _status(self, rows: Rows) -> np.ndarray:
        known = (rows.inputs[one.as_read] for one in self.maker.covariates if one.name.endswith("(known)"))
        missing = np.any(
            [0 * rows["level"], *(pd.isna(own.values if isinstance(own, Text) else own) for own in known)], axis=0
        )
        conditions = [
            *(rows["kind"] == i for i in range(4)),
            missing & (rows["level"] == 0),
            np.isnan(rows["forecast_0"]) if self.maker.around else np.zeros(len(rows), bool),
            rows["horizon"] > self.stretches.reach(rows["level"]),
        ]
        return np.array(STATUSES, object)[np.select(conditions, list(range(len(conditions))), len(conditions))]
