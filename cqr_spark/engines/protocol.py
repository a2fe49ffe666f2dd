"""What an engine must offer. Nothing here decides anything: `fitting` does, the same way for both engines."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
import pandas as pd

from cqr_spark.schema.columns import Column, Header, Inputs
from cqr_spark.scoring.tasks import GroupTask, Summary, Task

Value = Any
"""One value for each row of the table that gave it: a NumPy array, or a Spark column. Arithmetic and comparisons work
on both. A value that is missing is NaN or None in one and null in the other, and no comparison with it is true."""
How = Literal["rows", "count", "true", "sum", "mean", "min", "max", "distinct", "about distinct", "median", "deciles"]
"""Ways to add up a value. `rows` needs none, `true` counts a condition, and the rest pass over what is missing.
`median` and `deciles` are values of rank ``ceil(share * n)``, which Spark finds within 0.01% of the ranks."""
DECILES = [i / 10 for i in range(1, 10)]
CHANGING_TABLE = (
    "The table gave different rows on two passes. Is it being written to, or does it use limit() or random numbers "
    "without a seed? Save it first, and use the saved copy."
)
GROUP_BATCH = 200_000
"""About how many rows `each_group` hands to a task at once."""
_PACK_ABOVE = 64


class Ops(Protocol):
    """The functions of values that Python has no operator for."""

    def constant(self, value: float) -> Value: ...

    def minimum(self, one: Value, other: Value) -> Value: ...

    def maximum(self, one: Value, other: Value) -> Value: ...

    def ceiling(self, value: Value) -> Value:
        """Round a number up to a whole one, which stays a float."""

    def log1p(self, value: Value) -> Value: ...

    def finite(self, value: Value) -> Value:
        """Whether a number is neither missing nor infinite."""

    def present(self, value: Value) -> Value:
        """Whether a number is not missing."""

    def when(self, condition: Value, value: Value) -> Value:
        """A number where the condition holds, and missing elsewhere."""

    def first(self, values: Sequence[Value]) -> Value:
        """The first of some numbers that is not missing."""

    def count(self, conditions: Sequence[Value]) -> Value:
        """How many of the conditions hold."""

    def filled(self, text: Value, filler: str) -> Value:
        """Text, with `filler` where it is missing."""

    def length(self, value: Value, kind: str) -> Value:
        """The characters of a `text`, or the items of an `array`."""

    def digest(self, *values: Value) -> Value:
        """Spark's ``xxhash64`` of the values, in turn. Those that are missing are passed over."""

    def uniform(self, seed: int, purpose: str, *values: Value) -> Value:
        """A number in [0, 1) that depends on nothing but the arguments."""


class Table(Protocol):
    """Rows, held by one engine. A table never changes: each verb gives a new one."""

    time_zone: str

    @property
    def header(self) -> Header: ...

    @property
    def ops(self) -> Ops: ...

    def read(self, column: Column, role: str = "column") -> Value:
        """Read one of the user's columns in the way that a model needs it. `role` names it in an error."""

    def content(self, columns: Sequence[Column]) -> list[Value]:
        """Read columns for `digest` and `uniform`, in the order of `packing`."""

    def __getitem__(self, name: str) -> Value:
        """Return a column that a verb has added."""

    def original(self, name: str) -> Value:
        """Return a column in its own type, for `only`, for `cast`, or as a key."""

    def instants(self, name: str) -> Value | None:
        """Read a column whose times have a zone as seconds in UTC. For any other column, return None."""

    def cast(self, value: Value, name: str) -> Value:
        """Give another table's `original` the type of this table's column."""

    def as_times(self, value: Value, name: str) -> Value:
        """Give whole numbers the type of a time column. For dates they are microseconds, in UTC if it has a zone."""

    def plus(self, **values: Value) -> Self:
        """Add columns. Tasks can read those that hold floats, as `number` columns."""

    def only(self, values: dict[str, Value]) -> Self:
        """Make a table of these columns alone."""

    def where(self, condition: Value) -> Self: ...

    def stacked(self, other: Self) -> Self:
        """Join the rows of two tables that `only` made. A column that one lacks is missing in its rows."""

    def distinct(self) -> Self:
        """Keep one of each different row, in a table that `only` made."""

    def lookup(self, key: str, found: pd.DataFrame, *, keep_all: bool = False) -> Self:
        """Add the columns of the row of `found` whose whole number `key` is the row's own.

        Other rows go; or, with `keep_all`, they stay, and the added numbers are missing there.
        """

    def copy_numbers(self, digest: Value, content: list[Value]) -> Value:
        """Number the rows that share a digest from 1, in the order of their content."""

    def count(self) -> int: ...

    def totals(
        self,
        totals: dict[str, tuple[How, Value]],
        by: dict[str, Value] | None = None,
        *,
        slices: Sequence[Value] = (),
        most: int | None = None,
    ) -> pd.DataFrame:
        """Add up by key: one row for each combination of `by`, in no order, and at most `most` of them.

        With `slices`, that is done for each in turn as one more key. `slice` numbers it, and `value` is its text.
        """

    def grouped(self, totals: dict[str, tuple[How, Value]], by: dict[str, Value]) -> Self:
        """Do as `totals`, for more keys than this process should hold: the result stays with the engine."""

    def order_statistics(
        self,
        values: list[Value],
        wanted: pd.DataFrame,
        members: pd.DataFrame | None = None,
        sample: "Sampled | None" = None,
        weight: Value | None = None,
    ) -> np.ndarray:
        """For each row of `wanted` (``of, n, k``), find exactly the k-th smallest of the n that ``values[of]`` has.

        With `members` (``of, group, cell``), row `cell` of `wanted` is over those values of the column `group`.
        With `weight`, which holds whole numbers, each row counts as that many.
        """

    def fetch(self, columns: Sequence[Column], **values: Value) -> tuple[Inputs, pd.DataFrame]:
        """Bring every row into this process, in no order."""

    def fetch_distinct(self, columns: Sequence[Column], **values: Value) -> tuple[Inputs, pd.DataFrame]:
        """`fetch` each different row once, with the number of its `copies`."""

    def first_by(self, order: Value, count: int, columns: Sequence[Column]) -> pd.DataFrame:
        """Return the first rows as a pandas frame that a model can score."""

    def pandas_types(self, names: list[str]) -> pd.DataFrame:
        """Return some columns, with no rows, in the types that pandas would hold them in."""

    def map(self, task: Task, **keep: Value) -> Self:
        """Run a task on each batch, and keep only its fields and `keep`."""

    def beside(self, task: Task) -> Self:
        """Run a task on each batch, and add its fields."""

    def summarise(self, task: Summary) -> Self:
        """Run a task over all the batches of each part of the table, and keep the rows that it gives."""

    def each_group(self, task: GroupTask, order: list[str], reads: list[str], carried: Sequence[str] = ()) -> Self:
        """Run a task on the rows that share the first column of `order`, sorted by the others.

        It is given the columns `reads`. The result has its fields, and the `carried` columns in their own types.
        """

    def as_frame(self, columns: dict[str, Value], order: list[str], like_table: Self) -> Any:
        """Return columns as the kind of frame that `like_table` was opened from. Only one in memory is sorted."""

    def with_results(self, task: Task, required: list[Column], prefix: str) -> Any:
        """Return the user's frame with a task's fields added."""

    def kept(self) -> AbstractContextManager[Self]:
        """Compute the table once for all its uses in a block."""

    def for_each(self, count: int, work: Callable[[Any, int, int], Any], state: Any, megabytes: float) -> list[Any]:
        """Return ``work(state, i, threads)`` for each i below `count`, side by side where that pays."""

    def plain_errors(self) -> AbstractContextManager[None]:
        """Within a block, raise a task's `CQRError` as itself."""


@dataclass(frozen=True)
class Sampled:
    """A table whose rows each have a `draw` in [0, 1), and those of its rows whose draw is below `rate`.

    Where rows count as several, by a weight, their draw is below `rate` times that weight.
    """

    table: Table
    sample: Table
    rate: float


def for_each_here(count: int, work: Callable[[Any, int, int], Any], state: Any) -> list[Any]:
    """`Table.for_each` in this process: one piece at a time, with every core."""
    return [work(state, i, os.cpu_count() or 1) for i in range(count)]


def packing(columns: Sequence[Column]) -> tuple[list[Column], list[Column]]:
    """Divide columns into those that cross to Python singly, and very many numbers that cross as one array."""
    numbers = [column for column in columns if column.kind in ("number", "time")]
    if len(numbers) <= _PACK_ABOVE:
        return list(columns), []
    return [column for column in columns if column.kind in ("text", "array")], numbers
