"""From what a user gives to its samples: each an RNA file, and any file of proteins that came with it."""

import glob
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing
from cqr_spark.singlecell.formats import InMemory, Stored, TenX, anndata, open_store, with_shared_obs
from cqr_spark.singlecell.places import sample_paths
from cqr_spark.storage.paths import local_path

_PROTEINS = "prot|adt|antibod|cite"


class Sample(NamedTuple):
    name: str
    file: Any
    proteins: Any = None


def is_object(data: Any) -> bool:
    """Whether this is an AnnData or a MuData, or a list of them."""
    return all(map(is_object, data)) if isinstance(data, list | tuple) else hasattr(data, "obs_names")


def open_samples(data: Any) -> list[Sample]:
    """Open an AnnData or a MuData; a file or folder of any kind; or a list, a pattern or a folder of those."""
    if isinstance(data, list | tuple):
        if not data:
            raise CQRError("The list of samples is empty.")
        found = [(i, one) for i, own in enumerate(data, 1) for one in open_samples(own)]
        return _told_apart([one._replace(name=one.name or str(i)) for i, one in found])
    if is_object(data):
        return [_from_object(data)]
    path = local_path(data) if isinstance(data, str | Path) or hasattr(data, "__fspath__") else None
    if path is None or not (path.exists() or glob.glob(str(path))):
        raise CQRError(f"There is no file or folder {str(data)[:200]!r}. Single-cell files need an ordinary path.")
    return _told_apart([_from_path(one) for one in sample_paths(str(path)) or [path]])


def _told_apart(samples: list[Sample]) -> list[Sample]:
    """Name each sample by the part of its path that the others lack, without the ending."""
    parts = [
        list(Path(re.sub(r"(_matrix(?=\.mtx))?(\.(h5ad|h5mu|h5|zarr|mtx|gz))+$", "", one.name)).parts)
        for one in samples
    ]
    for end in (0, -1):
        while all(len(own) > 1 and own[end] == parts[0][end] for own in parts) and len(parts) > 1:
            parts = [own[1:] if end == 0 else own[:-1] for own in parts]
    return [one._replace(name="/".join(own)) for one, own in zip(samples, parts)]


def _from_object(data: Any) -> Sample:
    if not hasattr(data, "mod"):
        return Sample("", InMemory(data.to_memory() if data.isbacked and data.is_view else data))
    rna, proteins = (name and InMemory(data.mod[name]) for name in modalities(list(data.mod)))
    rna.obs = with_shared_obs(rna.obs, data.obs)  # type: ignore[union-attr]
    return Sample("", rna, proteins)


def modalities(names: list[str]) -> tuple[str, str | None]:
    """Say which part of a MuData is the RNA, and which the proteins."""
    proteins = [name for name in names if re.search(_PROTEINS, name, re.IGNORECASE)]
    others = [name for name in names if name not in proteins]
    rna = [name for name in others if re.search("rna|gex|gene", name, re.IGNORECASE)] or others
    if len(rna) != 1 or len(proteins) > 1:
        raise CQRError(f"The MuData's parts are {listing(names)}. Name one `rna`, and at most one `prot`.")
    return rna[0], next(iter(proteins), None)


def _from_path(path: Path) -> Sample:
    name = str(path)
    if ".mtx" in path.suffixes or (path.is_dir() and not (path / "obs").exists()):
        return Sample(name, InMemory(_read_mtx(path)))
    try:
        root = open_store(name)
    except OSError:
        raise CQRError(
            f"{path} is not an .h5ad, .h5mu, 10x or zarr file, or is cut short. Save it as one of those."
        ) from None
    if "mod" in root:
        return Sample(name, *(own and Stored(name, f"mod/{own}") for own in modalities(list(root["mod"]))))
    if "obs" not in root:
        return Sample(name, TenX(name))
    if np.ndim(root["obs"].attrs.get("encoding-type")):
        raise CQRError(
            f"anndata cannot open {path}, whose attributes are arrays. Export it with zellkonverter or anndataR."
        )
    return Sample(name, InMemory(anndata.read_h5ad(path)) if hasattr(root["obs"], "dtype") else Stored(name))


def _read_mtx(path: Path) -> Any:
    """Where a folder has several samples' files, a matrix goes with the lists whose names begin as its own does."""
    from scipy.io import mmread

    folder, start = (path, "") if path.is_dir() else (path.parent, re.sub(r"(matrix)?\.mtx.*", "", path.name))

    def file(*names: str) -> Path:
        found = sorted({own for name in names for own in folder.glob(f"*{name}*")})
        alike = [own for own in found if any(own.name.startswith(start + name) for name in names)]
        found = alike or [own for own in found if own.name.startswith(tuple(names))] or found
        if len(found) != 1:
            raise CQRError(f"{folder} must hold one {' or '.join(names)} file for {path.name}, and has {len(found)}.")
        return found[0]

    def table(*names: str) -> pd.DataFrame:
        return pd.read_csv(file(*names), sep="\t", header=None, dtype=str, keep_default_na=False)

    features, barcodes = table("features.tsv", "genes.tsv"), table("barcodes.tsv")[0]
    var = pd.DataFrame({"gene_ids": features[0], "feature_types": features.get(2, "Gene Expression")})
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Either kind of matrix will do.
        counts = sparse.csr_matrix(mmread(file("matrix.mtx", ".mtx") if path.is_dir() else path).T)
    if counts.shape != (len(barcodes), len(var)):
        raise CQRError(
            f"In {path}, the matrix is not {len(var):,} features by {len(barcodes):,} barcodes, as the lists are."
        )
    data = anndata.AnnData(counts, var=var.rename(index=str))
    data.obs_names, data.var_names = barcodes.tolist(), features.get(1, features[0]).tolist()
    return data
