"""Counting the caveats of a scored frame, and failing a job that has too many."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cqr_spark.doubt.caveats import JOINER, Tally
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import collect


class CaveatCounts(Tally):
    def check(self, frame: DataFrame) -> None:
        """Count the frame's caveats, and raise if there are too many."""
        causes = F.posexplode(F.split(F.coalesce(col(self.column), F.lit("")), JOINER)).alias("place", "cause")
        self.note(collect(frame.select(causes).groupBy((F.col("place") == 0).alias("first"), "cause").count()))
