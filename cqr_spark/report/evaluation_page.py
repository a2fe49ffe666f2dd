"""The report of `evaluate`, and the notebook summaries of a model and of an evaluation."""

import numpy as np
import pandas as pd
from scipy import stats

from cqr_spark.conformal.metrics import holm
from cqr_spark.doubt.caveats import CAVEAT, causes_in_words
from cqr_spark.errors import listing
from cqr_spark.report import figures
from cqr_spark.report.explanations import explanations
from cqr_spark.report.page import Section, Verdict, render
from cqr_spark.report.subjects import Evaluated, Fitted

_METHODS = {"cqr": "this model", "fixed_width": "fixed width", "uncalibrated": "uncalibrated band"}
_OWN_SLICES = ("overall", "target", "width decile", "prediction decile")
_SHOWN = ["n", "coverage", "coverage_low", "coverage_high", "miss_below", "miss_above", "mean_width", "median_width"]


def model_summary(model: Fitted) -> str:
    s, rows = model.settings, model.summary
    trained = f"trained on {rows['training_rows']:,} rows and " if "training_rows" in rows else ""
    facts = (
        f"Quantile model {s['quantile_model']['kind']}, {trained}calibrated on {rows['calibration_rows']:,} rows, "
        f"with the {s['conformity_score']} score and {s['tails']} tails. "
        f"Features: {listing(model.features, 12) or 'none'}."
    )
    return render(_title(model), None, [Section("", [facts, model.thresholds])], whole_page=False)


def evaluation_summary(evaluation: Evaluated) -> str:
    sections = [Section("", [_methods(evaluation)])]
    return render(_title(evaluation.model), verdict(evaluation), sections, whole_page=False)


def evaluation_page(evaluation: Evaluated) -> str:
    model, overall = evaluation.model, evaluation.overall
    worst = overall.loc[(overall["coverage_high"] + overall["alpha"]).idxmin()]
    which = {"target": worst["target"], "alpha": worst["alpha"]}
    metrics = Section("Metrics", [_methods(evaluation)])
    metrics.items.append(
        "coverage_low and coverage_high are a 95% confidence interval. The interval score adds a penalty for each miss "
        "to the width, so lower is better. The fixed-width interval has the same centre and calibration rows."
    )
    metrics.items += [
        "CRPS judges the whole distribution, and lower is better. MAE, RMSE and bias are those of the prediction.",
        overall.drop_duplicates("target")[["target", "crps", "mae", "rmse", "bias"]],
    ]
    sections = [metrics]
    asked = [name for name in pd.unique(evaluation.metrics["by"]) if name not in _OWN_SLICES]
    asked = [name for name in asked if name != CAVEAT or evaluation.caveats]
    if len(model.targets) > 1 or evaluation.cells:
        sections.append(_across_targets(evaluation, asked, worst["alpha"]))
    if len(overall) > 1:
        focus = f"The rest of this page is about {which['target']!r} at alpha={which['alpha']}, which is covered least."
        sections[-1].items.append(focus)
    sections += [_pictures(evaluation, which), _slices(evaluation, asked, which), *explanations(evaluation, which)]
    return render(_title(model), verdict(evaluation), sections)


def verdict(evaluation: Evaluated) -> Verdict:
    overall, metrics = evaluation.overall, evaluation.metrics
    short = overall[_too_low(evaluation, overall)]
    first = (short if len(short) else overall).iloc[0]
    figure = f"{first['coverage']:.1%} of {first['n']:,} rows, where {100 * (1 - first['alpha']):.4g}% was asked for"
    if len(overall) == 1:
        sentences = [f"Coverage {'is too low' if len(short) else 'holds'}: {figure}."]
    elif len(short):
        sentences = [
            f"Coverage is too low in {len(short)} of {len(overall)} intervals. {first['target']!r} covers {figure}."
        ]
    else:
        sentences = [f"Coverage holds, within sampling error, for all {len(overall)} targets and levels."]
    if len(short):
        sentences.append("These rows are not like the calibration rows. Recalibrate on rows that are, or fit again.")

    fixed = evaluation.by("overall", "fixed_width")
    if (fixed["mean_width"] > 0).all() and np.isfinite(ratio := (overall["mean_width"] / fixed["mean_width"]).mean()):
        score = (overall["interval_score"] / fixed["interval_score"]).mean()
        sentences.append(
            f"Against a fixed-width interval, the mean width is {ratio:.0%} and the interval score {score:.0%}."
        )
    whole = ["overall", "target", *([] if evaluation.caveats else [CAVEAT])]
    slices = metrics[(metrics["method"] == "cqr") & ~metrics["by"].isin(whole)]
    weak = slices[_too_low(evaluation, slices)].sort_values("coverage")
    if len(weak):
        row = weak.iloc[0]
        sentences.append(
            f"{len(weak):,} of {len(slices):,} slices are clearly under-covered. "
            f"The worst is {row['by']} {row['value']}, "
            f"for {row['target']!r}, at {row['coverage']:.1%}. "
            "Coverage is promised overall, and in calibrate_by groups."
        )
    if evaluation.caveats:
        sentences.append(f"Some rows are unlike the calibration rows: {causes_in_words(evaluation.caveats, 3)}.")
    for target, count in list(evaluation.unlabelled_rows.items())[:3]:
        sentences.append(f"{count:,} rows could not be judged for {target!r}: a label or a band was missing.")
    return Verdict(not len(short), sentences)


def _too_low(evaluation: Evaluated, rows: pd.DataFrame) -> np.ndarray:
    """Beyond chance, allowing for the luck of the calibration rows too, and for how many rows there are to judge."""
    thresholds, model = evaluation.model.state.scorer.thresholds, evaluation.model
    calibrated = rows["target"].map({name: thresholds.weighed(t)[1][0] for t, name in enumerate(model.targets)})
    in_groups = np.where(rows.get("by", "") == "group", len(thresholds.counts), 1)
    spread = np.sqrt(
        rows["alpha"] * (1 - rows["alpha"]) * (1 / rows.get("effective_n", rows["n"]) + in_groups / calibrated)
    )
    shortfall = 1 - rows["alpha"] - rows["coverage"] - 0.5 / rows["n"]
    return (holm(stats.norm.sf(shortfall / spread)) < 0.01) & (shortfall > 0.002).to_numpy()


def _title(model: Fitted) -> str:
    return f"Prediction intervals for {listing(model.targets, 3)}"


def _methods(evaluation: Evaluated) -> pd.DataFrame:
    rows = evaluation.metrics[evaluation.metrics["by"] == "overall"]
    rows = rows.assign(method=rows["method"].map(_METHODS), order=rows.groupby("method").cumcount())
    names = ["target", "alpha"] if len(rows) > len(_METHODS) else []
    return rows.sort_values("order", kind="stable")[[*names, "method", *_SHOWN, "interval_score", "crossed"]]


def _across_targets(evaluation: Evaluated, asked: list[str], alpha: float) -> Section:
    section = Section("Across targets")
    for name in asked:
        section.items.append(
            (figures.coverage_heatmap(evaluation, name, alpha=alpha), f"Coverage by target and {name}.")
        )
    if evaluation.cells:
        by_zero = evaluation.by("target")
        section.items += [
            "Coverage among expressing cells, whose count is not zero. For a sparse gene it can be very low.",
            by_zero.loc[by_zero["value"] == "non-zero", ["target", "alpha", *_SHOWN]].sort_values("coverage"),
        ]
    return section


def _pictures(evaluation: Evaluated, which: dict) -> Section:
    model, sample = evaluation.model, evaluation.sample
    encoder, band = (
        model.state.scorer.quantiles.encoder,
        model.state.scorer.quantiles.bands[model.state.position(**which)[0]],
    )
    gain = band.gain(encoder.width)
    numeric = {f.column.name: gain[at] for f, at in zip(encoder.features, encoder.starts) if f.column.kind == "number"}
    feature = max(numeric, key=lambda name: numeric[name], default=None)
    along = feature if len(model.features) == 1 else None
    items = [
        (
            figures.band(model, sample, along, **which),
            f"Intervals and true values, in a sample of {len(sample):,} rows.",
        ),
        (figures.sliding_coverage(model, sample, along, **which), "Where a fixed width over-covers and under-covers."),
    ]
    if feature and not along:
        items.append(
            (figures.sliding_coverage(model, sample, feature, **which), "The same, along the main numeric feature.")
        )
    if model.state.distributions is not None:
        curve = figures.calibration_curve(model, sample, target=which["target"])
        items.append((curve, "The calibration curve: whether each quantile stands at its level."))
    return Section("Where the intervals widen", items)


def _slices(evaluation: Evaluated, asked: list[str], which: dict) -> Section:
    section = Section("Coverage by slice")
    for name in [*asked, "width decile", "prediction decile"]:
        section.items.append(
            (figures.coverage_by(evaluation, name, **which), f"By {name}, with 95% confidence intervals.")
        )
    rows = evaluation.metrics[evaluation.metrics["by"] != "overall"]
    rows = rows[(rows["method"] == "cqr") & (rows["target"] == which["target"]) & (rows["alpha"] == which["alpha"])]
    section.items += [
        "The slices, least surely covered first.",
        rows.sort_values("coverage_high")[["by", "value", *_SHOWN]],
    ]
    return section
