"""Writing results into a copy of an AnnData file, under `obsm["cqr"]`, in the input's order."""

import shutil
from pathlib import Path
from typing import Any

import anndata
import h5py
import pandas as pd
from pyspark.sql import DataFrame

from cqr_spark.engines.spark.caveat_counts import CaveatCounts
from cqr_spark.engines.spark.columns import col
from cqr_spark.engines.spark.exchange import collect, kept
from cqr_spark.errors import CQRError
from cqr_spark.singlecell.formats import H5ad, InMemory
from cqr_spark.singlecell.sources import NUMBER
from cqr_spark.storage.files import new_file

_VALUES_AT_ONCE = 10_000_000


def write_h5ad(file: Any, results: DataFrame, key: str, output: str, overwrite: bool, caveats: CaveatCounts) -> None:
    """`results` has `NUMBER` and the columns to store. They reach the driver a few at a time."""
    if key in file.obsm_keys:
        raise CQRError(f"The file already has obsm[{key!r}], which the results would replace. Set prefix.")
    names = [name for name in results.columns if name != NUMBER]
    step = max(_VALUES_AT_ONCE // file.cells, 1)
    pandas_3_text = anndata.settings.override(allow_write_nullable_strings=True)
    with new_file(output, overwrite) as copy, kept(results) as rows, pandas_3_text:
        caveats.check(rows)
        _copy(file, copy)
        with h5py.File(copy, "r+") as out:
            group = out.require_group("obsm").create_group(key)
            index = out["obs"].attrs["_index"]
            out.copy(out["obs"][index], group, index)
            stored = [name.replace("/", "_") for name in names]  # HDF5 would read a slash as a folder.
            group.attrs.update(
                {"encoding-type": "dataframe", "encoding-version": "0.2.0", "_index": index, "column-order": stored}
            )
            for start in range(0, len(names), step):
                part = collect(rows.select(*map(col, [NUMBER, *names[start : start + step]]))).sort_values(NUMBER)
                for name, own in zip(names[start : start + step], stored[start:]):
                    values = part[name].to_numpy() if part[name].dtype.kind in "iufb" else pd.Categorical(part[name])
                    anndata.io.write_elem(group, own, values)


def _copy(file: Any, to: Path) -> None:
    if isinstance(file, H5ad):
        shutil.copyfile(file.path, to)
    elif isinstance(file, InMemory):
        file.data.to_memory(copy=True).write_h5ad(to)
    else:
        anndata.AnnData(file.matrix("X", slice(None)), file.obs(slice(None)), file.var("X")).write_h5ad(to)
