"""The report of a forecaster's backtest."""

import re
from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cqr_spark.report.figures import fan
from cqr_spark.report.page import Section, Verdict, number, render
from cqr_spark.report.style import BASELINE, NEUTRAL, OTHERS, OURS, new_figure, text

_TOLERANCE = 0.02
_NAMES = {"cqr": "this model", "seasonal_naive": "seasonal naive", "last_value": "last value"}
_TERMS = (
    "WAPE is the total error as a share of the total value. Bias is above 0 where forecasts were too high in all. MASE "
    "compares the error with each series' usual change from one season to the next, and MSIS does the same for the "
    "intervals' width and misses. For all of them, nearer 0 is better."
)


def backtest_page(target: str, tables: dict[str, pd.DataFrame], charts: tuple) -> str:
    overall, accuracy = tables["overall"], tables["accuracy"]
    ours, naive = (overall[overall["method"] == method] for method in ("cqr", "seasonal_naive"))
    first, *others = accuracy.itertuples()
    rivals = ", ".join(f"{_percent(one.wape)} for {_NAMES.get(one.method, one.method)}" for one in others)
    sentences = [f"The forecasts were off by {_percent(first.wape)} (WAPE), against {rivals}."]
    sentences += [
        f"The {100 * (1 - own.alpha):.4g}% intervals covered {own.coverage:.1%} of {own.n:,} later values. Their mean "
        f"MSIS is {number(own.mean_msis)}, against {number(other.mean_msis)} for seasonal naive; lower is better."
        for own, other in zip(ours.itertuples(), naive.itertuples())
    ]
    sentences.append("Later times are not exchangeable with earlier ones, so this coverage is measured, not promised.")
    no_msis = "A series that never changed from one season to the next has no MASE and no MSIS."
    sections = [
        Section("Metrics", [_shown(accuracy), _shown(overall), _TERMS, no_msis]),
        Section(
            "By horizon", [(_by_horizon(tables["by_horizon"]), "Each step ahead. Dashes show the coverage asked for.")]
        ),
    ]
    for title, name in (("size of series", "by_size"), ("covariate", "by_covariate"), ("total", "by_level")):
        sections += [Section(f"By {title}", [_side_by_side(tables[name])])] if len(tables[name]) else []
    worst = _shown(tables["by_series"])
    sections.append(Section("By series", [(fan(*charts), "From the least covered series to the most."), worst]))
    holds = bool((ours["coverage"] >= 1 - ours["alpha"] - _TOLERANCE).all())
    return render(f"Backtest of {target!r}", Verdict(holds, sentences), sections)


def _percent(share: float) -> str:
    return f"{share:.1%}" if pd.notna(share) else "–"


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    shown = table.assign(**{name: table[name].map(_percent) for name in ("wape", "bias") if name in table})
    shown = shown.replace({"method": _NAMES}) if "method" in shown else shown
    return shown.rename(columns=lambda name: re.sub("wape|mase|msis", lambda found: found[0].upper(), name))


def _side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    """Return the model's figures, with each other method's WAPE beside them."""
    own = _shown(table[table["method"] == "cqr"].drop(columns="method"))
    for method in (method for method in table["method"].unique() if method != "cqr"):
        own[f"WAPE of {_NAMES.get(method, method)} "] = (
            table.loc[table["method"] == method, "wape"].map(_percent).to_numpy()
        )
    return own


def _by_horizon(by_horizon: pd.DataFrame) -> Figure:
    figure, panels = new_figure(1, 3, (10, 3.4))
    colours = dict(zip(by_horizon["method"].unique(), cycle([OURS, BASELINE, NEUTRAL, *OTHERS])))
    for (alpha, method), own in by_horizon.groupby(["alpha", "method"], sort=False):
        style = {"color": colours[method], "marker": "."}
        if alpha == by_horizon["alpha"].min():
            panels[0].plot(own["horizon"], own["wape"], label=text(_NAMES.get(method, f" {method}")), **style)
        panels[1].plot(own["horizon"], own["coverage"], **style)
        panels[1].axhline(1 - alpha, color=NEUTRAL, ls="--", lw=1)
        panels[2].plot(own["horizon"], own["msis"], **style)
    for axes, label in zip(panels, ("WAPE", "coverage", "MSIS")):
        axes.set(xlabel="horizon", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if label != "MSIS":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(frameon=False, ncols=5, loc="outside upper left")
    return figure
