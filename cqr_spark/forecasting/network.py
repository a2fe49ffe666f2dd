"""A small neural network that gives each forecast a curve of quantiles, and how it is trained."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from cqr_spark.runtime.jit import kernel

LEVELS = np.array([0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995])
_MIDDLE = len(LEVELS) // 2
_Z = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
_GAPS = 1.25 * np.insert(np.diff(_Z), _MIDDLE, 0)
"""How far each quantile is from its inner neighbour when the outputs are 0: as for normal errors of mean size 1."""
_REACH = 7.0
_WEIGHTS = np.array([3.0, 3.0, 3.0, 2.0, 1.0, 2.0, 1.0, 2.0, 3.0, 3.0, 3.0])


@dataclass(frozen=True)
class QuantileNetwork:
    """Its outputs are the median, and the logarithms of the gaps between quantiles, which therefore never cross."""

    weights: list[np.ndarray]
    """For each layer ``[input, unit]``; and last, a straight path from the inputs to the outputs."""
    biases: list[np.ndarray]

    @classmethod
    def untrained(cls, sizes: list[int], seed: int) -> "QuantileNetwork":
        rng, sizes = np.random.default_rng(seed), [*sizes, len(LEVELS)]
        weights = [rng.normal(0, rows**-0.5, (rows, units)) for rows, units in pairwise(sizes)]
        weights[-1] *= 0.05
        weights.append(np.zeros((sizes[0], len(LEVELS))))
        return cls([own.astype(np.float32) for own in weights], [np.zeros(units, np.float32) for units in sizes[1:]])

    def with_inputs(self, count: int) -> "QuantileNetwork":
        """Add inputs that as yet change nothing."""
        first, *middle, straight = self.weights
        first, straight = (np.pad(own, [(0, count), (0, 0)]) for own in (first, straight))
        return QuantileNetwork([first, *middle, straight], self.biases)

    def layers(self, x: np.ndarray) -> list[np.ndarray]:
        """Return ``x[row, input]``, each hidden layer, and the outputs."""
        found = [x]
        for i, bias in enumerate(self.biases, 1):
            found.append(out := found[-1] @ self.weights[i - 1])
            out += bias
            if i < len(self.biases):
                np.maximum(out, 0, out=out)
        out += x @ self.weights[-1]
        return found

    def curves(self, x: np.ndarray) -> np.ndarray:
        """Return ``[row, level]``. In 32 bits, a product's rounding would show a row's place in its batch."""
        exact = QuantileNetwork(*([own.astype(float) for own in part] for part in (self.weights, self.biases)))
        parts = [_curves(exact.layers(x[at : at + 1024].astype(float))[-1]) for at in range(0, len(x) or 1, 1024)]
        return np.concatenate(parts)


def read_off(curves: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return ``[row, level]`` at other levels, along straight lines on the normal scale."""
    z = np.array([NormalDist().inv_cdf(level) for level in levels])
    before = np.clip(np.searchsorted(_Z, z) - 1, 0, len(_Z) - 2)
    way = (z - _Z[before]) / (_Z[before + 1] - _Z[before])
    return curves[:, before] * (1 - way) + curves[:, before + 1] * way


def pinball(curves: np.ndarray, y: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Return each row's loss, as training weighs the levels."""
    miss = y[:, None] - np.maximum(curves, floor[:, None])
    return np.maximum(LEVELS * miss, (LEVELS - 1) * miss) @ _WEIGHTS


def train(
    start: QuantileNetwork,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    steps: int,
    rate: float,
    seed: int,
    batch: int = 256,
    pull: float = 0.0,
) -> QuantileNetwork:
    """Run Adam on the pinball loss. `rows` are ``x[row, input]``, y, the least that y can be, and a weight.

    `pull` draws the weights back towards those of `start`.
    """
    x, y, floor, weight = rows
    parts, layers = [*start.weights, *start.biases], len(start.biases)
    home = np.concatenate([part.ravel() for part in parts])
    flat, (slope, momentum, size) = home.copy(), np.zeros((3, len(home)), np.float32)

    def over(values: np.ndarray) -> QuantileNetwork:
        views = np.split(values, np.cumsum([part.size for part in parts])[:-1])
        views = [view.reshape(part.shape) for view, part in zip(views, parts)]
        return QuantileNetwork(views[: layers + 1], views[layers + 1 :])

    net, slopes, rng, ones = over(flat), over(slope), np.random.default_rng(seed), np.ones(batch, np.float32)
    for step in range(1, steps + 1):
        drawn = rng.integers(len(x), size=batch)
        *inputs, out = net.layers(x[drawn])
        error = _pinball_slopes(out, y[drawn], floor[drawn], weight[drawn])
        np.matmul(inputs[0].T, error, out=slopes.weights[-1])
        for layer in reversed(range(layers)):
            np.matmul(inputs[layer].T, error, out=slopes.weights[layer])
            np.matmul(ones, error, out=slopes.biases[layer])
            if layer:
                error = error @ net.weights[layer].T
                error *= inputs[layer] > 0
        now = rate * min(step / 20, 1.0, 1.25 * (1 - step / (steps + 1))) * (1 - 0.99**step) ** 0.5
        _adam(flat, slope, momentum, size, home, now, pull)
    return net


@kernel()
def _curves(out: np.ndarray) -> np.ndarray:
    curves = np.empty(out.shape)
    for r in range(len(out)):
        curves[r, _MIDDLE] = np.sinh(min(max(out[r, _MIDDLE], -_REACH), _REACH))
        for away in range(1, _MIDDLE + 1):
            for side in (-1, 1):
                k = _MIDDLE + side * away
                curves[r, k] = curves[r, k - side] + side * _GAPS[k] * np.exp(min(max(out[r, k], -_REACH), _REACH))
    return curves


@kernel()
def _pinball_slopes(out: np.ndarray, y: np.ndarray, floor: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The loss is measured against the row's own width, so that no few wild rows decide a step."""
    curves, slopes = _curves(out), np.empty_like(out)
    for r in range(len(out)):
        unit = weight[r] / (curves[r, -3] - curves[r, 2] + 1.0)
        whole = 0.0
        for side in (-1, 1):
            outer = 0.0
            for away in range(_MIDDLE, -1 if side == 1 else 0, -1):
                k = _MIDDLE + side * away
                if curves[r, k] > floor[r] or y[r] > floor[r]:  # Below the floor, a quantile is as good as on it.
                    outer += unit * _WEIGHTS[k] * ((y[r] < curves[r, k]) - LEVELS[k])
                slopes[r, k] = outer * (curves[r, k] - curves[r, k - side])
            whole += outer
        slopes[r, _MIDDLE] = whole * min(np.cosh(out[r, _MIDDLE]), 5.0)
        for k in range(len(LEVELS)):  # A value that is out of reach would otherwise pull for ever.
            slopes[r, k] = min(max(slopes[r, k], -3.0), 3.0) if abs(out[r, k]) < _REACH else 0.1 * np.sign(out[r, k])
    return slopes


@kernel()
def _adam(
    flat: np.ndarray,
    slope: np.ndarray,
    momentum: np.ndarray,
    size: np.ndarray,
    home: np.ndarray,
    rate: float,
    pull: float,
) -> None:
    f = np.float32
    for i in range(len(flat)):
        momentum[i] = f(0.9) * momentum[i] + f(0.1) * slope[i] + f(1e-20)
        size[i] = f(0.99) * size[i] + f(0.01) * slope[i] * slope[i] + f(1e-10)
        flat[i] -= f(rate) * (f(pull) * (flat[i] - home[i]) + momentum[i] / np.sqrt(size[i]))
