"""The fitted state that turns a batch of inputs into bands and intervals. It needs no Spark."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import level_label
from cqr_spark.conformal.thresholds import Thresholds
from cqr_spark.doubt import caveats
from cqr_spark.doubt.trends import Trends
from cqr_spark.doubt.widening import Doubt, Found, Intervals, IntervalsOf
from cqr_spark.localise.clusters import Clusters
from cqr_spark.quantile_models.bands import Band, offset_of
from cqr_spark.schema.categories import Groups
from cqr_spark.schema.columns import ORIGINALS, Column, Header, Inputs, take
from cqr_spark.schema.encoding import Encoder


@dataclass(frozen=True)
class Quantiles:
    """What training gives, and recalibration keeps."""

    targets: list[str]
    rule: Rule
    encoder: Encoder
    bands: list[Band]
    time_zone: str
    trends: Trends = field(default_factory=Trends)
    weight: Column | None = None
    """The column that weighs labelled rows."""

    @property
    def labels(self) -> list[Column]:
        return [Column(target, "number") for target in self.targets]

    @property
    def weights(self) -> list[Column]:
        return [self.weight] if self.weight else []

    def weights_of(self, inputs: Inputs, rows: int) -> np.ndarray:
        return inputs[self.weight] if self.weight else np.ones(rows)

    @property
    def given(self) -> list[Column]:
        """The columns of numbers without which a row has no band."""
        return unique([column for band in self.bands for column in band.columns])

    @property
    def reads(self) -> list[Column]:
        """The columns that the bands read besides features."""
        return unique([column for band in self.bands for column in band.reads])

    @property
    def required(self) -> list[Column]:
        """The columns that a table must have."""
        return unique([*(feature.column for feature in self.encoder.features), *self.reads])

    def read(self, clusters: list[Clusters] | None = None) -> list[Column]:
        """The columns that the bands, and these clusters, really read."""
        rows = [band.used for band in self.bands] + [one.embedding.features for one in clusters or []]
        return unique([*self.encoder.columns_behind(np.concatenate([*rows, self.trends.features])), *self.reads])

    def ranked(self) -> np.ndarray:
        """The rows of the feature matrix that the bands read, with those that matter most first."""
        gains = [band.gain(self.encoder.width) for band in self.bands]
        used = np.unique(np.concatenate([band.used for band in self.bands])).astype(np.int64)
        return used[np.argsort(-np.sum([gain / (gain.sum() or 1) for gain in gains], axis=0)[used], kind="stable")]

    def raw_band(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        def band_of(x: np.ndarray) -> np.ndarray:
            # Rows run last in memory, so that the arithmetic on each part is contiguous.
            band = np.empty((len(self.bands), len(self.rule.alphas), 3, x.shape[1])).transpose(3, 0, 1, 2)
            for target, model in enumerate(self.bands):
                band[:, target] = model.predict(x, inputs)
            return band

        return self.trends.follow(x, band_of)

    def band(self, inputs: Inputs, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The feature matrix, and the tidy band."""
        x = self.encoder.encode(inputs, rows)
        return x, self.rule.tidy(self.raw_band(x, inputs))

    def held(self, x: np.ndarray, inputs: Inputs) -> Inputs:
        """What `band_with` needs to know of these rows."""
        return {column: values for band in self.bands for column, values in band.held(x, inputs).items()}

    def band_with(self, x: np.ndarray, held: Inputs, rows: np.ndarray) -> np.ndarray:
        """The tidy band that some rows would have with the features `x`."""
        return self.rule.tidy(self.raw_band(x, take(held, rows)))

    def only(self, target: int) -> "Quantiles":
        own = {"targets": [self.targets[target]], "bands": [self.bands[target]]}
        return replace(self, rule=self.rule.only(target), trends=self.trends.only(target), **own)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Scored:
    """All that is worked out for a batch."""

    x: np.ndarray
    raw_band: np.ndarray
    band: np.ndarray
    group: np.ndarray
    centre: np.ndarray
    """[row, target]: the prediction, within the limits and not rounded."""
    prediction: np.ndarray
    lower: np.ndarray
    """[row, target, level]."""
    upper: np.ndarray
    widened: np.ndarray
    """The rows that are unlike calibration's, whose intervals do not come from the threshold alone."""
    caveats: caveats.Caveats

    def only(self, target: int) -> "Scored":
        names = ("raw_band", "band", "centre", "prediction", "lower", "upper")
        return replace(self, **{name: getattr(self, name)[:, target : target + 1] for name in names})


@dataclass(frozen=True)
class Scorer:
    quantiles: Quantiles
    groups: Groups
    thresholds: Thresholds
    name_targets: bool
    name_levels: bool
    gives_caveats: bool = True
    doubt: Doubt | None = None

    def name(self, field: str, target: int, level: int | None = None) -> str:
        """``{target}_{field}_{level}``, with the parts that were given as lists."""
        start = [self.quantiles.targets[target]] if self.name_targets else []
        end = [level_label(self.quantiles.rule.alphas[level])] if self.name_levels and level is not None else []
        return "_".join([*start, field, *end])

    def read(self, clusters: list[Clusters] | None = None) -> list[Column]:
        """The columns that `score`, and these clusters, really read."""
        watched = self.quantiles.encoder.columns_behind(self.doubt.features) if self.doubt else []
        return unique([*self.quantiles.read(clusters), *watched, *self.groups.columns])

    @cached_property
    def caveat_names(self) -> list[str]:
        """What a caveat can be about: each feature, each other column of the bands, and the groups."""
        columns = [*(feature.column for feature in self.quantiles.encoder.features), *self.quantiles.given]
        return [*(str(column.name) for column in columns), ", ".join(column.name for column in self.groups.columns)]

    def intervals(self, band: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q = self.thresholds.q
        return self.quantiles.rule.intervals(band, q if len(q) == 1 else q[group])

    def intervals_of(self, held: Inputs, group: np.ndarray) -> IntervalsOf:
        """Return a way to score some rows again, with other features."""

        def score_again(x: np.ndarray, which: np.ndarray) -> Intervals:
            band = self.quantiles.band_with(x, held, which)
            return Intervals(band[:, :, 0, 1].copy(), np.array(self.intervals(band, group[which])))

        return score_again

    def score(self, inputs: Inputs, rows: int) -> Scored:
        quantiles, rule = self.quantiles, self.quantiles.rule
        x, group = quantiles.encoder.encode(inputs, rows), self.groups.numbers(inputs, rows)
        band = rule.tidy(raw := quantiles.raw_band(x, inputs))
        (lower, upper), centre = self.intervals(band, group), band[:, :, 0, 1]
        widened, causes = np.empty(0, np.int64), self._plain_causes(inputs, group)
        if self.doubt and len((found := self.doubt.find(x)).rows):
            causes.append((found.rows, self._causes(found, self.doubt.features[found.places], inputs)))
            widened, places = np.unique(found.rows, return_inverse=True)
            plain, centre = Intervals(centre[widened], np.array([lower[widened], upper[widened]])), centre.copy()
            held = quantiles.held(
                x[:, widened], take({c: inputs[c] for c in [*quantiles.reads, ORIGINALS] if c in inputs}, widened)
            )
            followed = np.array([held.get(offset_of(name), np.zeros(len(widened))) for name in quantiles.targets]).T
            again, found = self.intervals_of(held, group[widened]), found._replace(rows=places)
            new = self.doubt.widened(x[:, widened], found, plain, again, rule, quantiles.trends, followed)
            if not rule.keeps_centre:
                centre[widened] = new.centre
            lower[widened], upper[widened] = rule.nested(centre[widened], *map(rule.limited, new.bounds))
        prediction = raw[:, :, 0, 1] if rule.keeps_centre else rule.prediction(centre, lower, upper)
        return Scored(x, raw, band, group, centre, prediction, lower, upper, widened, caveats.Caveats.of(causes))

    def only(self, target: int) -> "Scorer":
        own, doubt = self.thresholds.only(target), self.doubt and self.doubt.only(target)
        return replace(self, quantiles=self.quantiles.only(target), thresholds=own, doubt=doubt)

    def weighted_as(self, header: Header) -> "Scorer":
        """Forget the column of weights, if a table lacks it."""
        weight = self.quantiles.weight
        return (
            self
            if not weight or weight.name in header
            else replace(self, quantiles=replace(self.quantiles, weight=None))
        )

    def _plain_causes(self, inputs: Inputs, group: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The caveats that `Doubt` does not give: of the columns that bands are read from, and of unseen groups."""
        marks = [
            (~np.isfinite(inputs[column]), caveats.MISSING, self.caveat_names.index(column.name))
            for column in self.quantiles.given
        ]
        for column, (least, greatest) in (one for band in self.quantiles.bands for one in band.ranges.items()):
            outside = np.isfinite(inputs[column]) & ((inputs[column] < least) | (inputs[column] > greatest))
            marks.append((outside, caveats.OUT_OF_RANGE, self.caveat_names.index(column.name)))
        if self.groups.columns:
            marks.append((group == len(self.groups), caveats.UNKNOWN_GROUP, len(self.caveat_names) - 1))
        return [(np.flatnonzero(marked), caveats.cause(kind, column)) for marked, kind, column in marks]

    def _causes(self, found: Found, matrix_rows: np.ndarray, inputs: Inputs) -> np.ndarray:
        encoder = self.quantiles.encoder
        feature = encoder.owners(matrix_rows)
        kind = np.where(np.isnan(found.values), caveats.MISSING, caveats.OUT_OF_RANGE)
        for i in (i for i in np.unique(feature) if encoder.features[i].categories is not None):
            text = inputs[encoder.features[i].column].values.to_numpy()[found.rows[feature == i]]
            kind[feature == i] = np.where(pd.isna(text), caveats.MISSING, caveats.NEW)
        return caveats.cause(kind, feature)


def unique(columns: list[Column]) -> list[Column]:
    return list(dict.fromkeys(columns))
