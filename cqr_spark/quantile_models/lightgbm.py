"""The textbook quantile model."""

from typing import TYPE_CHECKING, Literal

from cqr_spark.quantile_models.choice import Trained

if TYPE_CHECKING:
    from cqr_spark.quantile_models.bands import Band
    from cqr_spark.quantile_models.training import Training


class LightGBMQuantiles(Trained):
    """Train one LightGBM booster on the pinball loss for each edge of the band, and one for the median.

    Parameters
    ----------
    **params
        LightGBM parameters, under any of their names. The objective and its alpha are set for you.

    Examples
    --------
    >>> model = CQR(target="price", quantile_model=LightGBMQuantiles(n_estimators=50)).fit(houses)
    """

    kind: Literal["lightgbm"] = "lightgbm"

    def fit_band(self, training: "Training", target: int, threads: int) -> "Band":
        import numpy as np

        from cqr_spark.quantile_models.bands import BoosterBand, split_features

        (trainer, x, y, _), levels = training.of(target, threads), training.levels
        # LightGBM's labels are float32, which would lose a small spread around a large value.
        shift, scale = float(np.median(y)), float(y.std()) or 1.0
        params = [{"objective": "quantile", "alpha": level} | self.params for level in [*levels, 0.5]]
        boosters = [trainer.train(own, x, (y - shift) / scale) for own in params]
        parts: list[list[int | None]] = [[i, len(levels), i + 1] for i in range(0, len(levels), 2)]
        return BoosterBand(boosters, parts, split_features(boosters), shift, scale)


CHOICE = LightGBMQuantiles
