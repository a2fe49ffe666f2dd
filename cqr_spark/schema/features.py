"""Which of a table's columns become features."""

from contextlib import suppress
from typing import Protocol

from cqr_spark.checks.limits import check_limit
from cqr_spark.errors import CQRError
from cqr_spark.schema.columns import Column, Header, Inputs
from cqr_spark.schema.times import in_seconds, parse_times

_USABLE = ("number", "text", "time", "array")
ROW_NAMES = {"_row", "__index_level_0__"}
"""What R's unnamed first column is called here, and what pandas calls the index that it saves."""


class Roles(Protocol):
    """The settings that give columns a role."""

    @property
    def exclude(self) -> list[str]: ...
    @property
    def categorical(self) -> list[str]: ...
    @property
    def split_by(self) -> list[str]: ...
    @property
    def weight_col(self) -> str | None: ...
    @property
    def targets(self) -> list[str]: ...


def choose_features(header: Header, s: Roles, names: list[str] | None) -> tuple[list[Column], dict[str, str]]:
    """The columns in `names`, or else all that can serve; and why each column that cannot was left out."""
    targets = {header.find(name, "target") for name in s.targets}
    excluded = {header.find(name, "column to exclude") for name in s.exclude}
    categorical = {header.find(name, "categorical column") for name in s.categorical}
    left_out = {}
    if names is None:
        others = {header.find(name) for name in s.split_by}
        others |= {header.find(s.weight_col, "weight_col")} if s.weight_col else set()
        chosen = [name for name in header.kinds if name not in targets | excluded | others | ROW_NAMES]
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


def with_dates_read(inputs: Inputs, columns: list[Column], categorical: set[str]) -> Inputs:
    """Turn text that is all dates, as `read_csv` leaves them, into times. As categories, later ones are unknown."""
    read = {}
    for column in columns:
        values = inputs[column]
        if column.kind == "text" and column.name not in categorical and values.values.notna().any():
            with suppress(CQRError):
                column, values = Column(column.name, "time"), in_seconds(parse_times(values.values, column.name))
        read[column] = values
    return read
