"""Shapley values of any function of features, from a fixed plan of evaluations (Štrumbelj and Kononenko, 2014)."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cqr_spark.runtime.jit import kernel

_FEWEST_REFERENCES = 2
_CANDIDATES, _PROBES, _ROUNDS, _EVENNESS = 128, 40, 4, 0.03
_ALL_SETS_UP_TO = 4
_AT_ONCE, _VALUES_AT_ONCE = 16_384, 4_000_000


@dataclass(frozen=True)
class Plan:
    """A *mix* has a row's own values for some players, and a reference row's for the others. Mix 0 is the row."""

    own: np.ndarray
    """[mix, player]."""
    reference: np.ndarray
    """[mix]."""
    steps: np.ndarray
    """[step, (the part that it adds to, the mix without a player, the mix with that player)]."""
    weights: np.ndarray
    """[step]."""
    parts: int

    @classmethod
    def of(cls, players: int, shares: dict[int, float], apart: bool = False) -> "Plan":
        """Compare with these reference rows, each with its share. With `apart`, each gets its own parts."""
        mixes: dict[tuple[int, frozenset], int] = {(0, frozenset(range(players))): 0}

        def number(k: int, own: frozenset) -> int:
            return mixes.setdefault((k if len(own) < players else 0, own), len(mixes))

        steps = [
            (i * players * apart + j, number(k, own), number(k, own | {j}), share * weight)
            for i, (k, share) in enumerate(shares.items())
            for own, j, weight in _steps(players, k)
        ]
        own = np.array([[j in own for j in range(players)] for _, own in mixes], bool)
        table, parts = np.reshape(steps, (-1, 4)), players * (len(shares) if apart else 1)
        return cls(own, np.array([k for k, _ in mixes]), table[:, :3].astype(np.int64), table[:, 3].copy(), parts)

    def values(
        self, function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, references: np.ndarray, player: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``function(x)`` as ``[output, row]``, and its Shapley values as ``[player, output, row]``.

        `player` has the player of each feature, or -1 for one that the function does not read.
        """
        read = np.flatnonzero(player >= 0)
        own = np.ascontiguousarray(self.own[:, player[read]].T)
        other = np.ascontiguousarray(references[read][:, self.reference])
        at_once = max(min(_AT_ONCE, _VALUES_AT_ONCE // max(len(x), 1)) // len(self.own), 1)

        def some(start: int) -> tuple[np.ndarray, np.ndarray]:
            rows = np.ascontiguousarray(x[:, start : start + at_once])
            mixed = np.zeros((len(x), len(self.own), rows.shape[1]))
            _mix(rows, read, own, other, mixed)
            found = function(mixed.reshape(len(x), -1))
            found = np.ascontiguousarray(found.reshape(len(found), *mixed.shape[1:]))
            return found[:, 0].copy(), _add_steps(found, self.steps, self.weights, self.parts)

        # Spark sets the variable to a task's cores.
        with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)) as pool:
            whole, parts = zip(*pool.map(some, range(0, max(x.shape[1], 1), at_once)))
        return np.concatenate(whole, axis=-1), np.concatenate(parts, axis=-1)


def plan_for(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, player: np.ndarray, evaluations: int
) -> Plan:
    """Choose and weigh a few of the background `rows`, so that they give nearly the values that very many would.

    Where features interact, a few rows taken at random would be far off. The plan has about this many
    `evaluations` for each row, and the other arguments are as for `Plan.values`.
    """
    from scipy.optimize import nnls

    players = int(player.max(initial=-1)) + 1
    if players < 2:
        return Plan.of(players, {0: 1.0})
    each = 2**players - 1 if players <= _ALL_SETS_UP_TO else 2 * players
    count = max(evaluations // each, _FEWEST_REFERENCES)
    candidates, probes = (np.unique(np.linspace(0, rows.shape[1] - 1, n).astype(int)) for n in (_CANDIDATES, _PROBES))
    everyone = Plan.of(players, dict.fromkeys(candidates.tolist(), 1.0), apart=True)
    found = everyone.values(function, rows[:, probes], rows, player)[1]
    found = (found - found.mean(axis=-1, keepdims=True)).reshape(len(candidates), -1)
    found -= found.mean(axis=0)
    products = np.einsum("ir,jr->ij", found, found) / (np.sum(found**2) / len(found) or 1)

    chosen: list[int] = []
    for turn in range(min(count, len(candidates)) * _ROUNDS):  # Add the best in turn, and then swap each for the best.
        chosen = chosen[1:] if turn >= min(count, len(candidates)) else chosen
        cost = 2 * products[chosen].sum(axis=0) + products.diagonal()
        cost[chosen] = np.inf
        chosen.append(int(cost.round(9).argmin()))
    root = np.linalg.cholesky(products[np.ix_(chosen, chosen)] + _EVENNESS * np.eye(len(chosen)))
    shares = nnls(np.vstack([root.T, np.ones(len(chosen))]), np.r_[np.zeros(len(chosen)), 1])[0]
    shares = (shares / shares.sum()).round(6)
    return Plan.of(players, dict(zip(candidates[chosen].tolist(), shares / shares.sum())))


def _steps(players: int, reference: int) -> list[tuple[frozenset, int, float]]:
    """A set of players, one who joins it, and the weight of that.

    With few players, it is every set. Otherwise each reference has one order of them, forwards and backwards.
    """
    if players <= _ALL_SETS_UP_TO:
        sets = [frozenset(own) for size in range(players) for own in combinations(range(players), size)]
        pairs = [(own, j) for own in sets for j in range(players) if j not in own]
        return [(own, j, 1 / players / math.comb(players - 1, len(own))) for own, j in pairs]
    order = np.random.RandomState(reference).permutation(players).tolist()  # This generator's stream never changes.
    return [(frozenset(way[:i]), j, 0.5) for way in (order, order[::-1]) for i, j in enumerate(way)]


@kernel()
def _mix(x: np.ndarray, read: np.ndarray, own: np.ndarray, other: np.ndarray, mixed: np.ndarray) -> None:
    for i, feature in enumerate(read):
        for mix in range(own.shape[1]):
            is_own, value, out, values = own[i, mix], other[i, mix], mixed[feature, mix], x[feature]
            for r in range(len(out)):
                out[r] = values[r] if is_own else value


@kernel()
def _add_steps(found: np.ndarray, steps: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Differences are taken first, so that a player who changes nothing gets exactly 0."""
    parts = np.zeros((count, found.shape[0], found.shape[2]))
    for output in range(len(found)):
        for s in range(len(steps)):
            part, before, after = parts[steps[s, 0], output], found[output, steps[s, 1]], found[output, steps[s, 2]]
            for r in range(len(part)):
                part[r] += weights[s] * (after[r] - before[r])
    return parts
