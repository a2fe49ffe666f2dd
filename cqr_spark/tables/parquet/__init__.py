"""Parquet in and Parquet out, read and written by Arrow in Spark's tasks, so that no row passes through the JVM."""
