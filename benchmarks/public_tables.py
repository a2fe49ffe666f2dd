"""The public regression tables, and how each is prepared. `docs/benchmarks.md` names their sources."""

from pathlib import Path

import numpy as np
import pandas as pd

# Target (None for the last column), and columns to drop.
TABLES = {
    "abalone": ("Rings", []),
    "airfoil": (None, []),
    "bike": ("count", []),
    "bio": ("RMSD", []),
    "california_housing": ("median_house_value", []),
    "ccpp": ("PE", []),
    "community": (None, []),
    "concrete": (None, []),
    "homes": ("price", ["id", "date"]),
    "parkinsons": ("total_UPDRS", ["motor_UPDRS", "subject#"]),
    "star": (None, []),
    "craigslist_cars": ("price", ["id", "posting_date"]),
}
ELEVEN = [name for name in TABLES if name != "craigslist_cars"]


def load(folder, name):
    """The table, with its target renamed `y`."""
    target, drop = TABLES[name]
    frame = pd.read_parquet(Path(folder) / "tables" / f"{name}.parquet").drop(columns=drop)
    return frame.rename(columns={target or frame.columns[-1]: "y"})


def split(frame, seed):
    """40% to train, 40% to calibrate, 20% to test."""
    shuffled = frame.iloc[np.random.default_rng(seed).permutation(len(frame))].reset_index(drop=True)
    first, second = int(0.4 * len(frame)), int(0.8 * len(frame))
    return shuffled[:first], shuffled[first:second], shuffled[second:]


def interval_score(y, lower, upper, alpha=0.1):
    """Winkler's score for each row, written apart from the product's."""
    y, lower, upper = (np.asarray(values, dtype=float) for values in (y, lower, upper))
    return upper - lower + 2 / alpha * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0))


def shares_of(means, peer):
    """Each column of a table of scores as a share of the peer's, with a last row of geometric means."""
    ratios = means.div(means[peer], axis=0)
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    return ratios.reset_index()
