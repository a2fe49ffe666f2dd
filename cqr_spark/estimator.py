"""`CQR`: split a table, train on one part, and calibrate on the other."""

import logging
from typing import Any

from cqr_spark.checks.signatures import takes
from cqr_spark.engines import open_table
from cqr_spark.fitting.training import fit_model
from cqr_spark.model import CQRModel
from cqr_spark.runtime.stages import shown_in_notebooks
from cqr_spark.settings import Settings

log = logging.getLogger("cqr_spark")


@takes(Settings)
class CQR:
    """Learn prediction intervals for a table by conformalized quantile regression (Romano, Patterson and Candès, 2019).

    A quantile model gives each row a band. Rows that it never saw then show how far to move the band's edges, so that
    a new row is covered with probability at least ``1 - alpha``.

    Parameters
    ----------
    {settings}

    Examples
    --------
    >>> model = CQR(target="price", alpha=0.1, calibrate_by="town").fit(houses)
    >>> list(model.transform(new_houses))[-5:]
    ['prediction', 'lower', 'upper', 'calibrated_on', 'caveat']
    """

    _guarded = True

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)

    def __repr__(self) -> str:
        return f"CQR({self.settings.as_given()})"

    @shown_in_notebooks()
    def fit(self, data: Any, calibration: Any = None) -> CQRModel:
        """Train and calibrate a model. Both engines give the same one, and only a Spark frame needs Spark.

        Parameters
        ----------
        data : Spark, pandas, Polars or Arrow table
            Rows with the target and the features. With `Pretrained` or `Precomputed`, they all calibrate.
        calibration : table, optional
            Rows to calibrate on. Without them, a share of `data` is set aside.

        Examples
        --------
        >>> CQR(target="price").fit(houses, calibration=new_houses).summary["calibration_rows"]
        500
        """
        table = open_table(data)
        other = None if calibration is None else open_table(calibration, table.time_zone)
        with table.plain_errors(), (other or table).plain_errors():
            state, summary = fit_model(self.settings, table, other, self._guarded)
        model = CQRModel(self.settings.model_dump(), summary, state)
        log.info(f"Fitted {model!r}")
        return model


class Unguarded(CQR):
    """A `CQR` for rows that cqr_spark has built itself. It gives no caveats, and calibrates on whatever it is given."""

    _guarded = False
