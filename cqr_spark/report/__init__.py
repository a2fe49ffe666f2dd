"""Figures, as functions that return matplotlib figures, and the pages that `evaluate` and `monitor` write."""

from cqr_spark.report.figures import (
    band,
    calibration_curve,
    coverage_by,
    coverage_heatmap,
    drift_over_time,
    fan,
    sliding_coverage,
    width_parts,
)
from cqr_spark.report.path_figure import explanation_panels

__all__ = [
    "band",
    "calibration_curve",
    "coverage_by",
    "coverage_heatmap",
    "drift_over_time",
    "explanation_panels",
    "fan",
    "sliding_coverage",
    "width_parts",
]
