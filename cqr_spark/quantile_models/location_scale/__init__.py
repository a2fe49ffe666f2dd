"""The default quantile model."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from cqr_spark.quantile_models.choice import Trained

if TYPE_CHECKING:
    from cqr_spark.quantile_models.bands import Band
    from cqr_spark.quantile_models.training import Training


class LocationScale(Trained):
    """The default quantile model. It learns the centre first, then the size of the noise, and then its shape.

    Parameters
    ----------
    folds : int, optional
        How many folds give out-of-fold errors; 1 means one holdout. By default it follows the table's size.
    **params
        LightGBM parameters for the centre's trees, in place of those that are chosen from the table's size.

    Examples
    --------
    >>> model = CQR(target="price", quantile_model=LocationScale(folds=3, num_leaves=8)).fit(houses)
    """

    kind: Literal["location_scale"] = "location_scale"
    folds: int | None = Field(None, ge=1, le=20, description="Folds; 1 means one holdout. By default, from the size.")

    def fit_band(self, training: "Training", target: int, threads: int) -> "Band":
        from threadpoolctl import threadpool_limits

        from cqr_spark.quantile_models.location_scale.training import train_location_scale

        with threadpool_limits(1, "blas"):  # So that the number of cores changes no rounding.
            return train_location_scale(*training.of(target, threads), training.levels, self.folds, self.params)


CHOICE = LocationScale
