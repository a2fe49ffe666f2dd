"""Which order statistic gives the coverage (Romano, Patterson and Candès, 2019)."""

import math
from fractions import Fraction


def exact(alpha: float | Fraction) -> Fraction:
    """The alpha that the user typed, not the float nearest to it."""
    return Fraction(str(alpha))


def conformal_rank(n: int, alpha: float | Fraction) -> int:
    """Rank, from 1, of the score that covers at least ``1 - alpha``. Above ``n``, no finite interval does."""
    return math.ceil((int(n) + 1) * (1 - exact(alpha)))


def weighted_rank(total: int, effective_rows: int, alpha: float | Fraction) -> int:
    """The cumulative weight, out of `total`, at which scores cover ``1 - alpha`` (Tibshirani and others, 2019).

    The new row is given a typical weight, ``total / effective_rows``. With weights of 1 this is `conformal_rank`.
    """
    return math.ceil(int(total) * (1 + Fraction(1, int(effective_rows))) * (1 - exact(alpha)))


def rows_needed(alpha: float | Fraction) -> int:
    """The fewest calibration rows for which `conformal_rank` exists."""
    return math.ceil(1 / exact(alpha)) - 1


def tail_share(alpha: float, tails: str) -> float:
    """The share of rows meant to lie beyond each finite bound."""
    return alpha if tails in ("upper", "lower") else alpha / 2


def level_label(alpha: float) -> str:
    """The coverage as it appears in column names: 0.025 gives ``97_5``."""
    return f"{float(100 * (1 - exact(alpha))):.10g}".replace(".", "_")
