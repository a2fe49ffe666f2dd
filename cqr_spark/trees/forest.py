"""Several LightGBM boosters evaluated together, bit for bit as `Booster.predict` would."""

from collections.abc import Sequence

import numpy as np

from cqr_spark.trees.kernel import BLOCK, BUNDLE, evaluate_trees
from cqr_spark.trees.planes import feature_planes
from cqr_spark.trees.text import Trees, parse_trees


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
    """The flat arrays that the kernel reads.

    `reached` has a row for each tree of a bundle, then one for each node of the largest tree, then a constant row for
    each leaf number. A node's row holds the leaf that each row of the block would reach from that node.
    """

    def __init__(self, boosters: list[Trees]) -> None:
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(trees, name) for trees in boosters])

        self.exponential = np.array([trees.exponential for trees in boosters])
        leaves = joined("leaf_counts")
        self.most_leaves = int(leaves.max(initial=1))
        self.first_leaf_row = BUNDLE + self.most_leaves
        # The last value is a zero, for the empty places of a booster's last bundle.
        self.leaf_values = np.append(joined("leaf_value"), 0.0)
        bits = [row for trees in boosters for row in trees.category_bits]
        tests = self._lay_out_features(joined("feature"), joined("threshold"), joined("decision"), bits)

        trees_in = [len(trees.leaf_counts) for trees in boosters]
        seat = np.concatenate([np.arange(count) % BUNDLE for count in trees_in])
        first_node = np.concatenate([[0], np.cumsum(leaves - 1)])
        tree = np.repeat(np.arange(len(leaves)), leaves - 1)
        number = np.arange(len(tree)) - first_node[tree]
        children = [np.where(c < 0, self.first_leaf_row + ~c, BUNDLE + c) for c in (joined("left"), joined("right"))]
        own_row = np.where(number == 0, seat[tree], BUNDLE + number)
        nodes = np.column_stack([tests[:, 0], tests[:, 1] << 8 | tests[:, 2], *children, own_row])
        # LightGBM numbers a child after its parent, so the reverse order has children first.
        self.nodes = np.ascontiguousarray(nodes[first_node[tree + 1] - 1 - number], dtype=np.uint32)

        bundle = np.cumsum(seat == 0) - 1
        starts = np.flatnonzero(seat == 0)
        values = np.full((len(starts), BUNDLE), len(self.leaf_values) - 1)
        roots = np.full((len(starts), BUNDLE), self.first_leaf_row)
        values[bundle, seat] = np.cumsum(leaves) - leaves
        roots[bundle, seat] = np.where(leaves > 1, seat, self.first_leaf_row)
        booster = np.repeat(np.arange(len(boosters)), trees_in)[starts]
        ends = np.append(starts, len(leaves))[1:]
        self.bundles = np.column_stack([booster, first_node[starts], first_node[ends], values, roots]).astype(np.uint64)

    def _lay_out_features(
        self, feature: np.ndarray, threshold: np.ndarray, decision: np.ndarray, bits: list[np.ndarray]
    ) -> np.ndarray:
        """Lay out the features that some tree uses, and return each node's test."""
        tests = np.empty((len(feature), 3), dtype=np.int64)
        bits_at = np.cumsum(decision & 1) - 1
        order = np.argsort(feature, kind="stable")
        columns, starts = np.unique(feature[order], return_index=True)
        rows, cuts, tables = [], [np.empty(0)], [np.empty(0, np.uint32)]
        first_cut = first_word = first_entry = 0
        for column, at in zip(columns, np.split(order, starts[1:])):
            own_bits = [bits[i] for i in bits_at[at[decision[at] & 1 == 1]]]
            planes = feature_planes(threshold[at], decision[at], own_bits)
            tests[at] = planes.tests + np.array([4 * first_word, 0, 0])
            # A binary search of fixed length needs a power of two.
            padded = 1 << len(planes.cuts).bit_length()
            cuts.append(np.concatenate([planes.cuts, np.full(padded - len(planes.cuts), np.inf)]))
            words = -(-len(planes.tables) // 4)
            fours = np.resize(planes.tables, (words, 4, planes.tables.shape[1]))
            tables.append(np.ascontiguousarray(fours.transpose(0, 2, 1)).view("<u4").ravel())
            rows.append((column, first_cut, padded // 2, len(planes.cuts) + 1, first_word, words, first_entry))
            first_cut, first_word, first_entry = first_cut + padded, first_word + words, first_entry + len(tables[-1])
        self.features = np.array(rows, dtype=np.uint64).reshape(-1, 7)
        self.cuts, self.tables = np.concatenate(cuts), np.concatenate(tables)
        self.plane_count = 4 * first_word
        self.width = int(columns.max(initial=-1)) + 1
        return tests

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if len(x) < self.width:  # The kernel checks no bounds.
            raise ValueError(f"The trees read {self.width} features, and were given {len(x)}.")
        reached = _aligned_rows(self.first_leaf_row + self.most_leaves, np.min_scalar_type(self.most_leaves - 1))
        reached[self.first_leaf_row :] = np.arange(self.most_leaves)[:, None]
        planes = _aligned_rows(self.plane_count, np.dtype(np.uint8))
        out = np.empty((len(self.exponential), x.shape[1]))
        model = (self.features, self.cuts, self.tables, self.bundles, self.nodes, self.leaf_values, self.exponential)
        evaluate_trees(x, *model, planes, reached, out)
        return out


def _aligned_rows(count: int, dtype: np.dtype) -> np.ndarray:
    """Scratch rows that start on a cache line, so that no vector load straddles two."""
    size = count * BLOCK * dtype.itemsize
    raw = np.empty(size + 64, dtype=np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(count, BLOCK)
