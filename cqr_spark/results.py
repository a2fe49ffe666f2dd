"""What `evaluate` and `monitor` return. Their pages are drawn by `report`, which is loaded only when asked for."""

import json
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from cqr_spark.checks.validation import as_list
from cqr_spark.doubt.caveats import CAVEAT, JOINER, MORE, NO_CAVEAT, causes_in_words
from cqr_spark.errors import CQRError, GateFailed, listing
from cqr_spark.storage.files import check_report, write_report

if TYPE_CHECKING:
    from cqr_spark.report.subjects import Fitted


class Result:
    """Something with metrics and a page."""

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_html(self) -> str:
        raise NotImplementedError

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write `metrics.json` and `report.html`. JSON has no infinity or NaN, so those are null.

        Parameters
        ----------
        folder : str or path
            Where to write them, as a path or a URI. Other files there stay.
        overwrite : bool, default False
            Whether an earlier report may be replaced.
        """
        check_report(folder, overwrite)
        metrics = json.dumps(_finite(self.to_dict()), indent=1, allow_nan=False)
        write_report(folder, (metrics, self.to_html()), overwrite)


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    """The coverage and sharpness that `evaluate` measured.

    Examples
    --------
    >>> evaluation = model.evaluate(new_houses)
    >>> 0.85 < evaluation.coverage < 0.95
    True
    >>> evaluation.save("evaluation")  # metrics.json and report.html
    """

    model: "Fitted"
    metrics: pd.DataFrame
    """One row for each target, alpha, method (`cqr`, `fixed_width`, `uncalibrated`) and slice (`by`, `value`)."""
    unlabelled_rows: dict[str, int]
    draw_sample: Callable[[], pd.DataFrame]
    cells: bool = False
    """Whether the rows are single cells, for which the report says more."""

    @property
    def overall(self) -> pd.DataFrame:
        """The model's own figures over all rows, for each target and alpha."""
        return self.by("overall").drop(columns="value")

    def by(self, name: str, method: str = "cqr") -> pd.DataFrame:
        """Return the figures of each slice of one kind.

        Parameters
        ----------
        name : str
            A column that was given to `evaluate` as `by`; or `group`, `caveat`, `width decile`,
            `prediction decile` or `target`.
        method : str, default "cqr"
            `cqr` is the model. `fixed_width` and `uncalibrated` are what it is compared with.
        """
        rows = self.metrics[(self.metrics["by"] == name) & (self.metrics["method"] == method)]
        if rows.empty:
            raise CQRError(f"There are no {method!r} slices by {name!r}. Give the column to evaluate, as `by`.")
        return rows.drop(columns=["method", "by"]).reset_index(drop=True)

    @property
    def coverage(self) -> float:
        """The share of rows inside their interval."""
        return self._one("coverage")

    @property
    def mean_width(self) -> float:
        """The mean of upper minus lower."""
        return self._one("mean_width")

    @property
    def median_width(self) -> float:
        """The median of upper minus lower."""
        return self._one("median_width")

    @property
    def interval_score(self) -> float:
        """The mean width, plus 2/alpha times the mean distance of a miss. Lower is better."""
        return self._one("interval_score")

    @property
    def crps(self) -> float:
        """The continuous ranked probability score of the whole distribution, in the target's units. Lower is better."""
        return self._one("crps")

    @property
    def mae(self) -> float:
        """The mean absolute error of `prediction`."""
        return self._one("mae")

    @property
    def rmse(self) -> float:
        """The root of the mean squared error of `prediction`."""
        return self._one("rmse")

    @property
    def bias(self) -> float:
        """The mean of `prediction` minus the true value."""
        return self._one("bias")

    @property
    def caveats(self) -> dict[str, int]:
        """The number of labelled rows that have each cause of a caveat."""
        slices = self.by(CAVEAT).groupby("value")["n"].max().drop(NO_CAVEAT, errors="ignore")
        causes = Counter[str]()
        for words, rows in slices.items():
            causes.update(dict.fromkeys((cause for cause in words.split(JOINER) if cause != MORE), int(rows)))
        return dict(causes.most_common())

    @cached_property
    def sample(self) -> pd.DataFrame:
        """A few thousand of the rows, for figures."""
        return self.draw_sample()

    def require_coverage(self, least: float | list[float]) -> None:
        """Raise an error if any target's coverage is too low.

        Parameters
        ----------
        least : float or list of float
            The coverage to require, such as 0.88; or one for each alpha.
        """
        limits = dict(zip(self.model.alphas, coverage_limits(least, self.model.alphas)))
        for row in self.overall.itertuples():
            if row.coverage < limits[row.alpha]:
                raise GateFailed(
                    f"Coverage of {row.target!r} at alpha={row.alpha} is {row.coverage:.4f}, below min_coverage="
                    f"{limits[row.alpha]}. Recalibrate on recent rows, or fit again."
                )

    def to_dict(self) -> dict[str, Any]:
        overall = self.overall.to_dict("records")
        headline = overall[0] if len(overall) == 1 else {}
        rest = {"overall": overall, "unlabelled_rows": self.unlabelled_rows, "caveats": self.caveats}
        return headline | rest | {"slices": self.metrics.to_dict("records")}

    def to_html(self) -> str:
        from cqr_spark.report.evaluation_page import evaluation_page

        return evaluation_page(self)

    def __repr__(self) -> str:
        shown = ["target", "alpha", "n", "coverage", "coverage_low", "coverage_high", "mean_width", "interval_score"]
        own = self.metrics[self.metrics["method"] == "cqr"]
        asked = own[~own["by"].isin(["overall", "width decile", "prediction decile", "target"])]
        asked = asked if self.caveats else asked[asked["by"] != CAVEAT]
        tables = [self.overall[shown], *([asked[["by", "value", *shown]]] if len(asked) else [])]
        texts = [one.to_string(index=False, max_rows=20, float_format=_briefly) for one in tables]
        return "\n\n".join([*texts, *_caveats_in_words(self.caveats)])

    def _repr_html_(self) -> str:
        from cqr_spark.report.evaluation_page import evaluation_summary

        return evaluation_summary(self)

    def _one(self, name: str) -> float:
        if len(self.overall) > 1:
            raise CQRError(f"There is a {name} for each target and alpha. See `evaluation.overall`.")
        return float(self.overall[name].iloc[0])


@dataclass(frozen=True, eq=False)
class Drift(Result):
    """The tests that `monitor` made.

    Examples
    --------
    >>> drift = model.monitor(new_houses.assign(area=new_houses["area"] / 2))
    >>> "cluster shift" in drift.alarms["check"].tolist()
    True
    """

    model: "Fitted"
    tests: pd.DataFrame
    """One row for each check, window, target and group. `p_value` is adjusted for their number."""
    moved: pd.DataFrame
    """One row for each feature that moved in each window, largest first, with the `finding` as a sentence."""
    false_alarm: float
    caveats: dict[str, int]
    """The number of rows that have each cause of a caveat."""

    @property
    def alarms(self) -> pd.DataFrame:
        """The tests that found drift."""
        return self.tests[self.tests["alarm"]].drop(columns="alarm").reset_index(drop=True)

    @property
    def drifted(self) -> bool:
        """Whether any test found drift."""
        return bool(self.tests["alarm"].any())

    @property
    def labelled(self) -> bool:
        """Whether the rows had labels, so that coverage was tested."""
        return bool((self.tests["check"] == "coverage").any())

    def to_dict(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"drift": self.drifted, "labelled": self.labelled, "false_alarm": self.false_alarm}
        summary |= {"moved": self.moved.to_dict("records"), "caveats": self.caveats}
        return summary | {"alarms": self.alarms.to_dict("records"), "tests": self.tests.to_dict("records")}

    def to_html(self) -> str:
        from cqr_spark.report.drift_page import drift_page

        return drift_page(self)

    def __repr__(self) -> str:
        found = [
            _alarm_in_words(check, own)
            for check, own in self.alarms.groupby("check", sort=False)
            if check != "features"
        ]
        moved = self.moved.drop_duplicates("feature")
        if len(moved):
            found.append(f"Drift: {listing(moved['feature'])} moved.")
            where = [f"In {window}, " if window != "all" else "" for window in moved["window"]]
            found += [start + finding for start, finding in zip(where[:5], moved["finding"])]
        no_drift = f"No drift found in {len(self.tests):,} tests" + ("." if self.labelled else ", without labels.")
        return " ".join([*(found or [no_drift]), *_caveats_in_words(self.caveats)])


def _caveats_in_words(counts: dict[str, int]) -> list[str]:
    return [f"Rows with a caveat: {causes_in_words(counts)}."] if counts else []


def _alarm_in_words(check: str, alarms: pd.DataFrame) -> str:
    worst, windows = alarms.loc[alarms["p_value"].idxmin()], list(alarms["window"].unique())
    where = (
        "" if windows == ["all"] else f" in {'the window' if len(windows) == 1 else 'windows'} {listing(windows, 4)}"
    )
    group = f" of the group {worst['group']!r}" if pd.notna(worst["group"]) else ""
    seen, usual = f"{worst['observed']:.1%}", f"{worst['expected']:.1%}"
    return {
        "coverage": f"Drift: coverage is too low{where}. It is {seen}{group}, where {usual} was asked for.",
        "cluster shift": f"Drift: the mix of rows has changed{where}. {seen} would have to move to another cluster.",
        "far rows": f"Drift: {seen} of rows are far from every calibration cluster{where}, where {usual} is usual.",
        "unseen groups": f"Drift: {seen} of rows are in groups that calibration never saw{where}.",
    }[check]


def coverage_limits(least: float | list[float], alphas: list[float]) -> list[float]:
    limits = as_list(least)
    if len(limits) not in (1, len(alphas)) or not all(0 <= limit <= 1 for limit in limits):
        raise CQRError(f"min_coverage must be a share such as 0.88, or one for each alpha, and got {least}.")
    return limits * (len(alphas) // len(limits))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _briefly(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
