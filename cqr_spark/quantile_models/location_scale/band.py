"""The default quantile model, once fitted: on the warped scale, the band is ``μ + s · edge``."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cqr_spark.quantile_models.bands import BandDefaults, count_trees, split_gains
from cqr_spark.quantile_models.location_scale.linear import LinearPart, weighted_sum
from cqr_spark.quantile_models.location_scale.network import Network
from cqr_spark.quantile_models.location_scale.warp import Warp
from cqr_spark.schema.columns import Inputs
from cqr_spark.trees.forest import Forest


@dataclass(frozen=True)
class LocationScaleBand(BandDefaults):
    """The trees read the `used` features, then the linear part's pairs, then μ, then s."""

    used: np.ndarray
    warp: Warp
    linear: LinearPart
    linear_weight: float
    network: Network | None
    network_weight: float
    centre: list[bytes]
    centre_weights: np.ndarray
    scale: list[bytes]
    """One booster for each fold, to be averaged."""
    scale_unit: float
    edges: list[list[bytes]]
    """The lower and then the upper edge of each level, each with one booster for each fold."""

    @property
    def trees(self) -> int:
        return count_trees([*self.centre, *self.scale, *(text for edge in self.edges for text in edge)])

    @property
    def description(self) -> str:
        members = {
            f"{count_trees(self.centre):,} trees": self.centre_weights.sum(),
            "a small network": self.network_weight,
            "a linear trend": self.linear_weight,
        }
        blend = ", ".join(f"{name} (weight {weight:.2f})" for name, weight in members.items() if weight)
        scale = "an asinh scale, as it is skewed or has heavy tails" if self.warp.bend else "its own scale"
        return f"a centre from {blend}; {count_trees(self.scale):,} trees for the noise; the target on {scale}"

    def gain(self, width: int) -> np.ndarray:
        own = len(self.used)
        shares = [
            gains / (gains.sum() or 1) for gains in (split_gains(part, own) for part in (self.centre, self.scale))
        ]
        shares[0][self.linear.numeric] += ((self.linear_weight + self.network_weight) * self.linear.slopes) ** 2
        return np.bincount(self.used, shares[0] + shares[1] / 2, width)

    @cached_property
    def _forests(self) -> list[Forest]:
        return [Forest(self.centre), Forest(self.scale), Forest([text for edge in self.edges for text in edge])]

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        centre, scale, edges = self._forests
        x = x if len(x) == len(self.used) else x[self.used]
        z = self.linear.standardised(x)
        x = self.linear.extend(x, z)
        mu = weighted_sum(z, self.linear_weight * self.linear.slopes)
        mu += weighted_sum(centre.predict(x), self.centre_weights)
        if self.network is not None:
            mu += self.network_weight * average(self.network.by_fold(z, x))
        x[-2] = mu
        x[-1] = s = self.scale_unit * average(scale.predict(x))
        band = np.empty((len(self.edges) // 2, 3, len(mu)))
        band[:, 1] = mu
        for i, folds in enumerate(np.split(edges.predict(x), len(self.edges))):
            band[i // 2, i % 2 * 2] = mu + s * average(folds)
        return self.warp.back(band).transpose(2, 0, 1)


def average(rows: np.ndarray) -> np.ndarray:
    return weighted_sum(rows, np.full(len(rows), 1 / len(rows)))
