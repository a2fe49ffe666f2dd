"""Which (origin, horizon) pairs of a series train and which calibrate. They are drawn before any feature is built."""

from dataclasses import dataclass

import numpy as np

_CALIBRATION_ROWS = 600_000
_WANTED_PER_HORIZON = 500


@dataclass(frozen=True)
class Origins:
    horizon: int
    calibration: int
    """The last steps, which calibrate each horizon. Training targets end at the first origin that they have."""
    calibration_rate: float = 1.0
    training_rate: float = 0.0
    seed: int = 0

    def draw(self, y: np.ndarray, series: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Origins, horizons, and whether each calibrates. Both ends of each pair have a value."""
        rng = np.random.default_rng([self.seed, series % 2**64])
        first = first_calibration_origin(len(y), self.horizon, self.calibration)
        late = np.arange(first, len(y) - 1)
        late = late[rng.random(len(late)) < self.calibration_rate]
        pairs = first * self.horizon
        drawn = np.sort(rng.choice(pairs, rng.binomial(pairs, self.training_rate), replace=False, shuffle=False))
        every = (late[:, None] * self.horizon + np.arange(self.horizon)).ravel()
        origins, steps = np.divmod(np.concatenate([drawn, every]), self.horizon)
        calibrates, targets = origins >= first, origins + steps + 1
        kept = np.where(calibrates, (len(y) - self.calibration <= targets) & (targets < len(y)), targets <= first)
        kept[kept] = ~np.isnan(y[origins[kept]] + y[targets[kept]])
        return origins[kept], steps[kept] + 1, calibrates[kept]


def first_calibration_origin(length: int, horizon: int, origins: int) -> int:
    """A short series keeps half of itself for training, and calibrates the horizons that it can."""
    return max(length - horizon - origins, length // 2)


def plan_origins(
    horizon: int, season: int, series: int, steps: int, asked: int | None, training_rows: int, seed: int
) -> Origins:
    """For `series` series that together span `steps` steps.

    Whole seasons of origins put every part of the season at every horizon. Far horizons need more, since
    their errors last longer, and so do few series, to have enough rows.
    """
    length = steps / series
    seasons = np.ceil(max(horizon, 12, _WANTED_PER_HORIZON / series) / season)
    count = asked or int(max(min(seasons * season, 0.2 * length), 1))
    training = series * first_calibration_origin(int(length), horizon, count) * horizon
    calibration_rate = min(max(_CALIBRATION_ROWS / horizon, 2_000) / (series * count), 1.0)
    return Origins(horizon, count, calibration_rate, min(training_rows / max(training, 1), 1.0), seed)
