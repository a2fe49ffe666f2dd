"""The tables of a backtest. The engine adds up the errors; only their totals come here."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.metrics import interval_score
from cqr_spark.conformal.ranks import tail_share
from cqr_spark.engines.protocol import How, Table, Value
from cqr_spark.errors import CQRError
from cqr_spark.forecasting.history import History
from cqr_spark.forecasting.own_units import Limits
from cqr_spark.schema.columns import Column

MODEL = "cqr"
_MOST_SERIES, _MOST_VALUES, _FEW_NUMBERS = 100_000, 20_000, 12
_SIZES = ["smallest", "small", "large", "largest"]
Totals = dict[str, tuple[How, Value]]


@dataclass(frozen=True)
class Judged:
    """A backtest's forecasts, each beside what happened."""

    rows: Table
    history: History
    bounds: list[tuple[str, str]]
    limits: Limits
    theirs: dict[str, str]
    """The column of `rows` that holds each of the user's own forecasts."""
    covariates: list[str]

    @property
    def methods(self) -> dict[str, str]:
        """The column that holds each method's forecast. Those that have intervals come first."""
        own = {MODEL: "prediction", "seasonal_naive": "seasonal_naive", "last_value": "last_value"}
        return own | {f"own {name}" if name in own else name: column for name, column in self.theirs.items()}

    def tables(self) -> dict[str, pd.DataFrame]:
        rows, alphas = self.rows.where(self.rows["level"] == 0), self.history.s.alphas
        names = {key: rows.ops.filled(rows.read(Column(key, "text")), "(null)") for key in self.history.keys}
        series = rows.grouped(self._totals(rows) | {"size": ("mean", rows["size"])}, {"id": rows["series"]} | names)
        sums: Totals = {name: ("sum", series[name]) for name in self._totals(rows)}
        found = series.totals(sums | self._over_series(series) | {"series": ("rows", None)})
        if not found["series"].iloc[0]:
            raise CQRError("No forecast of the backtest has a value to be checked against. Ask for fewer windows.")
        whole, each = self._figures(found, []), found.iloc[0]
        overall = whole[whole["coverage"].notna()][["alpha", "method", "n", "coverage"]].reset_index(drop=True)
        places = [f"{m}_{level}" for level in np.argsort(alphas) for m in range(2)]
        overall["mean_msis"], overall["median_msis"] = (
            [float(each[f"mean_{at}"] or np.nan) for at in places],
            _medians(
                series,
                [_per(series, f"score_{at}", f"scored_{at}") for at in places],
                [each[f"with_{at}"] for at in places],
            ),
        )
        overall["series_without_msis"] = [int(each["series"] - each[f"with_{at}"]) for at in places]
        accuracy = whole.drop_duplicates("method")[["method", "n", "wape", "mase", "bias"]].reset_index(drop=True)
        accuracy["mase"] = [float(each[f"mase_{m}"] or np.nan) for m in range(len(accuracy))]

        quartiles = _ranked(series, series["size"], int(each["series"]), [0.25, 0.5, 0.75])
        by_size = series.totals(sums, {"size": series.ops.count([series["size"] > edge for edge in quartiles])})
        by_size = self._figures(by_size, ["size"])
        return {
            "overall": overall,
            "accuracy": accuracy,
            "by_horizon": self._figures(rows.totals(self._totals(rows), {"horizon": rows["horizon"]}), ["horizon"]),
            "by_size": by_size.assign(size=np.array(_SIZES)[by_size["size"].to_numpy(int)]),
            "by_covariate": self._by_covariate(rows),
            "by_level": self._by_level(),
            "by_series": self._by_series(series, list(names)),
        }

    def _totals(self, rows: Table) -> Totals:
        ops, y, s, found = rows.ops, rows["actual"], self.history.s, dict[str, Any]()
        for m, column in enumerate(self.methods.values()):
            error = rows[column] - y
            size = ops.maximum(error, -error)
            found |= {f"n_{m}": ("count", error), f"error_{m}": ("sum", error), f"off_{m}": ("sum", size)}
            found |= {f"actual_{m}": ("sum", ops.maximum(y, -y) + 0 * error)}
            found |= {f"scaled_{m}": ("sum", size / rows["unit"]), f"units_{m}": ("count", size / rows["unit"])}
        for level, (alpha, pair) in enumerate(zip(s.alphas, self.bounds)):
            reach = NormalDist().inv_cdf(1 - tail_share(alpha, s.tails)) * rows["naive_error"]
            down, up = (np.inf if s.tails == other else reach for other in ("upper", "lower"))
            naive = [
                ops.maximum(own, self.limits.floor)
                for own in (rows["seasonal_naive"] - down, rows["seasonal_naive"] + up)
            ]
            naive = naive if s.cumulative or s.totals else [ops.minimum(own, self.limits.ceiling) for own in naive]
            for m, (lower, upper) in enumerate([[rows[name] for name in pair], naive]):
                score = interval_score(y, lower, upper, alpha, s.tails, ops) / rows["unit"]
                found[f"covered_{m}_{level}"] = ("true", (lower <= y) & (y <= upper))
                found |= {f"score_{m}_{level}": ("sum", score), f"scored_{m}_{level}": ("count", score)}
        return found

    def _over_series(self, series: Table) -> Totals:
        found: Totals = {
            f"mase_{m}": ("mean", _per(series, f"scaled_{m}", f"units_{m}")) for m in range(len(self.methods))
        }
        for at in (f"{m}_{level}" for level in range(len(self.bounds)) for m in range(2)):
            msis = _per(series, f"score_{at}", f"scored_{at}")
            found |= {f"mean_{at}": ("mean", msis), f"with_{at}": ("count", msis)}
        return found

    def _figures(self, totals: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """Turn totals into a row for each alpha, method and slice."""
        alphas, parts, totals = self.history.s.alphas, [], totals.sort_values(keys) if keys else totals

        def ratio(one: str, other: str) -> Any:
            return (
                totals[one].astype(float) / totals[other].astype(float).replace(0, np.nan) if one in totals else np.nan
            )

        for level in np.argsort(alphas):
            for m, method in enumerate(self.methods):
                own = {"alpha": alphas[level], "method": method, **{key: totals[key] for key in keys}}
                own |= {"n": totals[f"n_{m}"].astype(np.int64), "coverage": ratio(f"covered_{m}_{level}", f"n_{m}")}
                own |= {
                    "msis": ratio(f"score_{m}_{level}", f"scored_{m}_{level}"),
                    "wape": ratio(f"off_{m}", f"actual_{m}"),
                }
                own |= {"mase": ratio(f"scaled_{m}", f"units_{m}"), "bias": ratio(f"error_{m}", f"actual_{m}")}
                parts.append(pd.DataFrame(own))
        return pd.concat(parts, ignore_index=True)

    def _by_covariate(self, rows: Table) -> pd.DataFrame:
        totals, parts = self._totals(rows), []
        for i, name in enumerate(self.covariates):
            found = rows.totals(totals, {"value": rows.ops.filled(rows[f"shown_{i}"], "(null)")}, most=_MOST_VALUES + 1)
            numbers = pd.to_numeric(found["value"], errors="coerce")
            if len(found) > _MOST_VALUES:
                continue
            if (
                self.history.table.header.kinds[self.history.table.header.find(name)] == "number"
                and numbers.count() > _FEW_NUMBERS
            ):
                found = _in_quarters(found, numbers)
            parts.append(self._figures(found, ["value"]).assign(covariate=name))
        if not parts:
            return pd.DataFrame()
        found = pd.concat(parts, ignore_index=True).astype({"value": str})
        return found[["alpha", "method", "covariate", *found.columns[2:-1]]]

    def _by_level(self) -> pd.DataFrame:
        if not self.history.totals:
            return pd.DataFrame()
        found = self.rows.totals(
            self._totals(self.rows), {"place": self.rows["level"], "level": self.rows["level_name"]}
        )
        return self._figures(found, ["place", "level"]).drop(columns="place")

    def _by_series(self, series: Table, keys: list[str]) -> pd.DataFrame:
        names = [name for name in self._totals(self.rows) if name.split("_")[1] == "0"]
        order = series["covered_0_0"] / series["n_0"] + 1e-9 * series.ops.uniform(0, "order", series["id"])
        if series.count() > _MOST_SERIES:
            series = series.where(order <= _ranked(series, order, series.count(), [_MOST_SERIES / series.count()])[0])
        found = series.fetch([], **{name: series[name] for name in ["id", *keys, *names]})[1]
        own = keys[: len(self.history.s.series_col)]
        found["series"] = (
            found[own[0]].str.cat(found[own[1:]], " | ") if own[1:] else found[own[0]] if own else self.history.s.target
        )
        found = found.drop_duplicates("id").reindex(
            columns=[*dict.fromkeys([*found, *(f"n_{m}" for m in range(len(self.methods)))])], fill_value=0
        )
        figures = self._figures(found, ["series", "id"]).query("method == @MODEL").drop(columns="method")
        return figures.iloc[np.lexsort([figures["alpha"], figures["coverage"] + figures["alpha"]])].reset_index(
            drop=True
        )


def _per(table: Table, total: str, count: str) -> Value:
    return table[total] / table.ops.when(table[count] > 0, table[count])


def _ranked(table: Table, value: Value, n: int, shares: list[float]) -> list[float]:
    wanted = pd.DataFrame({"of": range(len(shares)), "n": n, "k": np.ceil(np.array(shares) * n).astype(np.int64)})
    return table.order_statistics([value] * len(shares), wanted).tolist()


def _medians(table: Table, values: list[Value], counts: list[int]) -> list[float]:
    ranks = [(i, int(n), k) for i, n in enumerate(counts) if n for k in ((int(n) + 1) // 2, int(n) // 2 + 1)]
    if not ranks:
        return [np.nan] * len(values)
    wanted = pd.DataFrame(ranks, columns=["place", "n", "k"]).assign(of=range(len(ranks)))
    found = pd.Series(table.order_statistics([values[i] for i in wanted["place"]], wanted))
    return found.groupby(wanted["place"]).mean().reindex(range(len(values))).tolist()


def _in_quarters(found: pd.DataFrame, numbers: pd.Series) -> pd.DataFrame:
    order = numbers.sort_values().index
    found, numbers = found.loc[order], numbers[order]
    quarter = (4 * (found["n_0"].cumsum() - found["n_0"]) // found["n_0"].sum()).where(numbers.notna(), 4)
    ends = numbers.groupby(quarter).agg(["min", "max"])
    names = ["(null)" if np.isnan(low) else f"{low:.4g} to {high:.4g}" for low, high in ends.to_numpy()]
    totals = found.drop(columns="value").astype(float).groupby(quarter).sum()
    return totals.assign(value=pd.Categorical(names, list(dict.fromkeys(names)), ordered=True))
