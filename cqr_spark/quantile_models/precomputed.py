"""A band that the table holds already."""

from typing import TYPE_CHECKING, Literal

from cqr_spark.checks.validation import as_list
from cqr_spark.quantile_models.choice import FitRows, Given

if TYPE_CHECKING:
    from cqr_spark.quantile_models.bands import Band
    from cqr_spark.schema.encoding import Encoder


class Precomputed(Given):
    """Calibrate a band that any other model has written into columns. Nothing is trained, and every row calibrates.

    Parameters
    ----------
    lower, upper : str or list of str
        The columns of the band's edges, with one name for each target. With one tail, the other edge may be None.
    center : str or list of str, optional
        The column of point predictions. By default, the middle of the band.

    Examples
    --------
    >>> rows = houses.assign(p05=3 * houses["area"] - 2, p95=3 * houses["area"] + 6)
    >>> model = CQR(target="price", quantile_model=Precomputed(lower="p05", upper="p95")).fit(rows)
    """

    kind: Literal["precomputed"] = "precomputed"
    lower: str | list[str] | None
    upper: str | list[str] | None
    center: str | list[str] | None = None

    @property
    def columns(self) -> list[str]:
        return [name for part in (self.lower, self.center, self.upper) for name in as_list(part)]

    def fit(self, rows: FitRows) -> "tuple[Encoder, list[Band]]":
        from cqr_spark.quantile_models.bands import PrecomputedBand
        from cqr_spark.schema.columns import Column
        from cqr_spark.schema.features import choose_features

        s = rows.settings
        bands: list[Band] = [
            PrecomputedBand([name and Column(name, "number") for name in own]) for own in self._parts(s)
        ]
        return rows.describe(choose_features(rows.header, s, s.features or [])[0]), bands


CHOICE = Precomputed
