"""The report of a forecaster's backtest."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cqr_spark.report.figures import fan
from cqr_spark.report.page import Section, Verdict, number, render
from cqr_spark.report.style import BASELINE, NEUTRAL, OURS, new_figure

_TOLERANCE = 0.02


def backtest_page(
    target: str, overall: pd.DataFrame, by_horizon: pd.DataFrame, by_series: pd.DataFrame, charts: tuple
) -> str:
    ours, naive = (overall[overall["method"] == method] for method in ("cqr", "seasonal_naive"))
    sentences = [
        f"The {100 * (1 - own.alpha):.4g}% intervals covered {own.coverage:.1%} of {own.n:,} later values. Their mean "
        f"MSIS is {number(own.mean_msis)}, against {number(other.mean_msis)} for seasonal naive; lower is better."
        for own, other in zip(ours.itertuples(), naive.itertuples())
    ]
    sentences.append("Later times are not exchangeable with earlier ones, so this coverage is measured, not promised.")
    sections = [
        Section("Metrics", [overall, "A series that never changed from one season to the next has no MSIS."]),
        Section("By horizon", [(_by_horizon(by_horizon), "Coverage and MSIS at each step ahead.")]),
        Section("By series", [(fan(*charts), "From the least covered series to the most."), by_series]),
    ]
    holds = bool((ours["coverage"] >= 1 - ours["alpha"] - _TOLERANCE).all())
    return render(f"Backtest of {target!r}", Verdict(holds, sentences), sections)


def _by_horizon(by_horizon: pd.DataFrame) -> Figure:
    figure, (coverage, msis) = new_figure(1, 2, (9, 3.4))
    for (alpha, method), own in by_horizon.groupby(["alpha", "method"]):
        name = method.replace("cqr", "this model").replace("_", " ") if alpha == by_horizon["alpha"].min() else None
        style = {"color": OURS if method == "cqr" else BASELINE, "marker": "."}
        coverage.plot(own["horizon"], own["coverage"], label=name, **style)
        coverage.axhline(1 - alpha, color=NEUTRAL, ls="--", lw=1)
        msis.plot(own["horizon"], own["msis"], **style)
    coverage.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, label in ((coverage, "coverage"), (msis, "MSIS")):
        axes.set(xlabel="horizon", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(frameon=False, ncols=2, loc="outside upper left")
    return figure
