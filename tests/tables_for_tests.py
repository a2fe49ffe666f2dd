"""Small seeded tables."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark import LightGBMQuantiles, Precomputed

QUICK = LightGBMQuantiles(n_estimators=25, num_leaves=8, learning_rate=0.25)
GENES = ["CD4", "TWICE", "TWICE", *(f"G{i}" for i in range(77))]
PROTEINS = ["CD4-GAGGTTAGTGATGGA", "CD8a"]
GIVEN = Precomputed(lower="lo", upper="hi", center="mid")


def houses(rows, seed=0):
    """The noise in `price` grows with `area`, and is largest in one town."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(0, 10, rows), rng.choice(["Aue", "Bonn", "Celle"], rows, p=[0.5, 0.3, 0.2])
    price = 3 * area + 5 * (town == "Bonn") + rng.normal(size=rows) * (0.3 + 0.3 * area) * (1 + (town == "Celle"))
    rooms = rng.poisson(1 + area / 3).astype(float)
    return pd.DataFrame({"area": area, "age": rng.uniform(0, 90, rows), "town": town, "rooms": rooms, "price": price})


def given_bands(rows, seed=0):
    """Another model's band, which sometimes crosses, around a `y` that it fits badly."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, rows)
    half = 1 + 0.1 * x + rng.normal(0, 0.7, rows)
    y = x + rng.standard_t(4, rows) * (0.3 + 0.3 * x)
    return pd.DataFrame({"x": x, "lo": x - half, "mid": x + rng.normal(0, 0.2, rows), "hi": x + half, "y": y})


def sales(series=150, days=90):
    """Weekly counts of very different sizes, which a promotion doubles."""
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([range(series), pd.date_range("2024-01-01", periods=days)], names=["id", "ds"])
    rows = rows.to_frame(index=False).assign(
        promo=lambda f: rng.random(len(f)) < 0.2, shop=lambda f: "s" + (f["id"] % 3).astype(str)
    )
    size = 30 * 1.04 ** rows["id"] * (1 + 0.5 * (rows["ds"].dt.day_of_week > 4)) * (1 + rows["promo"])
    return rows.assign(y=np.rint(size * rng.lognormal(0, 0.1, len(rows))))


def cells(n=700, seed=0):
    profiles = np.random.default_rng(99).gamma(1, 2, (3, 80))
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=n)
    counts = rng.poisson(profiles[kind] * rng.uniform(0.7, 1.4, (n, 1)))
    obs = pd.DataFrame(
        {"cell_type": pd.Categorical(np.array(["B", "T", "NK"])[kind]), "donor": rng.integers(8, size=n)}
    )
    obs = obs.assign(age=pd.array([None, *range(1, n)], dtype="Int64")).set_axis([f"cell{i}" for i in range(n)])
    data = anndata.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs, pd.DataFrame(index=GENES))
    levels = np.array([[5, 300], [500, 20], [60, 60]])[kind]
    data.obsm["protein_expression"] = pd.DataFrame(rng.poisson(levels), obs.index, PROTEINS)
    data.obsm["X_pca"] = np.eye(3)[kind] + rng.normal(0, 0.1, (n, 3))
    return data


def written(data, path):
    with anndata.settings.override(allow_write_nullable_strings=True):  # As text is under pandas 3.
        data.write_h5ad(path)
    return str(path)
