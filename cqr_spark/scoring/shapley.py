"""Shapley values of any function of features, from a fixed plan of evaluations (Štrumbelj and Kononenko, 2014)."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np

from cqr_spark.runtime.jit import kernel

_EVALUATIONS, _FEWEST_ORDERS = 128, 3
"""About this many evaluations for each row, unless that gives fewer orders of the players, each with its reverse."""
_ALL_SETS_UP_TO = 4
_AT_ONCE, _VALUES_AT_ONCE = 16_384, 4_000_000


@dataclass(frozen=True)
class Plan:
    """A *mix* has a row's own values for some players, and a reference row's for the others."""

    own: np.ndarray
    """[mix, player]."""
    reference: np.ndarray
    """[mix]: a share of the way through the reference rows."""
    steps: np.ndarray
    """[step, (player, the mix without it, the mix with it)]."""
    weights: np.ndarray
    """[step]. They add up to 1 for each player."""

    @classmethod
    def of(cls, players: int) -> "Plan":
        """With few players, every set of them; and otherwise some orders, each forwards and backwards."""
        if players <= _ALL_SETS_UP_TO:
            count = max(_EVALUATIONS >> players, 1) if players > 1 else 1
            steps = [
                (k, frozenset(np.flatnonzero(has).tolist()), j, 1 / players / math.comb(players - 1, sum(has)))
                for k, has, j in product(range(count), product((0, 1), repeat=players), range(players))
                if not has[j]
            ]
        else:
            count = max(_EVALUATIONS // (2 * players), _FEWEST_ORDERS)
            orders = np.random.RandomState(0).rand(count, players).argsort(axis=1)  # Its stream never changes.
            steps = [
                (k, frozenset(way[:i]), j, 0.5)
                for k, order in enumerate(orders.tolist())
                for way in (order, order[::-1])
                for i, j in enumerate(way)
            ]
        mixes: dict[tuple[int, frozenset], int] = {(0, frozenset(range(players))): 0}

        def number(k: int, own: frozenset) -> int:
            return mixes.setdefault((k if len(own) < players else 0, own), len(mixes))

        numbered = np.array([(j, number(k, own), number(k, own | {j})) for k, own, j, _ in steps], np.int64)
        own = np.array([[j in own for j in range(players)] for _, own in mixes], bool)
        reference = (np.array([k for k, _ in mixes]) + 0.5) / count
        return cls(own, reference, numbered.reshape(-1, 3), np.array([weight / count for *_, weight in steps]))

    def values(
        self, function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, references: np.ndarray, player: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``function(x)`` as ``[output, row]``, and its Shapley values as ``[player, output, row]``.

        `player` has the player of each feature, or -1 for one that the function does not read.
        """
        read = np.flatnonzero(player >= 0)
        own = np.ascontiguousarray(self.own[:, player[read]].T)
        other = np.ascontiguousarray(references[read][:, (self.reference * references.shape[1]).astype(np.int64)])
        at_once = max(min(_AT_ONCE, _VALUES_AT_ONCE // max(len(x), 1)) // len(self.own), 1)

        def some(start: int) -> tuple[np.ndarray, np.ndarray]:
            rows = np.ascontiguousarray(x[:, start : start + at_once])
            mixed = np.zeros((len(x), len(self.own), rows.shape[1]))
            _mix(rows, read, own, other, mixed)
            found = function(mixed.reshape(len(x), -1))
            found = np.ascontiguousarray(found.reshape(len(found), *mixed.shape[1:]))
            return found[:, 0].copy(), _add_steps(found, self.steps, self.weights, self.own.shape[1])

        # Spark sets the variable to a task's cores.
        with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)) as pool:
            whole, parts = zip(*pool.map(some, range(0, max(x.shape[1], 1), at_once)))
        return np.concatenate(whole, axis=-1), np.concatenate(parts, axis=-1)


@kernel()
def _mix(x: np.ndarray, read: np.ndarray, own: np.ndarray, other: np.ndarray, mixed: np.ndarray) -> None:
    for i, feature in enumerate(read):
        for mix in range(own.shape[1]):
            is_own, value, out, values = own[i, mix], other[i, mix], mixed[feature, mix], x[feature]
            for r in range(len(out)):
                out[r] = values[r] if is_own else value


@kernel()
def _add_steps(found: np.ndarray, steps: np.ndarray, weights: np.ndarray, players: int) -> np.ndarray:
    """Differences are taken first, so that a player who changes nothing gets exactly 0."""
    parts = np.zeros((players, found.shape[0], found.shape[2]))
    for output in range(len(found)):
        for s in range(len(steps)):
            part, before, after = parts[steps[s, 0], output], found[output, steps[s, 1]], found[output, steps[s, 2]]
            for r in range(len(part)):
                part[r] += weights[s] * (after[r] - before[r])
    return parts
