"""Time and memory of the command on generated sparse files of 20,000 genes, for 10 protein targets."""

import sys
import tempfile

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.timing import show, watched

GENES, PER_CELL, BLOCK = 20_000, 500, 10_000


def write(path, cells):
    """Eight cell types, each with its own genes and proteins. Written a block at a time."""
    rng = np.random.default_rng(0)
    kind, favourites = rng.integers(8, size=cells), rng.integers(GENES, size=(8, 300))
    data = anndata.AnnData(
        obs=pd.DataFrame({"cell_type": pd.Categorical(kind.astype(str))}, np.arange(cells).astype(str)),
        var=pd.DataFrame(index=[f"G{i}" for i in range(GENES)]),
    )
    levels = rng.lognormal(4, 1, (8, 10))[kind] * rng.lognormal(0, 0.3, (cells, 10))
    data.obsm["protein_expression"] = pd.DataFrame(rng.poisson(levels), data.obs_names, [f"P{i}" for i in range(10)])
    data.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for start in range(0, cells, BLOCK):
            genes = rng.integers(GENES, size=(BLOCK, PER_CELL))
            genes[:, :100] = favourites[kind[start : start + BLOCK, None], rng.integers(300, size=(BLOCK, 100))]
            block = sparse.csr_matrix(
                (np.ones(genes.size, np.float32), genes.ravel(), np.arange(BLOCK + 1) * PER_CELL), (BLOCK, GENES)
            )
            block.sum_duplicates()
            if start:
                anndata.io.sparse_dataset(file["X"]).append(block)
            else:
                anndata.io.write_elem(file, "X", block, dataset_kwargs={"indptr_dtype": "int64"})


if __name__ == "__main__":
    results = []
    for cells in map(int, sys.argv[1:] or (50_000, 500_000)):
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/cells.h5ad", cells)
            for job, flags in (("fit", "--target protein:* --calibrate-by cell_type"), ("predict", "--output out")):
                command = [
                    sys.executable,
                    "-m",
                    "cqr_spark",
                    job,
                    "--input",
                    "cells.h5ad",
                    "--model",
                    "m",
                    *flags.split(),
                ]
                results.append({"cells": cells, "job": job} | watched(command, cwd=folder))
    show(results)
