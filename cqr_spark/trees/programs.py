"""Trees as short programs, which find the leaf of every row of a block with a few vector instructions for each node.

The state is one byte for each row, which stays in registers: the leaf that the row would reach from the last node.
Nodes come children first. Each tests ``(plane & mask) + bias >= 128``, in bytes, and is of one of three kinds:

- `_PAIR`, with two leaves: save the state in a row of scratch, and start afresh with one leaf or the other.
- `_LEAF`, with one leaf: take that leaf where the test holds.
- `_JOIN`, with none: take a saved row where the test holds.

A step is 8 bytes: kind and row of scratch in the first, three for the plane, then mask, bias and two leaves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cqr_spark.runtime.jit import kernel

BLOCK, _LANES = 256, 32
BUNDLE = 4
"""Trees in one program. Their leaves end in the first rows of scratch."""
SCRATCH_ROWS = 32
PIECE = 255
"""A larger tree is cut into pieces of this many leaves. Each is a tree whose leaf 0, worth 0, stands for the others."""
_PAIR, _LEAF, _JOIN = range(3)
_MASKED = 4
"""Added to the kind of a split on categories. One on numbers reads the whole byte, which saves an instruction."""
_UNUSED = SCRATCH_ROWS - 1


@intrinsic
def run_program(_typing: Any, steps: Any, first: Any, last: Any, planes: Any, scratch: Any) -> Any:
    """Run ``steps[first:last]`` on one block. Numba has no type that would keep the state in registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte, word = ir.IntType(8), ir.IntType(32)
        vector = ir.VectorType(byte, _LANES)
        code, tested, saved = (
            context.make_array(signature.args[i])(context, builder, values[i]).data for i in (0, 3, 4)
        )
        state = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(BLOCK // _LANES)]

        def row(array: Any, number: Any) -> list[Any]:
            offset = builder.mul(builder.zext(number, ir.IntType(64)), ir.IntType(64)(BLOCK))
            start = builder.bitcast(builder.gep(array, [offset]), vector.as_pointer())
            return [builder.gep(start, [word(i)]) for i in range(len(state))]

        def repeated(step: Any, place: int) -> Any:
            value = builder.load(builder.gep(builder.bitcast(step, byte.as_pointer()), [word(4 + place)]))
            one = builder.insert_element(ir.Constant(vector, None), value, word(0))
            return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(word, _LANES), None))

        with cgutils.for_range(builder, values[2], start=values[1]) as loop:
            step = builder.gep(code, [builder.shl(loop.index, loop.index.type(1))])
            head = builder.load(step)
            plane = row(tested, builder.lshr(head, word(8)))
            own = row(saved, builder.and_(builder.lshr(head, word(3)), word(31)))

            def choose(kind: int, is_masked: bool) -> None:
                mask, bias, leaf, other = (repeated(step, place) for place in range(4))
                for held, tested_part, saved_part in zip(state, plane, own):
                    if kind == _PAIR:
                        builder.store(builder.load(held), saved_part, align=1)
                    value = builder.load(tested_part, align=1)
                    total = builder.add(builder.and_(value, mask) if is_masked else value, bias)
                    holds = builder.icmp_signed("<", total, ir.Constant(vector, None))
                    taken = builder.load(saved_part, align=1) if kind == _JOIN else leaf
                    builder.store(builder.select(holds, taken, other if kind == _PAIR else builder.load(held)), held)

            def branch(condition: Any, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
                with builder.if_else(condition) as blocks:
                    for block, emit in zip(blocks, (then, otherwise)):
                        with block:
                            emit()

            def has(bit: int) -> Any:
                return builder.icmp_unsigned("!=", builder.and_(head, word(bit)), word(0))

            def by_kind(is_masked: bool) -> None:
                pair, leaf, join = (partial(choose, kind, is_masked) for kind in (_PAIR, _LEAF, _JOIN))
                branch(has(_LEAF), leaf, lambda: branch(has(_JOIN), join, pair))

            branch(has(_MASKED), partial(by_kind, True), partial(by_kind, False))
        return context.get_dummy_value()

    return types.void(steps, types.intp, types.intp, planes, scratch), generate


def compile_trees(
    leaf_counts: np.ndarray, values: np.ndarray, children: np.ndarray, tests: np.ndarray, boosters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the steps; each bundle's booster, range of steps, and first leaf of each tree; and the leaves' values.

    `children` is [node, (left, right)], `tests` is [node, (plane, mask, bias)] for going right, and `boosters` is each
    tree's. All run over the trees in order, as in `Trees`.
    """
    pieces = -(-leaf_counts // PIECE)
    tree = np.repeat(np.arange(len(pieces)), pieces)
    low = PIECE * (np.arange(len(tree)) - (np.cumsum(pieces) - pieces)[tree])
    high = np.minimum(low + PIECE, leaf_counts[tree])
    seat = (np.arange(len(tree)) - np.searchsorted(boosters[tree], boosters[tree])) % BUNDLE
    first_leaf = np.cumsum(leaf_counts) - leaf_counts
    first_node = (first_leaf - np.arange(len(pieces)))[tree]
    # The leaves start with zeros, for a bundle's empty seats. Each piece then has its own zero, and its leaves.
    starts = PIECE + 1 + first_leaf[tree] + low + np.arange(len(tree))
    is_last = np.append(seat[1:] == 0, True)[: len(seat)]
    own = np.column_stack([first_node, leaf_counts[tree], first_leaf[tree], low, high, seat, starts, is_last])
    steps, ends = np.zeros((leaf_counts * pieces).sum() + 2 * len(tree), np.int64), np.zeros(len(tree), np.int64)
    leaves = np.zeros(PIECE + 1 + len(values) + len(tree))
    _emit(own, values, children, tests, np.zeros((4, 2 * leaf_counts.max(initial=1)), np.int64), steps, ends, leaves)
    bundles = np.zeros((is_last.sum(), 3 + BUNDLE), np.int64)
    bundles[:, 0], bundles[1:, 1], bundles[:, 2] = boosters[tree[is_last]], ends[is_last][:-1], ends[is_last]
    bundles[np.cumsum(seat == 0) - 1, 3 + seat] = starts
    return steps[: ends.max(initial=0)].astype("<i8").view("<u4"), bundles, leaves


@kernel()
def _emit(
    pieces: np.ndarray,
    values: np.ndarray,
    children: np.ndarray,
    tests: np.ndarray,
    work: np.ndarray,
    steps: np.ndarray,
    ends: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill `steps`, the `ends` of each piece's, and `leaves`. A tree's leaves are numbered from left to right."""
    starts, sizes, stack, found = work[0], work[1], work[2], work[3]
    step = 0
    for piece in range(len(pieces)):
        first_node, count, first_leaf, low, high, seat, first_value, is_last = pieces[piece]
        own = children[first_node:]
        for node in range(count - 2, -1, -1):  # LightGBM numbers a child after its parent.
            left, right = own[node, 0], own[node, 1]
            sizes[node] = (1 if left < 0 else sizes[left]) + (1 if right < 0 else sizes[right])
        save_in, depth, waiting = seat - 1 if seat else _UNUSED, 0, 1
        starts[0] = stack[0] = 0
        if count == 1:
            steps[step], leaves[first_value + 1] = _PAIR | save_in << 3 | 1 << 48 | 1 << 56, values[first_leaf]
            step, waiting = step + 1, 0
        while waiting:
            waiting -= 1
            node = max(stack[waiting], ~stack[waiting])  # ~node is one whose children are done.
            at = starts[node]
            for side in range(2):  # How many of the piece's leaves a child has below it; or, negated, which it is.
                child = own[node, side]
                if child >= 0:
                    starts[child], found[side] = at, max(min(at + sizes[child], high) - max(at, low), 0)
                elif low <= at < high:
                    found[side], leaves[first_value + 1 + at - low] = low - at - 1, values[first_leaf + ~child]
                else:
                    found[side] = 0
                at += 1 if child < 0 else sizes[child]
            larger = int(found[1] > found[0])  # It goes first, so that few rows are saved at once.
            if stack[waiting] >= 0:
                stack[waiting], waiting = ~node, waiting + 1
                for side in (1 - larger, larger):
                    if found[side] > 0:
                        stack[waiting], waiting = own[node, side], waiting + 1
                continue
            if found[larger] <= 0:
                kind, row, leaf, other, flip = _PAIR, BUNDLE + depth if depth else save_in, -found[1], -found[0], 0
                depth += 1
            elif found[1 - larger] <= 0:
                kind, row, leaf, other, flip = _LEAF, 0, -found[1 - larger], 0, larger
            else:
                depth -= 1
                kind, row, leaf, other, flip = _JOIN, BUNDLE + depth, 0, 0, 1 - larger
            plane, mask, bias = tests[first_node + node]
            kind += _MASKED * (mask != 127)
            steps[step] = (
                kind | row << 3 | plane << 8 | mask << 32 | (bias + 128 * flip) << 40 | leaf << 48 | other << 56
            )
            step += 1
        if is_last:  # Otherwise the next tree's first step saves this one's leaves.
            steps[step] = _PAIR | seat << 3
            step += 1
        ends[piece] = step
