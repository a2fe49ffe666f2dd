"""Spark's daemon, with the libraries loaded before it forks. Each new worker would take two seconds to load them."""

from pyspark import daemon

import cqr_spark.engines.spark.table  # noqa: F401

if __name__ == "__main__":
    daemon.manager()
