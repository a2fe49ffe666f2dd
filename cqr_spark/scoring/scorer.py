"""The fitted state that turns a batch of inputs into bands and intervals. It needs no Spark."""

from dataclasses import dataclass, replace

import numpy as np

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.ranks import level_label
from cqr_spark.conformal.thresholds import Thresholds
from cqr_spark.localise.clusters import Clusters
from cqr_spark.quantile_models.bands import Band
from cqr_spark.schema.categories import Groups
from cqr_spark.schema.columns import Column, Inputs
from cqr_spark.schema.encoding import Encoder


@dataclass(frozen=True)
class Quantiles:
    """What training gives, and recalibration keeps."""

    targets: list[str]
    rule: Rule
    encoder: Encoder
    bands: list[Band]
    time_zone: str

    @property
    def labels(self) -> list[Column]:
        return [Column(target, "number") for target in self.targets]

    @property
    def required(self) -> list[Column]:
        """The columns that a table must have."""
        features = [feature.column for feature in self.encoder.features]
        return unique([*features, *(column for band in self.bands for column in band.columns)])

    def read(self, clusters: list[Clusters] | None = None) -> list[Column]:
        """The columns that the bands, and these clusters, really read."""
        rows = [band.used for band in self.bands] + [one.embedding.features for one in clusters or []]
        features = self.encoder.columns_behind(np.concatenate(rows))
        return unique([*features, *(column for band in self.bands for column in band.columns)])

    def raw_band(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        # Rows run last in memory, so that the arithmetic on each part is contiguous.
        band = np.empty((len(self.bands), len(self.rule.alphas), 3, x.shape[1])).transpose(3, 0, 1, 2)
        for target, model in enumerate(self.bands):
            band[:, target] = model.predict(x, inputs)
        return band

    def band(self, inputs: Inputs, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The feature matrix, and the tidy band."""
        x = self.encoder.encode(inputs, rows)
        return x, self.rule.tidy(self.raw_band(x, inputs))

    def only(self, target: int) -> "Quantiles":
        return replace(self, targets=[self.targets[target]], rule=self.rule.only(target), bands=[self.bands[target]])


@dataclass(frozen=True)
class Scorer:
    quantiles: Quantiles
    groups: Groups
    thresholds: Thresholds
    name_targets: bool
    name_levels: bool

    def name(self, field: str, target: int, level: int | None = None) -> str:
        """``{target}_{field}_{level}``, with the parts that were given as lists."""
        start = [self.quantiles.targets[target]] if self.name_targets else []
        end = [level_label(self.quantiles.rule.alphas[level])] if self.name_levels and level is not None else []
        return "_".join([*start, field, *end])

    def intervals(self, band: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q = self.thresholds.q
        return self.quantiles.rule.intervals(band, q if len(q) == 1 else q[group])

    def only(self, target: int) -> "Scorer":
        all_, one = self.thresholds, [target]
        own = Thresholds(all_.counts[:, one], all_.alphas[one], all_.source[:, one], all_.q[:, one], all_.baseline[one])
        return replace(self, quantiles=self.quantiles.only(target), thresholds=own)


def unique(columns: list[Column]) -> list[Column]:
    return list(dict.fromkeys(columns))
