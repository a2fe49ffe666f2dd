"""The compiled loops that evaluate trees on blocks of rows, with no branch that depends on the data.

Indices are unsigned throughout, which spares Numba's test for negative ones.
"""

import math

import numpy as np
from numba import uint32, uint64

from cqr_spark.runtime.jit import kernel
from cqr_spark.trees.programs import BLOCK, run_program

_ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as 0.
_STEPS_AT_ONCE = 500
"""So many steps run on each block in turn, which lets the processor learn the order of their kinds."""


@kernel()
def fill_planes(
    x: np.ndarray,
    start: int,
    features: np.ndarray,
    grids: np.ndarray,
    cells: np.ndarray,
    cuts: np.ndarray,
    tables: np.ndarray,
    planes: np.ndarray,
) -> None:
    """Fill `planes[block, plane, row]` from `x[feature, start:]`. `Forest` lays out the other arguments."""
    value, place, fetched = np.zeros(BLOCK), np.zeros(BLOCK, np.uint32), np.zeros(BLOCK, np.uint32)
    for f in range(len(features)):
        column, first_cell, last_cell, first_cut, widest, places, first_plane, count, first_entry = features[f]
        origin, scale, last = grids[f, 0], grids[f, 1], float(last_cell)
        own_cells, own_cuts = cells[first_cell:], cuts[first_cut:]
        for block in range(len(planes)):
            given = x[column, start + block * BLOCK : start + (block + 1) * BLOCK]
            for r in range(len(given)):
                v = given[r]
                cell = (v - origin) * scale
                cell = cell if cell > 0.0 else 0.0
                cell = cell if cell < last else last
                cell = last + 2.0 if abs(v) <= _ZERO else cell
                value[r], place[r] = v, np.int32(last + 1.0 if v != v else cell)
            step = uint32(widest)
            for r in range(len(given)):
                at = own_cells[place[r]]
                place[r] = at + step * uint32(own_cuts[at + step - uint32(1)] < value[r])
            while step > 1:
                step = uint32(step >> uint32(1))
                for r in range(len(given)):
                    place[r] += step * uint32(own_cuts[place[r] + step - uint32(1)] < value[r])
            for plane in range(count):
                if plane % 4 == 0:  # One look-up fetches four planes.
                    table = tables[first_entry + uint64(plane // 4) * places :]
                    for r in range(len(given)):
                        fetched[r] = table[place[r]]
                out, shift = planes[block, first_plane + uint64(plane)], uint32(8 * (plane % 4))
                for r in range(BLOCK):
                    out[r] = uint32(fetched[r] >> shift)


@kernel()
def add_leaves(
    planes: np.ndarray,
    steps: np.ndarray,
    bundles: np.ndarray,
    leaves: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
    start: int,
) -> None:
    """Add each tree's leaf to `sums[booster, start:]`, one at a time and in order, to round as LightGBM does."""
    first = 0
    while first < len(bundles):
        last = first + 1
        while last < len(bundles) and bundles[last, 1] - bundles[first, 1] < _STEPS_AT_ONCE:
            last += 1
        for block in range(len(planes)):
            for t in range(first, last):
                run_program(steps, bundles[t, 1], bundles[t, 2], planes[block], scratch)  # type: ignore[call-arg]
                own = sums[bundles[t, 0], start + block * BLOCK : start + (block + 1) * BLOCK]
                a, b = leaves[bundles[t, 3] :], leaves[bundles[t, 4] :]
                c, d = leaves[bundles[t, 5] :], leaves[bundles[t, 6] :]
                for r in range(len(own)):
                    own[r] = own[r] + a[scratch[0, r]] + b[scratch[1, r]] + c[scratch[2, r]] + d[scratch[3, r]]
        first = last


@kernel()
def exponentiate(values: np.ndarray) -> None:
    """NumPy's own exponential differs from LightGBM's in the last bit."""
    for r in range(len(values)):
        values[r] = math.exp(values[r])
