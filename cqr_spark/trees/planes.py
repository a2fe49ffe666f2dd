"""Every kind of split, restated as one test on bytes: `(plane & mask) + bias >= 128` goes right.

A feature's value is first placed among the cuts that any tree makes in it. A *plane* is a table from that place to a
byte. Numeric splits share a plane if they treat NaN and zero alike and fall in the same run of 126 cuts; categorical
splits share one seven at a time, a bit each.
"""

from dataclasses import dataclass

import numpy as np

_RUN, _BITS, _CELLS_PER_CUT = 126, 7, 4
_MISSING_ZERO, _MISSING_NAN = 1, 2


@dataclass
class FeaturePlanes:
    cuts: np.ndarray
    tables: np.ndarray
    """[plane, place]. The places are: up to each cut, above them all, NaN, and zero."""
    tests: np.ndarray
    """[node, (plane, mask, bias)]."""


@dataclass
class Grid:
    """A quick way to a value's place. Its cell is ``(value - origin) * scale``, and a short search does the rest."""

    origin: float
    scale: float
    first: np.ndarray
    """The first place in each cell; and then the places of NaN and of zero."""
    step: int
    """The first step of a binary search that can pass all the cuts of any cell."""


def grid_over(cuts: np.ndarray) -> Grid:
    last, usual = _CELLS_PER_CUT * len(cuts), cuts[np.abs(cuts) < 1e290]  # LightGBM cuts at 1e300 to part NaN from all.
    origin, end = (usual[0], usual[-1]) if len(usual) else (0.0, 0.0)
    scale = last / max(end - origin, 1e-290) if end > origin else 1.0
    with np.errstate(over="ignore"):
        counts = np.bincount(np.clip((cuts - origin) * scale, 0, last).astype(np.int64), minlength=last + 1)
    first = np.concatenate([np.cumsum(counts) - counts, [len(cuts) + 1, len(cuts) + 2]])
    return Grid(origin, scale, first.astype(np.uint32), 1 << max(int(counts.max()).bit_length() - 1, 0))


def feature_planes(threshold: np.ndarray, decision: np.ndarray, category_bits: list[np.ndarray]) -> FeaturePlanes:
    """Planes and tests for all the nodes that split on one feature."""
    categorical = (decision & 1) == 1
    goes_left = np.zeros((len(category_bits), max(map(len, category_bits), default=0) + 1), dtype=bool)
    for row, bits in zip(goes_left, category_bits):
        row[: len(bits)] = bits
    cuts = np.unique(np.concatenate([threshold[~categorical], _category_cuts(goes_left)]))

    numeric_tables, numeric_tests = _numeric(cuts, threshold[~categorical], decision[~categorical])
    if not category_bits:
        return FeaturePlanes(cuts, numeric_tables, numeric_tests)
    category_tables, category_tests = _categorical(cuts, goes_left)
    category_tests[:, 0] += len(numeric_tables)
    tests = np.empty((len(decision), 3), dtype=np.int64)
    tests[~categorical], tests[categorical] = numeric_tests, category_tests
    return FeaturePlanes(cuts, np.concatenate([numeric_tables, category_tables]), tests)


def _category_cuts(goes_left: np.ndarray) -> np.ndarray:
    # LightGBM truncates towards zero, so category 0 is (-1, 1) and category c is [c, c + 1).
    used = np.flatnonzero(goes_left.any(axis=0)).astype(float)
    starts = np.where(used == 0, -1.0, np.nextafter(used, -np.inf))
    return np.concatenate([starts, np.nextafter(used + 1, -np.inf)])


def _numeric(cuts: np.ndarray, threshold: np.ndarray, decision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    missing, default_left = (decision >> 2) & 3, (decision & 2) == 2
    run, limit = np.divmod(np.searchsorted(cuts, threshold), _RUN)
    # 0 reads NaN as zero; 1 and 2 send NaN left and right; 3 and 4 send zero with it.
    way = np.select([missing == _MISSING_NAN, missing == _MISSING_ZERO], [2 - default_left, 4 - default_left], 0)
    kinds, plane = np.unique(run * 5 + way, return_inverse=True)

    zero = np.searchsorted(cuts, 0.0)
    places = np.concatenate([np.arange(len(cuts) + 1), [zero, zero]])
    tables = np.clip(places - _RUN * (kinds[:, None] // 5), 0, _RUN).astype(np.uint8)
    ways = kinds % 5
    side = np.where(ways % 2 == 1, 0, 127)
    tables[ways >= 1, -2] = side[ways >= 1]
    tables[ways >= 3, -1] = side[ways >= 3]
    return tables, np.column_stack([plane, np.full(len(plane), 127), 127 - limit])


def _categorical(cuts: np.ndarray, goes_left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unknown = goes_left.shape[1] - 1
    category = np.trunc(np.concatenate([cuts, [np.inf, np.nan, 0.0]]))
    category = np.where((category >= 0) & (category < unknown), category, unknown).astype(np.int64)
    first_seen: dict[bytes, int] = {}
    same_as = np.array([first_seen.setdefault(row.tobytes(), i) for i, row in enumerate(goes_left)], dtype=np.int64)
    distinct, which = np.unique(same_as, return_inverse=True)
    sevens = np.resize(~goes_left[distinct][:, category], (-(-len(distinct) // _BITS), _BITS, len(category)))
    tables = np.packbits(sevens, axis=1, bitorder="little")[:, 0]
    return tables, np.column_stack([which // _BITS, 1 << (which % _BITS), np.full_like(which, 127)])
