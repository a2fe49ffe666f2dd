"""The demo's toy: a wave whose noise grows from left to right, so that the true quantiles are known."""

import numpy as np
import pandas as pd


def toy_noise(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * x


def toy_table(rows: int, seed: int = 0) -> pd.DataFrame:
    """X ~ U(0, 10), y = 2X·sin X + 10 + N(0, (0.5 + 0.5X)²)."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, rows)
    return pd.DataFrame({"x": x, "y": 2 * x * np.sin(x) + 10 + rng.normal(0, toy_noise(x))})
