"""The `cqr-spark` command, which `jobs/` and Databricks wheel tasks call too."""
