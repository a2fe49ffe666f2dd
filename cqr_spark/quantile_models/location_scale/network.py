"""A small neural network for the centre. It is smooth where trees are not, so the two err in different places.

One is trained for each fold, all in the same array operations, which on small tables costs little more than one.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cqr_spark.runtime.jit import kernel

if TYPE_CHECKING:
    from cqr_spark.quantile_models.boosting import Trainer

_UNITS, _CATEGORIES, _MOST_INPUTS = 64, 8, 192
_RATE, _DECAY, _HUBER, _WHITENING = 0.015, 0.1, 0.3, 0.05
_CHECK_EVERY = 100


@dataclass(frozen=True)
class Network:
    """Its inputs are the standardised numeric features, then a 0 or 1 for each row of `one_hot`."""

    one_hot: np.ndarray
    """[input, (feature, category)]."""
    weights: list[np.ndarray]
    """For each of three layers, [fold, input, unit]."""
    biases: list[np.ndarray]

    def by_fold(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """``[fold, row]``."""
        return _forward(_inputs(z, x, self.one_hot), *self.weights, *self.biases)


def _inputs(z: np.ndarray, x: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    return np.concatenate([z, x[one_hot[:, 0]] == one_hot[:, 1:]], dtype=np.float32)


def train_network(z: np.ndarray, x: np.ndarray, t: np.ndarray, folds: list, trainer: "Trainer") -> Network:
    """Adam on Huber's loss, with the weights averaged along the way and kept from where held-out error was least."""
    common = [(feature, code) for code in range(_CATEGORIES) for feature in trainer.categorical]
    one_hot = np.array(common[: _MOST_INPUTS - len(z)], dtype=np.int64).reshape(-1, 2)
    inputs = _inputs(z, x, one_hot).T
    # Whitening lets it see small differences between features that move together.
    mean, sample = inputs.mean(axis=0, dtype=float), inputs[:50_000].astype(float)
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
    whiten = axes / np.sqrt(variances + _WHITENING) @ axes.T
    inputs, t = (inputs - mean.astype(np.float32)) @ whiten.astype(np.float32), t.astype(np.float32)

    rng, count = np.random.default_rng(trainer.seed), len(folds)
    steps, batch = int(np.clip(3 * len(t), 300, np.clip(len(t) // 15, 1_400, 3_000))), 128 if count > 1 else 512
    shapes = [(inputs.shape[1], _UNITS), (_UNITS, _UNITS), (_UNITS, 1), (1, _UNITS), (1, _UNITS), (1, 1)]
    spreads = [max(inputs.shape[1], 1) ** -0.5, _UNITS**-0.5, 0.1 * _UNITS**-0.5, 0.3, 0.3, 0.0]
    ends = np.cumsum([count * rows * columns for rows, columns in shapes])

    def layers(flat: np.ndarray) -> list[np.ndarray]:
        return [part.reshape(count, *shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes)]

    flat = (rng.normal(size=ends[-1]) * np.repeat(spreads, np.diff(ends, prepend=0))).astype(np.float32)
    gradient, momentum, size = (np.zeros_like(flat) for _ in range(3))
    averaged, now, slopes = flat.copy(), layers(flat), layers(gradient)
    weight = trainer.weight
    chances = [None if weight is None else weight[train] / weight[train].sum() for train, _ in folds]
    drawn = np.stack([rng.choice(train, (steps, batch), p=p) for (train, _), p in zip(folds, chances)], axis=1)
    held = [(inputs[rows[:5_000]], t[rows[:5_000]]) for _, rows in folds]
    least, best, best_step = np.inf, averaged, 0
    for step, rows in enumerate(drawn, 1):
        _backpropagate(now, inputs[rows], t[rows], slopes)
        _adam(flat, gradient, momentum, size, averaged, _RATE * min(step / 30, 1, 2 * (1 - step / steps)))
        if step % _CHECK_EVERY == 0:
            own = ([layer[k] for layer in layers(averaged)] for k in range(count))
            error = sum(np.abs(_activations(net, rows)[2][:, 0] - y).mean() for net, (rows, y) in zip(own, held))
            if error < least:
                least, best, best_step = error, averaged.copy(), step
            elif step - best_step >= 4 * _CHECK_EVERY and best_step < steps / 4:
                break  # It overfits from the start.

    first, second, last, *biases = layers(best)
    first = whiten @ first
    biases[0] = biases[0] - mean[None] @ first
    return Network(
        one_hot, *([np.ascontiguousarray(a, np.float32) for a in part] for part in ((first, second, last), biases))
    )


def _activations(net: list[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    first = np.maximum(inputs @ net[0] + net[3], 0)
    second = np.maximum(first @ net[1] + net[4], 0)
    return [first, second, second @ net[2] + net[5]]


def _backpropagate(net: list[np.ndarray], inputs: np.ndarray, t: np.ndarray, slopes: list[np.ndarray]) -> None:
    *hidden, out = _activations(net, inputs)
    error, ones = np.clip(out - t[..., None], -_HUBER, _HUBER), np.ones((1, t.shape[1]), np.float32)
    for layer, below in reversed(list(enumerate([inputs, *hidden]))):
        np.matmul(below.swapaxes(1, 2), error, out=slopes[layer])
        np.matmul(ones, error, out=slopes[layer + 3])
        if layer:
            error = error * net[2].swapaxes(1, 2) if layer == 2 else error @ net[1].swapaxes(1, 2)
            error *= below > 0


@kernel()
def _adam(
    flat: np.ndarray, slope: np.ndarray, momentum: np.ndarray, size: np.ndarray, averaged: np.ndarray, rate: float
) -> None:
    f = np.float32
    for i in range(len(flat)):
        # The tiny terms keep a dead unit's values from becoming subnormal, which is very slow.
        momentum[i] = f(0.9) * momentum[i] + f(0.1) * slope[i] + f(1e-20)
        size[i] = f(0.98) * size[i] + f(0.02) * slope[i] * slope[i] + f(1e-14)
        flat[i] -= f(rate) * (f(_DECAY) * flat[i] + momentum[i] / np.sqrt(size[i]))
        averaged[i] += f(0.05) * (flat[i] - averaged[i])


@kernel()
def _layer(inputs: np.ndarray, weights: np.ndarray, bias: np.ndarray, least: float, out: np.ndarray) -> None:
    """Not a matrix product, whose rounding depends on a row's place in its batch."""
    rows, fours = inputs.shape[1], len(weights) // 4 * 4
    for unit in range(len(bias)):
        total = out[unit]
        for r in range(rows):
            total[r] = bias[unit]
        for i in range(0, fours, 4):
            a, b, c, d = weights[i, unit], weights[i + 1, unit], weights[i + 2, unit], weights[i + 3, unit]
            for r in range(rows):
                total[r] += (a * inputs[i, r] + b * inputs[i + 1, r]) + (c * inputs[i + 2, r] + d * inputs[i + 3, r])
        for i in range(fours, len(weights)):
            a = weights[i, unit]
            for r in range(rows):
                total[r] += a * inputs[i, r]
        for r in range(rows):
            total[r] = max(total[r], np.float32(least))


@kernel()
def _forward(
    inputs: np.ndarray, w0: np.ndarray, w1: np.ndarray, w2: np.ndarray, b0: np.ndarray, b1: np.ndarray, b2: np.ndarray
) -> np.ndarray:
    out = np.empty((len(w0), inputs.shape[1]))
    for start in range(0, inputs.shape[1], 256):
        block = inputs[:, start : start + 256].copy()
        first = np.empty((w0.shape[2], block.shape[1]), np.float32)
        second = np.empty_like(first)
        for k in range(len(w0)):
            _layer(block, w0[k], b0[k, 0], 0.0, first)
            _layer(first, w1[k], b1[k, 0], 0.0, second)
            _layer(second, w2[k], b2[k, 0], -np.inf, first)
            for r in range(block.shape[1]):
                out[k, start + r] = first[0, r]
    return out
