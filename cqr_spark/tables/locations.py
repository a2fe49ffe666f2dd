"""What kind of table a location holds, and which files. Nothing here needs Spark."""

import glob
import re
from pathlib import Path

from cqr_spark.errors import CQRError
from cqr_spark.paths import absolute

_ENDINGS = {
    **dict.fromkeys(["csv", "tsv", "tab", "txt", "data"], "csv"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **{name: name for name in ("parquet", "orc", "delta", "h5ad", "h5", "mtx", "xlsx", "xls")},
}


def format_of(name: str) -> str | None:
    """By the ending, past that of any compression."""
    return _ENDINGS.get(re.sub(r"\.(gz|bz2|zst)$", "", name.rstrip("/").lower()).rpartition(".")[2])


def _is_hidden(relative: str) -> bool:
    """Spark's own rule, which passes over `_SUCCESS` and checksums."""
    return any(part[:1] == "." or (part[:1] == "_" and "=" not in part) for part in relative.split("/"))


def local_files(location: str) -> dict[str, int]:
    """The size of each file at an ordinary path: a file, a folder or a pattern."""
    path = absolute(location)
    matches = [path] if path.exists() else [Path(match) for match in glob.glob(str(path))]
    if not matches:
        raise CQRError(f"There is no file or folder {location!r}. For a catalog table, write table:name.")
    files = [match for match in matches if match.is_file()]
    for folder in filter(Path.is_dir, matches):
        files += [file for file in folder.rglob("*") if not _is_hidden(file.relative_to(folder).as_posix())]
    sizes = {str(file): file.stat().st_size for file in files if file.is_file()}
    if not sizes:
        raise CQRError(f"The folder {location!r} has no files.")
    return sizes


def format_among(location: str, files: list[str]) -> str:
    """What the files' own endings say; or else the location's; or else Parquet."""
    found = {format_of(file) for file in files} - {None}
    if "mtx" in found:
        return "mtx"
    if len(found) > 1:
        raise CQRError(
            f"{location!r} mixes {' and '.join(sorted(map(str, found)))} files. Give a pattern, such as *.csv."
        )
    return next(iter(found), None) or format_of(location) or "parquet"
