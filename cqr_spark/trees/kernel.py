"""The compiled loop that evaluates trees on a block of rows at once, with no branch that depends on the data."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic

from cqr_spark.runtime.jit import kernel

BLOCK = 256
BUNDLE = 4
"""Trees whose leaves are added in one sweep over the block."""
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as 0.


@intrinsic
def _branch(_typing: Any, planes: Any, reached: Any, plane: Any, test: Any, left: Any, right: Any, out: Any) -> Any:
    """`reached[out] = where(planes[plane] & mask <= limit, reached[left], reached[right])`, as vector instructions.

    `test` is `mask << 8 | limit`. Written as a loop, each node would also pay for checks that its rows do not overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = 64
        byte = ir.IntType(8)

        def pointer(array: int, row: Any, start: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            at = builder.gep(builder.gep(data, [builder.mul(row, row.type(BLOCK))]), [row.type(start)])
            element = context.get_data_type(signature.args[array].dtype)
            return builder.bitcast(at, ir.VectorType(element, lanes).as_pointer())

        def repeated(value: Any) -> Any:
            blank = ir.Constant(ir.VectorType(byte, lanes), None)
            first = builder.insert_element(blank, builder.trunc(value, byte), ir.IntType(32)(0))
            return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))

        plane, test, left, right, out = values[2:]
        mask, limit = repeated(builder.lshr(test, test.type(8))), repeated(test)
        for start in range(0, BLOCK, lanes):
            masked = builder.and_(builder.load(pointer(0, plane, start), align=1), mask)
            sides = [builder.load(pointer(1, side, start), align=1) for side in (left, right)]
            chosen = builder.select(builder.icmp_unsigned("<=", masked, limit), *sides)
            builder.store(chosen, pointer(1, out, start), align=1)
        return context.get_dummy_value()

    return types.void(planes, reached, *[types.uint64] * 5), generate


@kernel()
def evaluate_trees(
    x: np.ndarray,
    features: np.ndarray,
    cuts: np.ndarray,
    tables: np.ndarray,
    bundles: np.ndarray,
    nodes: np.ndarray,
    leaf_values: np.ndarray,
    exponential: np.ndarray,
    planes: np.ndarray,
    reached: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out[booster, row]` from `x[feature, row]`. `Forest` lays out the arguments.

    Indices are unsigned throughout, which spares Numba's test for negative ones.
    """
    value = np.zeros(BLOCK)
    place = np.zeros(BLOCK, np.uint64)
    fetched = np.zeros(BLOCK, np.uint32)
    sums = np.zeros((len(exponential), BLOCK))
    for start in range(0, x.shape[1], BLOCK):
        size = min(BLOCK, x.shape[1] - start)

        for f in range(len(features)):
            column, first_cut, step, nan_place, first_word, words, first_entry = features[f]
            for r in range(size):
                v = x[column, uint64(start + r)]
                value[r] = 0.0 if abs(v) <= _ZERO else v
                place[r] = first_cut
            while step:
                for r in range(size):
                    place[r] += step * uint64(cuts[place[r] + step - uint64(1)] < value[r])
                step >>= uint64(1)
            for r in range(size):
                v = value[r]
                place[r] = nan_place if v != v else nan_place + uint64(1) if v == 0.0 else place[r] - first_cut
            # One look-up fetches four planes.
            for w in range(words):
                table = first_entry + uint64(w) * (nan_place + uint64(2))
                p = uint64(4) * (first_word + uint64(w))
                for r in range(size):
                    fetched[r] = tables[table + place[r]]
                for b in range(4):
                    for r in range(BLOCK):
                        planes[p + uint64(b), r] = fetched[r] >> np.uint32(8 * b)

        sums[:] = 0.0
        for t in range(len(bundles)):
            booster, first_node, last_node, v0, v1, v2, v3, r0, r1, r2, r3 = bundles[t]
            for n in range(first_node, last_node):
                node = nodes[n]
                _branch(planes, reached, node[0], node[1], node[2], node[3], node[4])  # type: ignore[call-arg]
            # Added one at a time and in order, as LightGBM does, so that rounding is the same.
            for r in range(size):
                total = sums[booster, r] + leaf_values[v0 + reached[r0, r]] + leaf_values[v1 + reached[r1, r]]
                sums[booster, r] = total + leaf_values[v2 + reached[r2, r]] + leaf_values[v3 + reached[r3, r]]

        for b in range(len(exponential)):
            for r in range(size):
                out[b, start + r] = math.exp(sums[b, r]) if exponential[b] else sums[b, r]
