"""The times of the day and of the week at which a series has no rows, because it is closed."""

import numpy as np
from scipy import special

_WEEKS, _DAYS, _CHANCE = 8, 14, 1e-5


def usually_closed(steps: np.ndarray, per_day: int) -> np.ndarray:
    """Say of each step of the week whether a series that has rows at these distinct steps is closed then.

    Rows that are missing at random leave every step open, however few are left.
    """
    closed = _seldom(steps, 7 * per_day, _WEEKS)
    return closed | np.tile(_seldom(steps, per_day, _DAYS), 7) if per_day > 1 else closed


def _seldom(steps: np.ndarray, cycle: int, recent: int) -> np.ndarray:
    """Find the places in a cycle that have had no row, or of late hardly any, where chance cannot be the cause."""
    age, place = (steps[-1] - steps) // cycle, steps % cycle
    cycles, closed = (steps[-1] - steps[0]) // cycle + 1, np.zeros(cycle, bool)
    ever = np.bincount(place, minlength=cycle)
    for span in {cycles, min(recent, cycles), min(recent // 2, cycles)} if cycles > 1 else ():
        counts = np.bincount(place[age < span], minlength=cycle)
        seldom = counts <= span // 8
        if seldom.any() and not seldom.all():
            # The oldest cycle may be cut short.
            fills = counts[~seldom].mean() / (span - (span == cycles)), ever[~seldom].mean() / (cycles - 1)
            closed |= seldom & (special.bdtr(counts, span, min(*fills, 1)) < _CHANCE)
    reopened = np.bincount(place[age < 2], minlength=cycle) == 2
    return closed & ~reopened
