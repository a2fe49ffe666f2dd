"""Random series of many kinds, on which the forecaster's prior is trained. No real data goes into them."""

import numpy as np
from scipy.signal import lfilter

# Share, season, long season, longest history, and usual longest horizon.
CALENDARS = [
    (0.13, 1, 0, 70, 8),
    (0.05, 1, 0, 400, 40),
    (0.15, 4, 0, 160, 12),
    (0.29, 12, 0, 400, 24),
    (0.08, 52, 0, 700, 26),
    (0.16, 7, 364, 1500, 35),
    (0.02, 5, 260, 1000, 25),
    (0.01, 6, 312, 1000, 30),
    (0.08, 24, 168, 1100, 60),
    (0.01, 11, 66, 600, 30),
    (0.01, 48, 336, 1500, 96),
    (0.01, 0, 0, 400, 30),
]


class Maker:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def chance(self, p):
        return self.rng.random() < p

    def between(self, low, high):
        return low * (high / low) ** self.rng.random()

    def shocks(self, n):
        """Of about unit size: normal, heavy-tailed or skewed, and steady or not."""
        rng = self.rng
        z = rng.normal(size=n) if self.chance(0.5) else 0.85 * rng.standard_t(self.between(2.5, 10), n)
        if self.chance(0.25):
            bend = rng.uniform(-0.4, 0.6)
            z = np.expm1(bend * np.clip(z, -4, 4)) / bend - bend / 2
        if self.chance(0.4):
            z = z * np.exp(self.between(0.15, 0.6) * self.wander(n, 1 - self.between(0.005, 0.3)))
        if self.chance(0.08):
            z[rng.integers(n) :] *= np.exp(rng.normal(0, 0.9))
        return z

    def wander(self, n, memory, shocks=None):
        """A stationary autoregression of unit size."""
        z = self.rng.normal(size=n) if shocks is None else shocks
        z = z * np.sqrt(1 - memory**2)
        z[0] = self.rng.normal()
        return lfilter([1], [1, -memory], z)

    def events(self, n, rate):
        return self.rng.random(n) < rate

    def level(self, n, season):
        """All but the season, with steps of about unit size."""
        rng, slow = self.rng, season**-0.5
        if self.chance(0.08):  # Nothing but noise, or a random walk.
            return rng.normal(size=n) if self.chance(0.6) else rng.normal(size=n).cumsum()
        mix = (
            rng.dirichlet([0.6, 0.5, 0.3]) ** 0.8 if self.chance(0.8) else np.eye(3)[rng.choice(3, p=[0.55, 0.35, 0.1])]
        )
        if season > 4 and self.chance(0.55):
            mix = np.array([1, self.between(0.01, 0.4), mix[2]])
        if season <= 4 and self.chance(0.4):
            mix = np.array([self.between(0.02, 0.7), 1, mix[2]])
        y = mix[0] * self.shocks(n) + mix[1] * self.shocks(n).cumsum()
        memory = 1 - self.between(0.03, 0.7)
        y += mix[2] * self.wander(n, memory, self.shocks(n)) / np.sqrt(1 - memory**2)
        slope = np.zeros(n)
        if self.chance(0.55):
            slope += rng.normal(0.5, 0.8) * self.between(0.03, 1.5) * slow * (0.15 + mix[1])
        if self.chance(0.4):
            slope += self.between(0.03, 1.5) * (0.1 + mix[1]) * slow**0.5 * self.wander(n, 1 - self.between(0.02, 0.5))
        if self.chance(0.25):
            turns = self.events(n, self.between(0.03, 0.3) / max(season, 2)).cumsum()
            slope += rng.normal(size=turns[-1] + 1)[turns] * self.between(0.05, 1.5) * slow * (0.15 + mix[1])
        y += slope.cumsum()
        if self.chance(0.12):
            radius, angle = 1 - self.between(0.02, 0.3), 2 * np.pi / self.between(6, 80)
            cycle = lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], rng.normal(size=n))
            y += cycle / cycle.std() * self.between(0.5, 8)
        if self.chance(0.08):
            y = lfilter([1], [1, -rng.uniform(0.3, 0.8)], y - y[0])
        return y

    def season(self, n, length):
        """A pattern of about unit size, which may change from one season to the next."""
        rng, seasons, kind = self.rng, n // length + 2, self.rng.random()
        angle = 2 * np.pi * np.arange(length) / length

        def smooth(count, harmonics, fall):
            k = np.arange(1, harmonics + 1)[:, None]
            waves = np.concatenate([np.cos(k * angle) / k**fall, np.sin(k * angle) / k**fall])
            return rng.normal(size=(count, len(waves))) @ waves / np.sqrt((waves**2).sum(axis=0).mean())

        harmonics, fall = max(min(length // 2, 14), 1), rng.uniform(0, 2.5)
        shape = smooth(1, harmonics, fall)[0]
        if kind < 0.25:
            shape = np.roll(np.arange(length) < rng.integers(1, length), rng.integers(length)) * 2.0 + 0.2 * shape
        elif kind < 0.45:
            peaks = self.events(length, min(1.2 / length + 0.015, 0.5))
            shape = 0.6 * shape + peaks * rng.normal(0.5, 3, length)
        elif kind < 0.55:
            shape = np.exp(shape)
        every = np.tile(shape - shape.mean(), (seasons, 1))
        if self.chance(0.6):
            memory = 1 - self.between(0.01, 0.7)
            change = lfilter([1], [1, -memory], smooth(seasons, harmonics, fall * rng.random()), axis=0)
            every = every + self.between(0.02, 0.35) * change
        if self.chance(0.3):
            every = every * np.exp(self.between(0.05, 0.4) * self.wander(seasons, rng.random()))[:, None]
        t = np.arange(n) + rng.integers(length) * 1.0
        if length >= 12 and self.chance(0.2):  # Early and late seasons.
            t += length * self.between(0.01, 0.07) * np.interp(t / length, range(seasons), rng.normal(size=seasons))
        elif length > 200 and self.chance(0.5):  # Fixed dates.
            t *= length / (length + 1.25)
        return np.interp(t, np.arange(every.size), every.ravel())

    def accidents(self, n, season):
        """Shifts, spikes and spells, in units of a step."""
        rng, y = self.rng, np.zeros(n)
        if self.chance(0.3):
            y += (self.events(n, self.between(0.3, 3) / max(n, 40)) * rng.normal(0, self.between(3, 40), n)).cumsum()
        if self.chance(0.25):
            sizes = rng.normal(rng.choice([-1, 0, 1, 1]), 0.7, n) * self.between(3, 12)
            y += lfilter([1], [1, -rng.choice([0, 0, 0.5, 0.85])], self.events(n, self.between(0.004, 0.08)) * sizes)
        if self.chance(0.06):
            start = rng.integers(n)
            y[start : start + int(self.between(2, 2 * season + 6))] += rng.normal(0, 8)
        return y

    def values(self, n, season, long_season):
        rng, noise = self.rng, self.between(0.008, 0.4)
        y = self.level(n, season) + self.accidents(n, season)
        pattern = np.zeros(n)
        if season > 1 and self.chance(0.72):
            pattern = self.season(n, season) * min(self.between(0.3, 25 if season > 20 else 8), 0.9 / noise)
        if long_season and self.chance(0.6):
            pattern = pattern + self.season(n, long_season) * min(self.between(0.3, 5), 0.5 / noise)
        if season > 1 and self.chance(0.2):
            y += self.shocks(n) * np.resize(rng.lognormal(-1, 1, season), n)
        if long_season and self.chance(0.4):
            y = self.day_by_day(y, season, long_season)
        y -= y.mean()
        kind = rng.random()
        if kind < 0.13:
            return (y + pattern + rng.normal() * self.between(0.1, 30)) * self.between(0.1, 100)
        if kind < 0.38:
            y = y + pattern
            y = (y - y.min() + self.between(0.5, 100)) * self.between(0.5, 100)
        else:
            y = np.exp(y * min(noise, self.between(0.6, 2) / y.std()) + noise * pattern) * self.between(10, 1e4)
        return self.as_sold(y, season)

    def day_by_day(self, y, season, long_season):
        """Hours that move with their day; or days with holidays, and weekends that go their own way."""
        rng, n = self.rng, len(y)
        if season > 7:
            days = self.level(n // season + 2, 1) * self.between(0.5, 5)
            smooth = lfilter([1], [1, -1.6, 0.65], self.shocks(n)) * self.between(0.005, 0.3)
            by_day = (
                np.interp(np.arange(n) / season, range(len(days)), days)
                if self.chance(0.7)
                else days.repeat(season)[:n]
            )
            return by_day + smooth + y * self.between(0.003, 0.3)
        dates, year = rng.integers(long_season, size=rng.integers(2, 10)), np.arange(n // long_season + 1)
        y = y + np.resize(np.arange(season) < 2, n) * self.level(n, season) * self.between(0.1, 1.5)
        for date, size in zip(dates, rng.normal(-0.7, 0.7, len(dates)) * self.between(2, 20)):
            for day in date + (year * (long_season + 1.25 * self.chance(0.5)) + rng.random()).astype(int):
                y[day : day + 1 + date % 3] += size * rng.uniform(0.7, 1.3)
        return y

    def as_sold(self, y, season):
        """Launches, ends, empty shelves and counts."""
        rng, n, t = self.rng, len(y), np.arange(len(y))
        if self.chance(0.07):
            y = y * -np.expm1(-np.maximum(t - rng.integers(n) * self.chance(0.5) + 1, 0) / self.between(0.3, n / 2))
        if self.chance(0.06):
            y = y * np.exp(-np.maximum(t - rng.integers(n), 0) / self.between(2, 40))
        if self.chance(0.06):
            y = y * (t < rng.integers(n // 3, n))
        if self.chance(0.04):
            y = y * (self.wander(n, 1 - self.between(0.03, 0.6)) < rng.uniform(0.8, 2.2))
        if season > 3 and self.chance(0.03):
            y = y * np.resize(np.roll(np.arange(season) >= rng.integers(1, season * 0.6 + 1), rng.integers(season)), n)
        kind = rng.random()
        if kind < 0.27:
            mean = y / (y.mean() or 1) * self.between(0.08, 200)
            shape = self.between(0.4, 30)
            return rng.poisson(mean * (rng.gamma(shape, 1 / shape, n) if self.chance(0.5) else 1)) * 1.0
        if kind < 0.31:
            y = y * self.events(n, rng.uniform(0.05, 0.8)) * rng.lognormal(0, rng.uniform(0.1, 1), n)
        elif kind < 0.325:  # A price, which is seldom changed.
            y = y[np.maximum.accumulate(t * self.events(n, self.between(0.005, 0.3)))]
        return np.rint(y) if self.chance(0.45) else y

    def series(self):
        """Return values, their season and long season, and a longest horizon. The values run that far past the end."""
        rng = self.rng
        _, season, long_season, longest, horizon = CALENDARS[rng.choice(len(CALENDARS), p=[c[0] for c in CALENDARS])]
        season = season or int(self.between(2, 40))
        horizon = int(horizon * (self.between(1, 8) if self.chance(0.08) else 1))
        n = int(self.between(longest / 9, longest)) + horizon
        y = self.values(n, season, long_season)
        if self.chance(0.08):
            y[self.wander(n, rng.choice([0, 0.9])) > rng.uniform(0, 2)] = np.nan
        return y, season, long_season, horizon
