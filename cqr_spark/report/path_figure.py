"""The four panels that explain one row, after the figure in the ConformaDecompose paper."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cqr_spark.engines.pandas.frames import is_frame
from cqr_spark.engines.pandas.table import PandasTable
from cqr_spark.errors import CQRError
from cqr_spark.report.style import BASELINE, MISS, NEUTRAL, OURS, new_figure, text
from cqr_spark.report.subjects import Fitted


def explanation_panels(
    model: Fitted, row: pd.DataFrame, *, target: str | None = None, alpha: float | None = None
) -> Figure:
    """Draw what `explain` finds for a pandas frame of one row: its interval at each step, and each cluster's part."""
    if not is_frame(row) or len(row) != 1:
        raise CQRError("explanation_panels takes a pandas frame of one row, such as `rows.iloc[[0]]`.")
    task = model.state.explain_task(True, target, alpha)
    inputs = PandasTable(row, model.state.time_zone).fetch(task.columns)[0]
    out = {field: values[0] for field, values in task.explained(inputs, 1).items()}
    widths, order, contributions = (out[name] for name in ("width_path", "cluster_order", "cluster_contributions"))
    steps, each = np.arange(len(widths)), task.localisation.steps
    figure, ((interval, width), (weights, parts)) = new_figure(2, 2, (10, 7))

    bounds = [
        np.where(np.isfinite(path), path, out["prediction"])[: len(steps)]
        for path in (out["lower_path"], out["upper_path"])
    ]
    interval.fill_between(steps, *bounds, color=OURS, alpha=0.25, lw=0)
    for path in bounds:
        interval.plot(steps, path, color=OURS, marker=".")
    interval.axhline(out["prediction"], color="black", lw=1, label="prediction")
    interval.set(
        title="Interval as distant clusters fade", xlabel="step", ylabel=text(task.scorer.quantiles.targets[0])
    )
    interval.legend(frameon=False)

    kept = np.minimum(widths, widths[0])
    layers = {"irreducible": kept, "reducible": widths[0] - kept, "understated": widths - kept}
    width.stackplot(steps, *layers.values(), labels=list(layers), colors=[OURS, BASELINE, MISS], alpha=0.7)
    verdict = (
        f"{out['understated']:.3g} understated" if out["understated"] > 0 else f"{out['reducible_share']:.0%} reducible"
    )
    width.set(title=f"Width {widths[0]:.4g}: {verdict}", xlabel="step", ylabel="width")
    width.legend(loc="lower left")

    order = order.astype(int)
    clusters = [*order, *np.setdiff1d(np.arange(len(contributions)), order)]
    fading = np.clip(np.arange(1, len(clusters) + 1)[:, None] - steps / each, 0, 1)
    figure.colorbar(weights.imshow(fading, cmap="Blues", vmin=0, vmax=1.0, aspect="auto"), label="weight")
    weights.set(title="Cluster weights", xlabel="step", ylabel="cluster, farthest first")

    falls = contributions[clusters]
    parts.barh(range(len(clusters)), falls, color=np.where(falls >= 0, BASELINE, MISS))
    parts.axvline(0, color=NEUTRAL, lw=1)
    parts.set(title="Each cluster's contribution", xlabel="fall in width as it faded", ylim=weights.get_ylim())
    every = -(-len(clusters) // 32)
    for axes in (weights, parts):
        axes.set_yticks(range(0, len(clusters), every), clusters[::every], size=7)
    for axes in (interval, width, weights):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
