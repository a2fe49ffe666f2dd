"""The forecaster's own quantile model: a network that was trained on made-up series, and is tuned on the user's."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import numpy as np
from scipy import special

from cqr_spark.forecasting.features import FEATURES
from cqr_spark.forecasting.network import LEVELS, QuantileNetwork, pinball, read_off, train
from cqr_spark.quantile_models.bands import BandDefaults
from cqr_spark.runtime.blobs import unpack
from cqr_spark.schema.columns import Inputs

_MOST_CATEGORIES, _MOST_INPUTS, _CLIP = 30, 200, 4.0
_LOUDER = 4.0
"""Covariates start with no weight. Larger values let them gain it within the few steps."""
_APART = 0.5
_RATE, _PULL, _BATCH = 7e-4, 1.0, 512


@cache
def prior() -> QuantileNetwork:
    """`benchmarks/train_prior.py` makes this file."""
    network: QuantileNetwork = unpack(files(__package__).joinpath("prior.arrow").read_bytes())
    return network


def floor_of(x: np.ndarray) -> np.ndarray:
    """Return where zero is for a series that has never been negative, in the units of the label."""
    zero, never_negative = (x[FEATURES.index(name)].astype(float) for name in ("zero", "never_negative"))
    return np.where(never_negative > 0, np.sinh(zero), -np.inf)


@dataclass(frozen=True)
class NetworkBand(BandDefaults):
    """The network's inputs are the `FEATURES`, which come first in the matrix; the `numeric` rows; and `one_hot`."""

    network: QuantileNetwork
    levels: list[float]
    """The lower and then the upper quantile of each level."""
    numeric: np.ndarray
    standard: np.ndarray
    """[(mean, spread), numeric row]."""
    one_hot: np.ndarray
    """[input, (row, category)]."""
    own_row: int | None = None
    """The row of the user's own forecast, which is then the centre."""
    pull: float = 0.0
    """How far the band is moved towards that forecast."""
    stretch: float = 1.0
    """How large errors then are, against what the features suggest."""
    prior: QuantileNetwork | None = None
    caution: float = 0.0
    """The prior's share in each quantile. Tuning can go astray on an unusual row, and the prior has seen more kinds."""

    @classmethod
    def untuned(
        cls, x: np.ndarray, numeric: list[int], categorical: list[int], levels: list[float], own_row: int | None
    ) -> "NetworkBand":
        values = np.ma.masked_invalid(x[numeric[:_MOST_INPUTS]].astype(float))
        standard = np.array([values.mean(axis=1).filled(0), values.std(axis=1).filled(0)])
        standard[1, ~(standard[1] > 1e-9 * np.abs(standard[0]))] = np.inf
        common = [(row, code) for code in range(_MOST_CATEGORIES) for row in categorical if (x[row] == code).any()]
        one_hot = np.array(common[:_MOST_INPUTS], np.int64).reshape(-1, 2)
        network = prior().with_inputs(len(values) + len(one_hot))
        return cls(network, levels, np.array(numeric[:_MOST_INPUTS], np.int64), standard, one_hot, own_row)

    def tuned(self, x: np.ndarray, y: np.ndarray, worth: np.ndarray, steps: int, seed: int) -> "NetworkBand":
        """Train further. `worth` is each row's scale in units of its series' usual error, by which MSIS counts it."""
        if not len(y) or not steps:
            return self
        inputs, floor = self._inputs(x), floor_of(x)
        curves = self.network.curves(inputs)
        if self.own_row is not None:
            y, floor = ((own - self.pull * x[self.own_row]) / self.stretch for own in (y, floor))
        weight = worth * (curves[:, -3] - curves[:, 2] + 1)
        usual = np.median(weight[weight > 0]) if (weight > 0).any() else 1.0
        weight = np.clip(np.nan_to_num(weight / usual, nan=1.0), 0.2, 5)
        # A value of zero must count as on the floor, whatever the rounding.
        rows = inputs, np.where(y < floor + 1e-5 * (1 + np.abs(y)), np.minimum(y, floor), y), floor, weight
        return replace(self, network=train(self.network, rows, steps, _RATE, seed, _BATCH, _PULL))

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        found = self.quantiles(x, [*self.levels, 0.5])
        centre = found[:, -1] if self.own_row is None else x[self.own_row]
        return np.stack([found[:, :-1:2], np.tile(centre[:, None], len(self.levels) // 2), found[:, 1:-1:2]], axis=-1)

    def quantiles(self, x: np.ndarray, levels: list[float]) -> np.ndarray:
        curves = self.network.curves(inputs := self._inputs(x))
        if self.prior:
            curves = _blended(curves, self.prior.curves(inputs[:, : len(FEATURES)]), self.caution)
        found = self.stretch * read_off(curves, levels)
        if self.own_row is not None:
            found += self.pull * x[self.own_row, :, None]
        # Nothing but zeros gives a series no scale of its own, so its unit is taken to be 1, and is not exceeded.
        unit_less = (x[FEATURES.index("zero_share")] == 1) & (self.own_row is None)
        return np.clip(found, floor_of(x)[:, None], np.where(unit_less, 1.0, np.inf)[:, None])

    @property
    def grid(self) -> np.ndarray:
        return LEVELS

    @property
    def used(self) -> np.ndarray:
        own = [] if self.own_row is None else [self.own_row]
        return np.unique([*range(len(FEATURES)), *self.numeric, *self.one_hot[:, 0], *own]).astype(np.int64)

    @property
    def description(self) -> str:
        return f"a network of {sum(own.size for own in self.network.weights):,} weights"

    def gain(self, width: int) -> np.ndarray:
        rows = np.r_[np.arange(len(FEATURES)), self.numeric, self.one_hot[:, 0]]
        return np.bincount(rows, (self.network.weights[0].astype(float) ** 2).sum(axis=1), width)

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            numbers = np.nan_to_num((x[self.numeric] - self.standard[0, :, None]) / self.standard[1, :, None])
        parts = [
            x[: len(FEATURES)],
            _LOUDER * numbers.clip(-_CLIP, _CLIP),
            x[self.one_hot[:, 0]] == self.one_hot[:, 1:],
        ]
        return np.ascontiguousarray(np.concatenate(parts, dtype=np.float32).T)

    def caution_on(self, x: np.ndarray, y: np.ndarray) -> float:
        """Return the `caution` that would suit these later rows, less a little for a network that learns from them."""
        x, y = (values[..., :: len(y) // 20_000 + 1] for values in (x, y))
        own, other = self.network.curves(self._inputs(x)), prior().curves(x[: len(FEATURES)].T)
        shares, unit, floor = np.linspace(0, 0.7, 8), other[:, -3] - other[:, 2] + 1, floor_of(x)
        losses = [np.mean(pinball(own + share * (other - own), y, floor) / unit) for share in shares]
        return 0.7 * float(shares[np.argmin(losses)])

    def cautious(self, caution: float) -> "NetworkBand":
        return replace(self, prior=prior(), caution=caution) if caution else self

    def moved_to_own(self, x: np.ndarray, y: np.ndarray) -> "NetworkBand":
        """Choose the `pull` and the `stretch` that suit these rows best."""
        x, y = (values[..., :: len(y) // 10_000 + 1] for values in (x, y))
        own, floor, curves = x[self.own_row], floor_of(x), self.network.curves(self._inputs(x))
        unit = curves[:, -3] - curves[:, 2] + 1

        def loss(pull: float, stretch: float) -> float:
            return float(np.mean(pinball(stretch * curves + pull * own[:, None], y, floor) / unit))

        stretches = np.geomspace(0.02, 2, 15)
        pull = min(np.linspace(0, 1, 11), key=lambda pull: min(loss(pull, one) for one in stretches[::2]))
        return replace(self, pull=float(pull), stretch=float(min(stretches, key=lambda one: loss(pull, one))))


def _blended(own: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
    """Where two curves disagree about the median, their blend is also wider."""
    apart = np.abs(own - other)[:, [len(LEVELS) // 2]]
    return own + share * (other - own + _APART * apart * special.ndtri(LEVELS))


def averaged(bands: list[NetworkBand]) -> NetworkBand:
    """Networks that were tuned from one start stay so near each other that their weights can be averaged."""
    parts = (
        [np.mean(own, axis=0) for own in zip(*(getattr(one.network, name) for one in bands))]
        for name in ("weights", "biases")
    )
    return replace(bands[0], network=QuantileNetwork(*parts))
