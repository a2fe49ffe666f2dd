"""The times of the day and of the week at which a series has no rows, because it is closed."""

import numpy as np

_WEEKS, _DAYS, _CHANCE = 8, 14, 1e-3


def usually_closed(steps: np.ndarray, per_day: int) -> np.ndarray:
    """Say of each step of the week whether a series that has rows at these distinct steps is closed then.

    Rows that are missing at random leave every step open, however few are left.
    """
    closed = _seldom(steps, 7 * per_day, _WEEKS, 2)
    return closed | np.tile(_seldom(steps, per_day, _DAYS, 2), 7) if per_day > 1 else closed


def _seldom(steps: np.ndarray, cycle: int, recent: int, fewest: int) -> np.ndarray:
    """Find the places in a cycle that have had no row, or of late hardly any, where chance cannot be the cause."""
    age, place = (steps[-1] - steps) // cycle, steps % cycle
    cycles, closed = (steps[-1] - steps[0]) // cycle + 1, np.zeros(cycle, bool)
    for span in {cycles, min(recent, cycles), min(recent // 2, cycles)} if cycles >= fewest else ():
        counts = np.bincount(place[age < span], minlength=cycle)
        seldom = counts <= span // 8
        # The oldest cycle may be cut short.
        missing = max(1 - counts[~seldom].mean() / (span - (span == cycles)), 0) if not seldom.all() else 1.0
        if missing ** (span - 2 * (span // 8)) < _CHANCE / seldom.sum().clip(1):
            closed |= seldom
    reopened = np.bincount(place[age < 2], minlength=cycle) == 2
    return closed & ~reopened
