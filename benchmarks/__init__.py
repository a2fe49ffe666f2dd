"""Measurements beside peers. Run one from the project's root: `python -m benchmarks.inference`."""
