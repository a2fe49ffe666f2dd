"""Which single-cell samples a path, a pattern or a folder holds. Nothing is opened."""

import glob
import os
import re
from pathlib import Path

_FILE = re.compile(r".*\.(h5ad|h5mu|h5|mtx|mtx\.gz|mtx\.bz2)", re.IGNORECASE)
_CALLED_CELLS = "filtered_feature_bc_matrix"


def sample_paths(path: str) -> list[Path]:
    """Return a file for each sample, or a folder for each zarr store. For a table, the list is empty."""
    matches = [path] if os.path.exists(path) else sorted(glob.glob(path))
    return [one for match in matches for one in _within(Path(match), set())]


def _within(path: Path, seen: set[Path]) -> list[Path]:
    if not path.is_dir():
        return [path] if _FILE.fullmatch(path.name) else []
    if (path / ".zgroup").exists() or (path / "zarr.json").exists():
        return [path]
    if (whole := path.resolve()) in seen:
        return []
    inside = sorted(one for one in path.iterdir() if one.name[0] not in "._")
    if matrices := [one for one in inside if one.name.startswith("matrix.mtx")]:
        return matrices[:1]
    # Cell Ranger writes each sample four times: with and without empty droplets, and in two formats.
    if called := [one for one in inside if one.name.removesuffix(".h5").endswith(_CALLED_CELLS)]:
        inside = [one for one in called if one.with_name(f"{one.name}.h5") not in called]
    return [one for own in inside for one in _within(own, seen | {whole})]
