"""A generated tissue: shallow, sparse counts, and two types that differ in few genes."""

from functools import cache

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.singlecell import CellCQR

GENES = [f"GENE{i}" for i in range(600)]
TYPES = np.array(["helper", "killer", "B", "monocyte", "erythroid"])
OWN = {"CD3": "helper", "CD8": "killer", "CD19": "B"}
GATE = 200
_LEVELS = np.array([[900, 30, 20], [900, 1500, 20], [25, 30, 700], [25, 30, 20], [900, 1500, 700]])


def tissue(n, seed, shares=(0.45, 0.17, 0.13, 0.25, 0)):
    profiles = np.tile(np.random.default_rng(7).lognormal(-1, 1.5, 600), (5, 1))
    for kinds, genes, factor in [([0, 1], 0, 6), ([1], 40, 2.5), ([2], 80, 6), ([3], 120, 6), ([4], 160, 25)]:
        profiles[kinds, genes : genes + 40] *= factor
    rng = np.random.default_rng(seed)
    kind = rng.choice(5, n, p=shares)
    counts = rng.poisson(profiles[kind] * rng.lognormal(0, 0.3, (n, 1)) * rng.gamma(8, 1 / 8, (n, 600)))
    obs = pd.DataFrame({"cell_type": TYPES[kind]}, [f"cell {seed} {i}" for i in range(n)])
    data = anndata.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs, pd.DataFrame(index=GENES))
    levels = rng.poisson(_LEVELS[kind] * rng.lognormal(0, 0.35, (n, 3)))
    data.obsm["protein_expression"] = pd.DataFrame(levels, obs.index, list(OWN))
    return data


def query(data, depth=1.0):
    """The cells' RNA alone, with no labels."""
    counts = np.random.default_rng(0).binomial(data.X.toarray().astype(int), depth)
    return anndata.AnnData(sparse.csr_matrix(counts.astype(np.float32)), data.obs[[]].copy(), data.var[[]].copy())


def logged(data, total):
    data = data.copy()
    data.X = sparse.csr_matrix(np.log1p(data.X.toarray() * total / data.X.toarray().sum(axis=1, keepdims=True)))
    return data


@cache
def fitted(**settings):
    return CellCQR(**{"target": "protein:*", "n_clusters": 4} | settings).fit(tissue(800, 0))
