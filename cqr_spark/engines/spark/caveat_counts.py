"""Counting the caveats of a scored frame, and failing a job that has too many."""

from collections import Counter
from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.doubt.caveats import JOINER, MORE, causes_in_words
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.errors import GateFailed


@dataclass
class CaveatCounts:
    column: str
    most: float | None = None
    """The share of rows that may have a caveat."""
    rows: int = 0
    """Those that have one."""
    by_cause: dict[str, int] = field(default_factory=dict)

    def check(self, frame: DataFrame) -> None:
        """Count the frame's caveats, and raise if there are too many."""
        causes = F.posexplode(F.split(F.coalesce(col(self.column), F.lit("")), JOINER)).alias("place", "cause")
        found = collect(frame.select(causes).groupBy((F.col("place") == 0).alias("first"), "cause").count())
        marked, total = found[found["cause"] != ""], int(found.loc[found["first"], "count"].sum())
        self.rows = int(marked.loc[marked["first"], "count"].sum())
        self.by_cause = dict(
            Counter(marked.groupby("cause")["count"].sum().drop(MORE, errors="ignore").to_dict()).most_common()
        )
        if self.most is not None and self.rows > self.most * total:
            raise GateFailed(
                f"{self.rows:,} of {total:,} rows ({self.rows / total:.1%}) have a caveat, and max_caveats is "
                f"{self.most}: {causes_in_words(self.by_cause)}. Nothing was written. "
                "Mend the input, or fit on rows like it."
            )

    def in_words(self) -> str:
        if not self.rows:
            return "No row has a caveat."
        return f"{self.rows:,} row{'s have' if self.rows > 1 else ' has'} a caveat: {causes_in_words(self.by_cause)}."
