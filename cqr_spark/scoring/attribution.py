"""`attribute`: each row's width as a base, plus a part for each feature."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cqr_spark.quantile_models.bands import BoosterBand, offset_of
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.scoring.scorer import Scored, Scorer, unique
from cqr_spark.scoring.shapley import Plan, plan_for
from cqr_spark.scoring.tasks import Predict

BASE, FROM, OTHERS = "base_width", "width_from_", "others"
_TREES, _EVALUATIONS = 150_000, (128, 512)
"""A row gets about this many trees' worth of evaluations, within these limits."""
_MOST_NAMED, _MOST_TRIED, _TRIED_ROWS = 32, 256, 64


@dataclass(frozen=True)
class Background:
    """What widths are compared with."""

    x: np.ndarray
    """[feature, row]: made-up rows, spread and related as the calibration rows are."""
    stand_ins: list[list[BoosterBand]]
    """[target][level]: where bands are columns, trees that imitate their widths from the features."""


@dataclass(frozen=True)
class Widths:
    """One target's widths as a function of features alone, with the groups' mean threshold."""

    scorer: Scorer
    stand_ins: list[BoosterBand]

    @cached_property
    def used(self) -> np.ndarray:
        quantiles = self.scorer.quantiles
        read = [band.used for band in self.stand_ins or quantiles.bands]
        return np.unique(np.concatenate([*read, quantiles.trends.features])).astype(np.int64)

    @cached_property
    def thresholds(self) -> np.ndarray:
        own = self.scorer.thresholds
        counted = own.counts[:, 0] > 0
        return own.q[:1] if len(own.q) == 1 else np.average(own.q[counted], 0, own.counts[counted, 0])[None]

    def of_band(self, band: np.ndarray, q: np.ndarray) -> np.ndarray:
        """``[level, row]``."""
        rule = self.scorer.quantiles.rule
        lower, upper = rule.intervals(band, q)
        return self.between(rule.prediction(band[:, :, 0, 1], lower, upper), lower, upper)

    def between(self, prediction: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """With one tail, the width is negative where the bound lies on the far side of the prediction."""
        tails, centre = self.scorer.quantiles.rule.tails, prediction[..., None]
        return ((centre if tails == "lower" else upper) - (centre if tails == "upper" else lower))[:, 0].T

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.stand_ins:
            return np.array([one.centre(x) for one in self.stand_ins])
        quantiles = self.scorer.quantiles
        band = quantiles.raw_band(x, {offset_of(quantiles.targets[0]): np.zeros(x.shape[1])})
        return self.of_band(quantiles.rule.tidy(band), self.thresholds)


@dataclass(frozen=True)
class Shares:
    """How one target's widths are shared out."""

    widths: Widths
    names: list[str]
    """The features that have a column, then any other columns that do, and last `OTHERS`."""
    owner: np.ndarray
    """For each row of the feature matrix, its place among `names`."""
    references: np.ndarray
    """The background, from narrowest to widest."""
    base: np.ndarray
    """[level]: the background's mean width."""
    plan: Plan
    usual: np.ndarray
    """[name, level]: the background's mean parts, which are taken off each row's. They would be 0 if it were exact."""

    @classmethod
    def of(cls, scorer: Scorer, stand_ins: list[BoosterBand], background: np.ndarray) -> "Shares":
        """`scorer` has one target."""
        widths, quantiles = Widths(scorer, stand_ins), scorer.quantiles
        names, owner = _features(widths, background)
        more = [*scorer.groups.columns, *([] if quantiles.bands[0].given else quantiles.given)]
        names = [*dict.fromkeys([*names, *(column.name for column in more)]), OTHERS]
        owner, found = np.where(owner < 0, len(names) - 1, owner), widths(background)
        references = background[:, np.argsort(found.sum(axis=0), kind="stable")]
        trees = sum(band.trees for band in stand_ins or quantiles.bands)
        evaluations = int(np.clip(_TREES // max(trees, 1), *_EVALUATIONS))
        plan = plan_for(widths, references, _players(owner, widths.used)[1], evaluations)
        shares = cls(widths, names, owner, references, found.mean(axis=1), plan, np.empty(0))
        return replace(shares, usual=shares._shapley(references)[1].mean(axis=-1))

    def parts(self, scored: Scored) -> np.ndarray:
        """Return the base and then each name's part, as ``[part, level, row]``. They add up to the width."""
        scorer, widths = self.widths.scorer, self.widths
        explained, parts = self._shapley(scored.x)
        parts -= self.usual[..., None]
        common, own = (widths.of_band(scored.band, q) for q in (widths.thresholds, scorer.thresholds.q[scored.group]))
        final = widths.between(scored.prediction, scored.lower, scored.upper)

        given = [column.name for column in scorer.quantiles.given]
        parts[self._places(given)[0] if len(given) == 1 else -1] += common - explained
        places = self._places([column.name for column in scorer.groups.columns])
        for order, thresholds in self._by_group_column:
            along = [common, *(widths.of_band(scored.band, q[scored.group]) for q in thresholds), own]
            parts[places[order]] += np.diff(along, axis=0) / len(self._by_group_column)
        rows, columns = scored.caveats.rows, scored.caveats.columns
        flagged = np.isin(rows, scored.widened) & (columns < len(scorer.quantiles.encoder.features))
        rows, places = rows[flagged], self._places(scorer.caveat_names)[columns[flagged]]
        share = (final - own)[:, rows] / np.bincount(rows, minlength=final.shape[1])[rows]
        np.add.at(parts.swapaxes(1, 2), (places, rows), share.T)

        base = np.broadcast_to(self.base[:, None], final.shape)
        rest = final - base - parts.sum(axis=0)
        parts[-1] += np.where(np.abs(rest) > 1e-13 * (np.abs(final) + np.abs(base)), rest, 0)
        return np.where(np.isnan(final), np.nan, np.concatenate([base[None], parts])) + 0.0

    @cached_property
    def _by_group_column(self) -> list[tuple[list[int], list[np.ndarray]]]:
        """The group columns forwards and backwards; and the mean thresholds given the first of them, two, and so on."""
        scorer = self.widths.scorer
        q, counts, members = scorer.thresholds.q, scorer.thresholds.counts[:-1, 0] + 1e-9, scorer.groups.members

        def given(columns: list[int]) -> np.ndarray:
            alike = np.unique(members[:, columns], axis=0, return_inverse=True)[1].ravel()
            means = np.zeros((alike.max() + 1, *q.shape[1:]))
            np.add.at(means, alike, q[:-1] * (counts / np.bincount(alike, counts)[alike])[:, None, None, None])
            return np.concatenate([means[alike], self.widths.thresholds])

        forwards = list(range(len(scorer.groups.columns)))
        ways = [forwards, forwards[::-1]] if forwards else []
        return [(way, [given(way[:i]) for i in range(1, len(way))]) for way in ways]

    def _places(self, names: list[str]) -> np.ndarray:
        return np.array([self.names.index(name) if name in self.names else -1 for name in names], np.int64)

    def _shapley(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places, players = _players(self.owner, self.widths.used)
        whole, values = self.plan.values(self.widths, x, self.references, players)
        parts = np.zeros((len(self.names), *whole.shape))
        parts[places] = values
        return whole, parts


def _players(owner: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each player's place among the names, and each matrix row's player."""
    players = np.full(len(owner), -1)
    places, players[used] = np.unique(owner[used], return_inverse=True)
    return places, players


def _features(widths: Widths, background: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Name the features that get a column, and give each matrix row's place among them, or -1."""
    encoder = widths.scorer.quantiles.encoder
    if [one.column.kind for one in encoder.features] == ["array"]:  # As a vector of features is: each item is one.
        names, owner = encoder.names, np.arange(encoder.width)
    else:
        names, owner = [str(one.column.name) for one in encoder.features], encoder.owners(np.arange(encoder.width))
    chosen = np.arange(len(names))
    if len(names) > _MOST_NAMED:
        ranked = [*widths.scorer.quantiles.ranked(), *widths.used]
        tried, x = list(dict.fromkeys(owner[ranked].tolist()))[:_MOST_TRIED], background[:, :_TRIED_ROWS]
        before, others = widths(x), np.roll(x, 1, axis=1)
        effects = [np.abs(widths(np.where((owner == i)[:, None], others, x)) - before).sum() for i in tried]
        chosen = np.sort(np.array(tried, np.int64)[np.argsort(np.negative(effects), kind="stable")[:_MOST_NAMED]])
    places = np.full(len(names), -1)
    places[chosen] = np.arange(len(chosen))
    return [names[i] for i in chosen], places[owner]


@dataclass(frozen=True)
class Attribute:
    """The task of `attribute`, for some targets and levels."""

    shares: list[Shares]
    levels: list[int]
    whole: Scorer
    """It gives the columns of `transform`."""

    @cached_property
    def columns(self) -> list[Column]:
        behind = self.whole.quantiles.encoder.columns_behind
        return unique([*self.whole.read(), *(column for one in self.shares for column in behind(one.widths.used))])

    @cached_property
    def fields(self) -> dict[str, str]:
        names = [name for one in self.shares for level in self.levels for name in self.names(one, level)]
        return Predict(self.whole).fields | dict.fromkeys(names, "double")

    def names(self, shares: Shares, level: int) -> list[str]:
        """The base's column, and each part's."""
        # A feature that is itself called "others" gets one more underscore, and so does any that it would then meet.
        own = [name + "_" * (name.rstrip("_").casefold() == OTHERS) for name in shares.names[:-1]]
        return [shares.widths.scorer.name(field, 0, level) for field in [BASE, *(FROM + n for n in [*own, OTHERS])]]

    def __call__(self, inputs: Inputs, rows: int) -> dict[str, Any]:
        scored = self.whole.score(inputs, rows)
        out = Predict(self.whole).named(scored)
        for one in self.shares:
            parts = one.parts(scored.only(self.whole.quantiles.targets.index(one.widths.scorer.quantiles.targets[0])))
            for level in self.levels:
                out |= zip(self.names(one, level), parts[:, level])
        return out
