"""Putting results with the cells: into an object's `obs`, or into `obsm["cqr"]` of a copy of a file."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from cqr_spark.doubt.caveats import Tally
from cqr_spark.engines import is_spark
from cqr_spark.errors import CQRError, listing
from cqr_spark.singlecell.calls import CALLS
from cqr_spark.singlecell.files import NUMBER
from cqr_spark.singlecell.formats import ANNOTATIONS, Stored, anndata, annotations_of, h5py
from cqr_spark.storage.files import new_file

_VALUES_AT_ONCE = 10_000_000
_COLOURS = ["#4575b4", "#d9d9d9", "#d73027"]


def add_to_obs(data: Any, results: pd.DataFrame, stems: list[str], overwrite: bool) -> None:
    """Change an AnnData in place. Columns that an earlier call added are replaced.

    `stems` are how each target's columns begin. Where a prediction changes, all its target's earlier columns go.
    """
    earlier, names = annotations_of(data), list(results.columns.drop(NUMBER))
    if not overwrite and (taken := [name for name in names if name in data.obs and name not in earlier]):
        raise CQRError(f"obs already has {listing(taken)}, which the results would replace. Set prefix, or overwrite.")
    new = pd.DataFrame({name: _stored(results[name]) for name in names}, data.obs.index)
    bounds = [name for name in names if name in data.obs and re.search("(prediction|lower|upper)(_[0-9_]+)?$", name)]
    changed = [name for name in bounds if not new[name].equals(data.obs[name])]
    stale = tuple(stem for stem in stems if any(name.startswith(stem) for name in changed))
    kept = [name for name in earlier if not name.startswith(stale) and name not in names]
    data.obs = pd.concat([data.obs.drop(columns=list({*earlier, *names} - set(kept)), errors="ignore"), new], axis=1)
    data.uns[ANNOTATIONS] = [*kept, *names]
    for name in (name for name in names if list(getattr(new[name].dtype, "categories", [])) == CALLS):
        data.uns[f"{name}_colors"] = list(_COLOURS)


def write_h5ad(file: Any, results: Any, key: str, output: str, overwrite: bool, caveats: Tally) -> None:
    """`results` has `NUMBER` and the columns to store. They reach the driver a few at a time."""
    if key in file.obsm_keys:
        raise CQRError(f"The file already has obsm[{key!r}], which the results would replace. Set prefix.")
    names = [name for name in results.columns if name != NUMBER]
    step = max(_VALUES_AT_ONCE // len(file.obs), 1)
    pandas_3_text = anndata.settings.override(allow_write_nullable_strings=True)
    with new_file(output, overwrite) as copy, _fetching(results) as fetch, pandas_3_text:
        caveats.count(fetch([caveats.column])[caveats.column])
        _copy(file, copy)
        with h5py.File(copy, "r+") as out:
            stored = {name: name.replace("/", "_") for name in names}  # HDF5 would read a slash as a folder.
            obsm = out.require_group("obsm")
            anndata.io.write_elem(obsm, key, pd.DataFrame(index=file.obs.index))
            obsm[key].attrs["column-order"] = list(stored.values())
            for start in range(0, len(names), step):
                for name, values in fetch(names[start : start + step]).items():
                    anndata.io.write_elem(obsm[key], stored[str(name)], _stored(values))


@contextmanager
def _fetching(results: Any) -> Iterator[Any]:
    """Yield a function that gives some columns in the cells' order."""
    if not is_spark(results):
        yield lambda names: results[names]
        return
    from cqr_spark.engines.spark.columns import col
    from cqr_spark.engines.spark.exchange import collect, kept

    with kept(results) as rows:
        yield lambda names: collect(rows.select(*map(col, [NUMBER, *names]))).sort_values(NUMBER)[names]


def _stored(values: pd.Series) -> Any:
    if values.dtype.kind in "iufb":
        return values.to_numpy()
    text = values.astype(object).where(values.notna(), None).to_numpy()
    known = sorted(set(text) - {None})
    return pd.Categorical(text, pd.Index(CALLS if known and set(known) <= set(CALLS) else known, object))


def _copy(file: Any, to: Path) -> None:
    if isinstance(file, Stored) and not file.group and Path(file.path).is_file():
        shutil.copyfile(file.path, to)
    else:
        file.as_anndata().write_h5ad(to)
