"""The sizes past which a job is refused at once. `docs/settings.md` is generated from them."""

from cqr_spark.errors import CQRError

LIMITS = {
    "features": (50_000, "Choose fewer with `features` or `exclude`."),
    "groups": (100_000, "Use coarser columns."),
    "targets": (2_000, "Fit several models."),
    "levels": (50, "Give fewer alphas."),
    "quantiles and probabilities": (1_000, "Ask for fewer."),
    "attributed widths (targets × levels)": (50, "Choose one with `target` or `alpha`."),
    "thresholds (groups × targets × levels)": (5_000_000, "Use fewer groups, or fit several models."),
    "steps in a series": (50_000_000, "Look for a stray time, or set a coarser frequency."),
    "columns of forecasts": (20, "Leave the other columns of numbers out of `forecasts`."),
    "windows": (10_000, "Choose a wider window."),
    "tests (windows × groups × targets × levels)": (5_000_000, "Choose a wider window, or a shorter table."),
    "megabytes of model": (1_000, "Fit fewer targets in each model, or smaller trees."),
    "megabytes of model on Spark Connect": (100, "Fit fewer targets in each model, or use classic Spark."),
}


def check_limit(what: str, count: float, *, exact: bool = True) -> None:
    """Refuse `count` of something. `exact=False` says that counting stopped at the limit."""
    limit, way_out = LIMITS[what]
    if count > limit:
        found = f"{count:,.0f}" if exact else "more"
        raise CQRError(f"The limit is {limit:,} {what}, and this has {found}. {way_out}")
