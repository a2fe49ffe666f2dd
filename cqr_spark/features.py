"""Which of a table's columns become features."""

from cqr_spark.errors import CQRError
from cqr_spark.limits import check_limit
from cqr_spark.quantile_models.columns import Column, Header
from cqr_spark.settings import Settings

_USABLE = ("number", "text", "time", "array")
ROW_NAMES = {"_row", "__index_level_0__"}
"""What R's unnamed first column is called here, and what pandas calls the index that it saves."""


def choose_features(header: Header, s: Settings, names: list[str] | None) -> tuple[list[Column], dict[str, str]]:
    """The columns in `names`, or else all that can serve; and why each column that cannot was left out."""
    targets = {header.find(name, "target") for name in s.targets}
    excluded = {header.find(name, "column to exclude") for name in s.exclude}
    categorical = {header.find(name, "categorical column") for name in s.categorical}
    left_out = {}
    if names is None:
        splitting = {header.find(name) for name in [*s.split_by, *filter(None, [s.time_col])]}
        chosen = [name for name in header.kinds if name not in targets | excluded | splitting | ROW_NAMES]
        left_out = {name: f"type {header.kinds[name]}" for name in chosen if header.kinds[name] not in _USABLE}
    else:
        chosen = [name for name in (header.find(name, "feature") for name in names) if name not in excluded]

    columns = []
    for name in chosen:
        kind = header.kinds[name]
        if name in targets:
            raise CQRError(f"{name!r} is a target, so it cannot also be a feature. Take it out of `features`.")
        if name not in left_out:
            if kind not in _USABLE:
                raise CQRError(f"The feature {name!r} has type {kind}. Make it a number, text, date or numeric array.")
            columns.append(Column(name, "text" if name in categorical else kind))
            header.bind(columns[-1], "feature")
    check_limit("features", len(columns))
    return columns, left_out
