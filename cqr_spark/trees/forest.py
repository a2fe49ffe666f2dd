"""Several LightGBM boosters evaluated together, bit for bit as `Booster.predict` would."""

from collections.abc import Sequence

import numpy as np

from cqr_spark.trees.kernel import add_leaves, exponentiate, fill_planes
from cqr_spark.trees.planes import feature_planes, grid_over
from cqr_spark.trees.programs import BLOCK, SCRATCH_ROWS, compile_trees
from cqr_spark.trees.text import Trees, parse_trees

_PLANES_AT_ONCE, _MOST_BLOCKS = 8_000, 32


class Forest:
    """Boosters, in LightGBM's text format, that read the same features."""

    def __init__(self, boosters: Sequence[bytes]) -> None:
        parsed = [parse_trees(text) for text in boosters]
        self._count = len(boosters)
        self._compiled = [i for i, trees in enumerate(parsed) if trees is not None]
        self._layout = _Layout([trees for trees in parsed if trees is not None]) if self._compiled else None
        self._others = {}
        for i in set(range(self._count)) - set(self._compiled):
            import lightgbm

            self._others[i] = lightgbm.Booster(model_str=boosters[i].decode())

    def predict(self, x: np.ndarray) -> np.ndarray:
        """`[booster, row]` predictions for `x[feature, row]`."""
        x = np.require(x, np.float64, ["C", "W"])
        if self._layout and not self._others:
            return self._layout.evaluate(x)
        out = np.empty((self._count, x.shape[1]))
        if self._layout:
            out[self._compiled] = self._layout.evaluate(x)
        for i, booster in self._others.items():
            out[i] = booster.predict(x.T) if x.shape[1] else []
        return out


class _Layout:
    """The flat arrays that the kernels read."""

    def __init__(self, boosters: list[Trees]) -> None:
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(trees, name) for trees in boosters])

        self.exponential = [trees.exponential for trees in boosters]
        bits = [row for trees in boosters for row in trees.category_bits]
        tests = self._lay_out_features(joined("feature"), joined("threshold"), joined("decision"), bits)
        children = np.column_stack([joined("left"), joined("right")])
        owners = np.repeat(np.arange(len(boosters)), [len(trees.leaf_counts) for trees in boosters])
        self.programs = compile_trees(joined("leaf_counts"), joined("leaf_value"), children, tests, owners)

    def _lay_out_features(
        self, feature: np.ndarray, threshold: np.ndarray, decision: np.ndarray, bits: list[np.ndarray]
    ) -> np.ndarray:
        """Lay out the features that some tree uses, and return each node's test."""
        tests = np.empty((len(feature), 3), dtype=np.int64)
        bits_at = np.cumsum(decision & 1) - 1
        order = np.argsort(feature, kind="stable")
        columns, starts = np.unique(feature[order], return_index=True)
        rows, grids, cuts = [], [], [np.empty(0)]
        cells, tables = [np.empty(0, np.uint32)], [np.empty(0, np.uint32)]
        cell = cut = plane = entry = 0
        for column, at in zip(columns, np.split(order, starts[1:])):
            own_bits = [bits[i] for i in bits_at[at[decision[at] & 1 == 1]]]
            planes = feature_planes(threshold[at], decision[at], own_bits)
            tests[at] = planes.tests + np.array([plane, 0, 0])
            grid, (count, places) = grid_over(planes.cuts), planes.tables.shape
            grids.append((grid.origin, grid.scale))
            cells.append(grid.first)
            cuts.append(np.concatenate([planes.cuts, np.full(2 * grid.step + 2, np.inf)]))
            fours = np.resize(planes.tables, (-(-count // 4), 4, places))
            tables.append(np.ascontiguousarray(fours.transpose(0, 2, 1)).view("<u4").ravel())
            rows.append((column, cell, len(grid.first) - 3, cut, grid.step, places, plane, count, entry))
            cell, cut, plane, entry = cell + len(cells[-1]), cut + len(cuts[-1]), plane + count, entry + len(tables[-1])
        arrays = (np.concatenate(parts) for parts in (cells, cuts, tables))
        self.features = (np.array(rows, np.uint64).reshape(-1, 9), np.array(grids).reshape(-1, 2), *arrays)
        self.plane_count = max(plane, 1)
        self.width = int(columns.max(initial=-1)) + 1
        return tests

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if len(x) < self.width:  # The kernels check no bounds.
            raise ValueError(f"The trees read {self.width} features, and were given {len(x)}.")
        rows, out = x.shape[1], np.zeros((len(self.exponential), x.shape[1]))
        blocks = max(min(_PLANES_AT_ONCE // self.plane_count, _MOST_BLOCKS, -(-rows // BLOCK)), 1)
        planes, scratch = _aligned_rows(blocks * self.plane_count), _aligned_rows(SCRATCH_ROWS)
        for start in range(0, rows, blocks * BLOCK):
            own = planes.reshape(blocks, -1, BLOCK)[: -((start - rows) // BLOCK)]
            fill_planes(x, start, *self.features, own)
            add_leaves(own, *self.programs, scratch, out, start)
        for i in np.flatnonzero(self.exponential):
            exponentiate(out[i])
        return out


def _aligned_rows(count: int) -> np.ndarray:
    """Return rows of a block's bytes that start on a cache line, so that no vector load straddles two."""
    raw = np.empty(count * BLOCK + 64, dtype=np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + count * BLOCK].reshape(count, BLOCK)
