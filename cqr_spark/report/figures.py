"""Figures of intervals and their coverage. Those that take rows want a pandas frame, of a few thousand at most."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cqr_spark.engines.pandas.frames import is_frame
from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.errors import CQRError
from cqr_spark.report.style import BASELINE, MISS, NEUTRAL, OURS, new_figure, text
from cqr_spark.report.subjects import Evaluated, Fitted, Monitored
from cqr_spark.scoring.tasks import Assess

_MOST_GROUPS, _MOST_FEATURES = 30, 12


def _along(model: Fitted, rows: pd.DataFrame, feature: str | None, t: int, level: int) -> pd.DataFrame:
    """The labelled rows' results, sorted by `x`: the feature, or else the prediction."""
    if not is_frame(rows):
        raise CQRError("Figures take a pandas frame. From Spark, give a sample: `df.limit(3000).toPandas()`.")
    table = PandasTable(rows, model.state.time_zone)
    task = Assess(model.state.scorer.only(t).weighted_as(table.header))
    out = pd.DataFrame(task.with_bounds(table.fetch(task.columns)[0], table.count()))
    out = out[out["interval"] == level]
    x = out["prediction"] if feature is None else table[table.header.find(feature)][out["row"]]
    return out.assign(x=x).dropna(subset="x").sort_values("x")


def _label(feature: str | None) -> str:
    return "prediction" if feature is None else text(feature)


def band(
    model: Fitted,
    rows: pd.DataFrame,
    feature: str | None = None,
    *,
    target: str | None = None,
    alpha: float | None = None,
) -> Figure:
    """Draw the intervals and the true values of labelled rows, over a feature or else over the prediction."""
    t, level = model.state.position(target, alpha)
    out = _along(model, rows, feature, t, level)
    figure, axes = new_figure()
    # One absurd value would flatten everything else.
    values = np.concatenate([out["y"], out["lower"], out["upper"]])
    low, high = np.quantile(values[np.isfinite(values)], [0.002, 0.998]) if len(out) else (0, 1)
    low, high = low - 0.08 * (high - low) - 1e-9 * (abs(low) or 1), high + 0.08 * (high - low) + 1e-9 * (abs(high) or 1)
    lower, upper = out["lower"].clip(low, high), out["upper"].clip(low, high)
    if len(model.features) == 1 and feature is not None:
        axes.fill_between(out["x"], lower, upper, color=OURS, alpha=0.25, lw=0, label="interval")
        axes.plot(out["x"], out["prediction"], color=OURS, label="prediction")
    else:
        axes.vlines(out["x"], lower, upper, color=OURS, alpha=0.15, lw=1, label="interval")
    for missed, colour, name in ((False, "black", "covered"), (True, MISS, "missed")):
        own = out[(out["cqr_miss"] != 0) == missed]
        axes.scatter(
            own["x"], own["y"].clip(low, high), s=7 if missed else 3, color=colour, lw=0, alpha=0.7, label=name
        )
    axes.set(xlabel=_label(feature), ylabel=text(model.targets[t]), ylim=(low, high))
    axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1), markerscale=2)
    return figure


def sliding_coverage(
    model: Fitted,
    rows: pd.DataFrame,
    feature: str | None = None,
    *,
    target: str | None = None,
    alpha: float | None = None,
) -> Figure:
    """Draw coverage and width in a window that slides along a feature, beside the fixed-width interval's."""
    t, level = model.state.position(target, alpha)
    out = _along(model, rows, feature, t, level)
    window = max(len(out) // 8, min(len(out), 30), 1)
    figure, (coverage, width) = new_figure(1, 2, (9, 3.4))
    for method, colour, name in (("fixed_width", BASELINE, "fixed width"), ("cqr", OURS, "this model")):
        for axes, values in ((coverage, out[f"{method}_miss"] == 0), (width, out[f"{method}_width"])):
            sums = (
                pd.concat([values * out["weight"], out["weight"]], axis=1)
                .rolling(window, window // 2 + 1, center=True)
                .sum()
            )
            axes.plot(out["x"], sums.iloc[:, 0] / sums.iloc[:, 1], color=colour, label=name)
    coverage.axhline(1 - model.alphas[level], color=NEUTRAL, ls="--", lw=1, label="asked for")
    coverage.set(xlabel=_label(feature), ylabel=f"coverage of {window:,} nearby rows")
    coverage.yaxis.set_major_formatter(PercentFormatter(1))
    width.set(xlabel=_label(feature), ylabel="mean width", ylim=(0, None))
    figure.legend(*coverage.get_legend_handles_labels(), frameon=False, ncols=3, loc="outside upper left")
    return figure


def calibration_curve(model: Fitted, rows: pd.DataFrame, *, target: str | None = None) -> Figure:
    """Draw the share of true values at or below each quantile. For a reliable model it follows the diagonal."""
    levels, table = np.arange(1, 50) / 50, PandasTable(rows, model.state.time_zone)
    t, quantiles = (
        model.state.position(target, model.alphas[0])[0],
        model.state.scorer.weighted_as(table.header).quantiles,
    )
    task = model.state.outputs_task(levels.tolist(), [], False).only(t)
    out = task(table.fetch(task.columns)[0], table.count())
    q, y = np.array(list(out.values())[-len(levels) :], float), table.read(quantiles.labels[t])
    weight = table.read(quantiles.weight) if quantiles.weight else 1.0
    weight = weight * np.isfinite(y + q[0])
    below, up_to = (own @ weight / (weight.sum() or 1) for own in (y < q, y <= q))
    chance = 2 * np.sqrt(levels * (1 - levels) * (weight @ weight)) / (weight.sum() or 1)
    figure, axes = new_figure(size=(5.5, 4.2))
    axes.fill_between(levels, levels - chance, levels + chance, color=NEUTRAL, alpha=0.25, lw=0, label="within chance")
    # A value that ties with its quantile, as a count or a zero can, may be counted on either side.
    axes.plot(levels, np.clip(levels, below, up_to), color=OURS, marker=".", label="this model")
    axes.set(xlabel="level of the quantile", ylabel="true values at or below it", xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper left")
    return figure


def width_parts(parts: pd.DataFrame) -> Figure:
    """Draw how much each feature widens and narrows intervals, from a pandas frame that `attribute` gave."""
    parts = parts.filter(like="width_from_").rename(columns=lambda name: name.replace("width_from_", "", 1))
    shown = parts[parts.abs().mean().nlargest(_MOST_FEATURES).index]
    figure, axes = new_figure(size=(9, 1.3 + 0.3 * shown.shape[1]))
    places = np.arange(shown.shape[1])
    axes.barh(places, shown.quantile(0.95).clip(lower=0), color=MISS, label="where it widens most (top 5% of rows)")
    axes.barh(places, shown.quantile(0.05).clip(upper=0), color=OURS, label="where it narrows most")
    axes.set_yticks(places, [text(name) for name in shown])
    axes.set(xlabel="change of width", ylim=(len(places) - 0.5, -0.5))
    figure.legend(frameon=False, ncols=2, loc="outside upper right")
    return figure


def coverage_by(
    evaluation: Evaluated, by: str = "group", *, target: str | None = None, alpha: float | None = None
) -> Figure:
    """Draw each slice's coverage with its 95% confidence interval. Of many slices, the worst are shown."""
    model = evaluation.model
    t, level = model.state.position(target, alpha)
    ours, fixed = (
        one[(one["target"] == model.targets[t]) & (one["alpha"] == model.alphas[level])]
        for one in (evaluation.by(by), evaluation.by(by, "fixed_width"))
    )
    shown = ours.nsmallest(_MOST_GROUPS, "coverage_high").sort_index()
    figure, axes = new_figure(size=(9, 1.3 + 0.26 * len(shown)))
    places = np.arange(len(shown))
    axes.hlines(places, shown["coverage_low"], shown["coverage_high"], color=OURS)
    axes.scatter(fixed.loc[shown.index, "coverage"], places, color=BASELINE, marker="x", label="fixed width")
    axes.scatter(shown["coverage"], places, color=OURS, label="this model", zorder=3)
    axes.axvline(1 - model.alphas[level], color=NEUTRAL, ls="--", lw=1, label="asked for")
    axes.set_yticks(places, [f"{text(row.value)} (n={row.n:,})" for row in shown.itertuples()])
    cut = f": the {len(shown)} lowest of {len(ours):,}" if len(shown) < len(ours) else ""
    axes.set(xlabel=f"coverage by {text(by)}{cut}", ylim=(len(shown) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(frameon=False, ncols=3, loc="outside upper right")
    return figure


def coverage_heatmap(evaluation: Evaluated, by: str = "group", *, alpha: float | None = None) -> Figure:
    """Draw the coverage of each target and slice: the 60 worst targets, in the 30 largest slices."""
    model = evaluation.model
    level = model.alphas[model.state.position(model.targets[0], alpha)[1]]
    slices = evaluation.by(by).query("alpha == @level")
    largest = slices.groupby("value", sort=False)["n"].max().nlargest(_MOST_GROUPS)
    grid = slices.pivot_table("coverage", "target", "value", sort=False)[largest.index]
    grid = grid[grid.index.isin(grid.mean(axis=1).nsmallest(60).index)]
    figure, axes = new_figure(size=(min(4 + 0.7 * grid.shape[1], 12), 2.2 + 0.28 * len(grid)))
    image = axes.imshow(grid, cmap="RdBu", vmin=1 - 3 * level, vmax=1 + level, aspect="auto")
    axes.set_xticks(
        range(grid.shape[1]), [f"{text(name, 24)} (n={n:,})" for name, n in largest.items()], rotation=40, ha="right"
    )
    axes.set_yticks(range(len(grid)), [text(name, 24) for name in grid.index])
    for (row, column), value in np.ndenumerate(grid) if grid.shape[1] <= 16 else []:
        colour = "white" if value < 1 - 2.2 * level else "black"
        axes.text(
            column, row, "" if np.isnan(value) else f"{value:.0%}", ha="center", va="center", size=8, color=colour
        )
    bar = figure.colorbar(image, format=PercentFormatter(1, 0), label="coverage")
    bar.ax.set_ylim(max(1 - 3 * level, 0), 1)
    return figure


def drift_over_time(drift: Monitored) -> Figure:
    """Draw each drift check's value in each window, for the target that is furthest off. Alarms are marked."""
    tests = drift.tests[drift.tests["group"].isna()]
    checks = pd.unique(tests["check"])
    windows = list(pd.unique(tests.loc[tests["check"] == checks[0], "window"]))
    figure, panels = new_figure(len(checks), 1, (9, 0.8 + 1.7 * len(checks)), sharex=True, squeeze=False)
    for axes, check in zip(panels[:, 0], checks):
        own = tests[tests["check"] == check]
        worst = own.loc[own["p_value"].idxmin(), ["target", "alpha"]].dropna()
        own = own[(own[worst.index] == worst).all(axis=1)]
        places = pd.Index(windows).get_indexer(own["window"])
        axes.plot(places, own["observed"], color=OURS, marker=".")
        axes.plot([-0.5, len(windows) - 0.5], [own["expected"].iloc[0]] * 2, color=NEUTRAL, ls="--", lw=1)
        axes.scatter(places[own["alarm"]], own.loc[own["alarm"], "observed"], color=MISS, zorder=3)
        axes.set_title(f"{check}: {text(worst['target'])}" if "target" in worst else check, loc="left", size=10)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    ticks = range(0, len(windows), -(-len(windows) // 10))
    panels[-1, 0].set_xticks(ticks, [windows[i] for i in ticks], rotation=30, ha="right")
    return figure


def fan(history: pd.DataFrame, forecasts: pd.DataFrame, bounds: list[tuple[str, str]]) -> Figure:
    """Draw each series' history and forecasts, as in ``fan(*backtest.charts)``.

    Both tables have `series` and `time`. `history` also has `y`. `forecasts` has `window`, `prediction`, and the pairs
    of columns that `bounds` names.
    """
    names = pd.unique(forecasts["series"])
    figure, panels = new_figure(
        -(-len(names) // 2), min(len(names), 2), (10, 0.7 + 2.3 * -(-len(names) // 2)), squeeze=False
    )
    for axes in panels.ravel()[len(names) :]:
        axes.set_visible(False)
    widest_first = sorted(
        bounds, key=lambda pair: -float((forecasts[pair[1]] - forecasts[pair[0]]).clip(upper=1e300).mean())
    )
    shades = to_rgb(OURS) + np.linspace(0.8, 0.5, len(bounds))[:, None] * (1 - np.array(to_rgb(OURS)))
    for axes, name in zip(panels.ravel(), names):
        past = history[history["series"] == name].sort_values("time")
        axes.plot(past["time"], past["y"], color="black", lw=1, label="actual", zorder=3)
        for _, own in forecasts[forecasts["series"] == name].sort_values("time").groupby("window"):
            axes.plot(own["time"], own["prediction"], color=OURS, marker="." * (len(own) == 1), label="forecast")
            for pair, shade in zip(widest_first, shades):
                edges: Any = [own[edge].where(np.isfinite(own[edge]), own["prediction"]) for edge in pair]
                level = pair[0].partition("_")[2].replace("_", ".")
                label = f"{level}% interval" if level else "interval"
                axes.fill_between(own["time"], *edges, color=shade, lw=4 if len(own) == 1 else 0, label=label)
        axes.set_title(text(name, 60), loc="left", size=10)
        if pd.api.types.is_numeric_dtype(past["time"]):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        else:
            axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=7))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    drawn = dict(zip(*panels[0, 0].get_legend_handles_labels()[::-1]))
    figure.legend(drawn.values(), drawn, frameon=False, ncols=min(len(drawn), 6), loc="outside upper left")
    return figure
