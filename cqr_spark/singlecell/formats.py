"""Single-cell files behind one interface. Large ones are read a range of cells at a time, and stay sparse."""

import os
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.errors import CQRError, listing

try:
    import anndata
    import h5py
except ImportError:
    raise CQRError("Single-cell files need the `singlecell` extra: install cqr-spark[singlecell].") from None

Rows = slice | np.ndarray
"""A range of cells, or their numbers in rising order."""
ANNOTATIONS = "cqr_columns"
"""The key of `uns` that lists the columns which `annotate` has added to `obs`."""
_BLOCK_VALUES, _BLOCK_CELLS = 8_000_000, 2_000


class InMemory:
    """An AnnData object, backed or not. Matrix Market files and .h5ad files older than anndata 0.7 become one."""

    path: str | None = None

    def __init__(self, data: Any) -> None:
        self.data, self.obs, self.annotations = data, data.obs, annotations_of(data)

    @property
    def layers(self) -> list[str]:
        has = {"X": self.data.X is not None, "raw": self.data.raw is not None}
        return [*(name for name in has if has[name]), *filter(None, self.data.layers)]

    @property
    def obsm_keys(self) -> list[str]:
        return list(self.data.obsm)

    def var(self, layer: str) -> pd.DataFrame:
        return self.data.raw.var if layer == "raw" else self.data.var

    def obsm(self, key: str, rows: Rows) -> pd.DataFrame:
        return _named(self.data.obsm[key], rows, self.data.uns.get("protein_names"))

    def matrix(self, layer: str) -> Any:
        return self.data.X if layer == "X" else self.data.raw.X if layer == "raw" else self.data.layers[layer]

    def as_anndata(self) -> Any:
        return self.data.to_memory(copy=True)


class _OnDisk:
    """Sent to executors as its path, and opened again there. Files are only ever opened for reading."""

    def __init__(self, path: str, group: str = "") -> None:
        self.path, self.group = path, group

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.group)

    @cached_property
    def root(self) -> Any:
        if not os.path.exists(self.path):
            raise CQRError(f"Executors cannot see {self.path}. Put it on a file system that they share.")
        return open_store(self.path)


class Stored(_OnDisk):
    """What anndata wrote: an .h5ad file, a zarr folder, or one `group` of a MuData's."""

    @cached_property
    def node(self) -> Any:
        return self.root[self.group] if self.group else self.root

    @cached_property
    def obs(self) -> pd.DataFrame:
        stamp = os.stat(self.path)
        own = _read_frame(self.path, f"{self.group}/obs".lstrip("/"), (stamp.st_mtime_ns, stamp.st_size, os.getpid()))
        return with_shared_obs(own, _read(self.root["obs"])) if self.group else own

    @property
    def annotations(self) -> list[str]:
        return list(_read(self.node[key])) if (key := f"uns/{ANNOTATIONS}") in self.node else []

    @property
    def layers(self) -> list[str]:
        own = [name for name, key in (("X", "X"), ("raw", "raw/X")) if key in self.node]
        return own + list(self.node.get("layers", []))

    @property
    def obsm_keys(self) -> list[str]:
        return list(self.node["obsm"]) if "obsm" in self.node else []

    def var(self, layer: str) -> pd.DataFrame:
        return _frame(self.node["raw/var" if layer == "raw" else "var"])

    def obsm(self, key: str, rows: Rows) -> pd.DataFrame:
        if key not in self._obsm:
            node = self.node["obsm"][key]
            self._obsm[key] = _frame(node) if "_index" in node.attrs else _lazy(node)
        names = _read(self.node["uns/protein_names"]) if "uns/protein_names" in self.node else None
        return _named(self._obsm[key], rows, names)

    def matrix(self, layer: str) -> Any:
        return _lazy(self.node[{"X": "X", "raw": "raw/X"}.get(layer, f"layers/{layer}")])

    def as_anndata(self) -> Any:
        return _read(self.node)

    @cached_property
    def _obsm(self) -> dict[str, Any]:
        return {}


class TenX(_OnDisk):
    """Cell Ranger's .h5: genes by cells in compressed columns, which is cells by genes in compressed rows."""

    layers = ("X",)
    obsm_keys = annotations = ()

    @cached_property
    def node(self) -> Any:
        groups = [node for node in self.root.values() if isinstance(node, h5py.Group) and "barcodes" in node]
        if len(groups) != 1:
            raise CQRError(f"{self.path} is neither AnnData nor one 10x matrix: it holds {listing(self.root)}.")
        return groups[0]

    @cached_property
    def obs(self) -> pd.DataFrame:
        return pd.DataFrame(index=self.node["barcodes"].asstr()[:])

    def var(self, layer: str) -> pd.DataFrame:
        keys = {"name": "features/name", "gene_ids": "features/id", "feature_types": "features/feature_type"}
        keys = keys if "features" in self.node else {"name": "gene_names", "gene_ids": "genes"}
        columns = {name: self.node[key].asstr()[:] for name, key in keys.items() if key in self.node}
        return pd.DataFrame(columns, index=columns.pop("name"))

    def matrix(self, layer: str) -> Any:
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.obs), int(self.node["shape"][0])

    def __getitem__(self, rows: slice) -> sparse.csr_matrix:
        start, stop, _ = rows.indices(len(self.obs))
        pointers = self.node["indptr"][start : stop + 1].astype(np.int64)
        parts = (self.node[name][pointers[0] : pointers[-1]] for name in ("data", "indices"))
        return sparse.csr_matrix((*parts, pointers - pointers[0]), (stop - start, self.shape[1]))

    def as_anndata(self) -> Any:
        return anndata.AnnData(self[:], self.obs, self.var("X"))


def annotations_of(data: Any) -> list[str]:
    return list(data.uns.get(ANNOTATIONS, []))


def open_store(path: str) -> Any:
    """HDF5 is opened without a lock where that is refused, as it is on some shared file systems."""
    if os.path.isdir(path):
        import zarr

        return zarr.open(path, mode="r")
    try:
        return h5py.File(path, "r")
    except OSError:
        return h5py.File(path, "r", locking=False)


def read_rows(matrix: Any, rows: Rows) -> sparse.csr_matrix:
    """Read some cells of any matrix that a file gives, as 64-bit floats."""
    layout = getattr(matrix, "format", None)
    if layout == "csc" and not sparse.issparse(matrix):
        # Stored gene by gene: go through all of them, a block at a time, and keep these cells.
        step = max(int(matrix.shape[1] * _BLOCK_VALUES / max(matrix.group["data"].shape[0], 1)), 1)
        found = sparse.hstack([matrix[:, at : at + step].tocsr()[rows] for at in range(0, matrix.shape[1], step)])
    elif isinstance(rows, slice) or layout or isinstance(matrix, np.ndarray):
        found = matrix[rows]
    else:
        blocks = np.split(rows, np.flatnonzero(np.diff(rows // _BLOCK_CELLS)) + 1)
        found = sparse.vstack([read_rows(matrix, slice(own[0], own[-1] + 1))[own - own[0]] for own in blocks])
    found = sparse.csr_matrix(found if sparse.issparse(found) else found.astype(float))
    return sparse.csr_matrix((found.data.astype(float), found.indices, found.indptr), found.shape)


def with_shared_obs(own: pd.DataFrame, shared: pd.DataFrame) -> pd.DataFrame:
    """Add what a MuData says of all its cells to what one of its parts says. The parts' own columns have a colon."""
    names = [name for name in shared if name not in own and ":" not in str(name)]
    if not names or not (shared.index.is_unique or shared.index.equals(own.index)):
        return own
    more = shared[names] if shared.index.equals(own.index) else shared[names].reindex(own.index)
    return pd.concat([own, more], axis=1)


@lru_cache(8)
def _read_frame(path: str, key: str, stamp: tuple) -> pd.DataFrame:
    """anndata reads a frame only whole, so each worker does that once, and not for each range of cells."""
    return _frame(open_store(path)[key])


def _frame(group: Any) -> pd.DataFrame:
    if "column-order" in group.attrs:
        return _read(group)
    # R writes some frames without the order of their columns.
    columns = {name: _read(group[name]) for name in group if name != "__categories"}
    index = group.attrs.get("_index", "_index")
    return pd.DataFrame(columns, index=columns.pop(index.decode() if isinstance(index, bytes) else index))


def _read(node: Any) -> Any:
    return anndata.io.read_elem(node)


def _lazy(node: Any) -> Any:
    return node if hasattr(node, "dtype") else anndata.io.sparse_dataset(node)


def _named(values: Any, rows: Rows, names: Any) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame):
        return values.iloc[rows]
    dense = read_rows(values, rows).toarray()
    return pd.DataFrame(dense, columns=names if names is not None and len(names) == dense.shape[1] else None)
