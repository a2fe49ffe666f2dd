"""Single-cell files behind one interface. Large ones are read a range of cells at a time, and stay sparse."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing
from cqr_spark.storage.paths import local_path

try:
    import anndata
    import h5py
except ImportError:
    raise CQRError("Single-cell files need the `singlecell` extra: install cqr-spark[singlecell].") from None

_BLOCK_VALUES = 8_000_000


class InMemory:
    """An AnnData object, backed or not. Matrix Market folders and .h5ad files older than anndata 0.7 become one."""

    path: str | None = None

    def __init__(self, data: Any) -> None:
        self.data, self.cells = data, data.n_obs

    @property
    def layers(self) -> list[str]:
        return (
            ["X"] * (self.data.X is not None)
            + ["raw"] * (self.data.raw is not None)
            + [*filter(None, self.data.layers)]
        )

    @property
    def obsm_keys(self) -> list[str]:
        return list(self.data.obsm)

    def var(self, layer: str) -> pd.DataFrame:
        return self.data.raw.var if layer == "raw" else self.data.var

    def obs(self, rows: slice) -> pd.DataFrame:
        return self.data.obs.iloc[rows]

    def ids(self) -> pd.Index:
        return self.data.obs_names

    def obsm(self, key: str, rows: slice) -> pd.DataFrame:
        values = self.data.obsm[key]
        return (
            values.iloc[rows]
            if isinstance(values, pd.DataFrame)
            else _named(values[rows], self.data.uns.get("protein_names"))
        )

    def matrix(self, layer: str, rows: slice) -> sparse.csr_matrix:
        return sparse.csr_matrix(self._whole(layer)[rows])

    def values_per_cell(self, layer: str) -> float:
        whole = self._whole(layer)
        return getattr(whole, "nnz", np.prod(whole.shape)) / max(self.cells, 1)

    def _whole(self, layer: str) -> Any:
        return self.data.X if layer == "X" else self.data.raw.X if layer == "raw" else self.data.layers[layer]


class _Hdf5:
    """Sent to executors as its path, and opened again there. Files are only ever opened for reading."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    @cached_property
    def file(self) -> Any:
        try:
            return _open(self.path)
        except FileNotFoundError:
            raise CQRError(f"Executors cannot see {self.path}. Put it on a file system that they share.") from None


class H5ad(_Hdf5):
    @cached_property
    def cells(self) -> int:
        index = self.file["obs"][self.file["obs"].attrs["_index"]]
        return len(index["values"] if isinstance(index, h5py.Group) else index)

    @property
    def layers(self) -> list[str]:
        return [name for name, key in (("X", "X"), ("raw", "raw/X")) if key in self.file] + list(
            self.file.get("layers", [])
        )

    @property
    def obsm_keys(self) -> list[str]:
        return list(self.file.get("obsm", []))

    def var(self, layer: str) -> pd.DataFrame:
        return _frame(self.file["raw/var" if layer == "raw" else "var"], slice(None))

    def obs(self, rows: slice) -> pd.DataFrame:
        return _frame(self.file["obs"], rows)

    def ids(self) -> pd.Index:
        return pd.Index(_column(self.file["obs"][self.file["obs"].attrs["_index"]], slice(None)))

    def obsm(self, key: str, rows: slice) -> pd.DataFrame:
        node = self.file["obsm"][key]
        if node.attrs.get("encoding-type") == "dataframe":
            return _frame(node, rows)
        names = _column(self.file["uns/protein_names"], slice(None)) if "uns/protein_names" in self.file else None
        return _named(_rows(node, rows, self.cells), names)

    def matrix(self, layer: str, rows: slice) -> sparse.csr_matrix:
        return _rows(self._node(layer), rows, self.cells)

    def values_per_cell(self, layer: str) -> float:
        node = self._node(layer)
        return (node["data"] if isinstance(node, h5py.Group) else node).size / max(self.cells, 1)

    def _node(self, layer: str) -> Any:
        return self.file[{"X": "X", "raw": "raw/X"}.get(layer, f"layers/{layer}")]


class TenX(_Hdf5):
    """Cell Ranger's .h5: genes by cells in compressed columns, which is cells by genes in compressed rows."""

    layers = ("X",)
    obsm_keys = ()

    @cached_property
    def _group(self) -> Any:
        groups = [node for node in self.file.values() if isinstance(node, h5py.Group) and "barcodes" in node]
        if len(groups) != 1:
            raise CQRError(f"{self.path} is neither AnnData nor one 10x matrix: it holds {listing(self.file)}.")
        return groups[0]

    @property
    def cells(self) -> int:
        return len(self._group["barcodes"])

    def var(self, layer: str) -> pd.DataFrame:
        if "features" not in self._group:
            return pd.DataFrame(index=_column(self._group["gene_names"], slice(None)))
        names, kinds = (_column(self._group["features"][key], slice(None)) for key in ("name", "feature_type"))
        return pd.DataFrame({"feature_types": kinds}, index=names)

    def obs(self, rows: slice) -> pd.DataFrame:
        return pd.DataFrame(index=_column(self._group["barcodes"], rows))

    def ids(self) -> pd.Index:
        return self.obs(slice(None)).index

    def matrix(self, layer: str, rows: slice) -> sparse.csr_matrix:
        return _compressed(self._group, *rows.indices(self.cells)[:2], self._group["shape"][0])

    def values_per_cell(self, layer: str) -> float:
        return len(self._group["data"]) / max(self.cells, 1)


def open_cells(data: Any) -> Any:
    """An AnnData object, an .h5ad or 10x .h5 file, or a Matrix Market folder."""
    if isinstance(data, anndata.AnnData):
        return InMemory(data.to_memory() if data.isbacked and data.is_view else data)
    path = local_path(data)
    if path is None or not path.exists():
        raise CQRError(f"There is no file or folder {str(data)!r}. Single-cell files need an ordinary path.")
    if path.is_dir() or ".mtx" in path.suffixes:
        return InMemory(_read_mtx(path if path.is_dir() else path.parent))
    try:
        with _open(str(path)) as file:
            obs = type(file.get("obs"))
    except OSError:
        raise CQRError(f"{path} is not a whole HDF5 file. Save it again as .h5ad.") from None
    return (
        H5ad(str(path))
        if obs is h5py.Group
        else InMemory(anndata.read_h5ad(path))
        if obs is h5py.Dataset
        else TenX(str(path))
    )


def _open(path: str) -> Any:
    """Without a lock, which shared file systems refuse. HDF5 insists on one if this process holds one already."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:
        return h5py.File(path, "r")


def _read_mtx(folder: Path) -> Any:
    from scipy.io import mmread

    def file(*names: str) -> Path:
        found = [path for name in names for path in folder.glob(f"*{name}*")]
        if len(found) != 1:
            raise CQRError(f"{folder} must hold one {' or '.join(names)} file, and has {len(found)}.")
        return found[0]

    def table(*names: str) -> pd.DataFrame:
        return pd.read_csv(file(*names), sep="\t", header=None, dtype=str, keep_default_na=False)

    features, barcodes = table("features.tsv", "genes.tsv"), table("barcodes.tsv")[0]
    var = pd.DataFrame({"feature_types": features.get(2, "Gene Expression")}, index=features.index)
    counts = sparse.csr_matrix(mmread(file("matrix.mtx")).T)
    if counts.shape != (len(barcodes), len(var)):
        raise CQRError(
            f"In {folder}, the matrix is not {len(var):,} features by {len(barcodes):,} barcodes, as the lists are."
        )
    data = anndata.AnnData(counts, var=var.rename(index=str))
    data.obs_names, data.var_names = barcodes.tolist(), features.get(1, features[0]).tolist()
    return data


def _named(values: Any, names: Any) -> pd.DataFrame:
    dense = values.toarray() if sparse.issparse(values) else np.asarray(values)
    return pd.DataFrame(dense, columns=names if names is not None and len(names) == dense.shape[1] else None)


def _frame(group: Any, rows: slice) -> pd.DataFrame:
    columns = {name: _column(group[name], rows) for name in group.attrs["column-order"]}
    return pd.DataFrame(columns, index=_column(group[group.attrs["_index"]], rows))


def _column(node: Any, rows: slice) -> Any:
    """anndata reads a column only whole, which for millions of cells would cost each task more than its counts."""
    if isinstance(node, h5py.Group) and "mask" in node:
        values = pd.array(_column(node["values"], rows))
        values[node["mask"][rows]] = None
        return values
    if isinstance(node, h5py.Group) or "categories" in node.attrs:
        codes, names = (
            (node["codes"], node["categories"])
            if isinstance(node, h5py.Group)
            else (node, node.file[node.attrs["categories"]])
        )
        return pd.Categorical.from_codes(codes[rows], _column(names, slice(None)))
    return node.asstr("utf-8")[rows] if h5py.check_string_dtype(node.dtype) else node[rows]


def _compressed(group: Any, start: int, stop: int, width: int) -> sparse.csr_matrix:
    pointers = group["indptr"][start : stop + 1].astype(np.int64)
    values = slice(pointers[0], pointers[-1])
    return sparse.csr_matrix(
        (group["data"][values], group["indices"][values], pointers - pointers[0]), (stop - start, width)
    )


def _rows(node: Any, rows: slice, cells: int) -> sparse.csr_matrix:
    start, stop, _ = rows.indices(cells)
    if isinstance(node, h5py.Dataset):
        return sparse.csr_matrix(node[start:stop])
    width = node.attrs["shape"][1]
    if node.attrs["encoding-type"] == "csr_matrix":
        return _compressed(node, start, stop, width)
    # Stored gene by gene: go through all of them, a block at a time, and keep these cells.
    step = max(int(width * _BLOCK_VALUES / max(len(node["data"]), 1)), 1)
    blocks = (_compressed(node, at, min(at + step, width), cells)[:, start:stop] for at in range(0, width, step))
    return sparse.vstack(list(blocks)).T.tocsr()
