"""The engine for pandas frames, and for Polars and Arrow tables. It runs in this process, with no JVM."""
