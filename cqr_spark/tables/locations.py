"""What kind of table a location holds, and which files. An ordinary path needs no Spark."""

import glob
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from cqr_spark.errors import CQRError
from cqr_spark.storage.files import Files, open_files, refuse_inside_table
from cqr_spark.storage.local import LocalFiles
from cqr_spark.storage.paths import path_within

Wanted = Callable[[str], str | None]
"""How a job reads a column: as a `number`, `time` or `text`; in `any` way; as a `group`; or (None) not at all."""
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_ENDINGS = {
    **dict.fromkeys(["csv", "tsv", "tab", "txt", "data"], "csv"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **{name: name for name in ("parquet", "orc", "delta", "h5ad", "h5mu", "h5", "zarr", "mtx", "xlsx", "xls")},
}
_PLAIN_VALUE = re.compile(r"0|-?[1-9]\d{0,17}|-?(0|[1-9]\d{0,5})\.\d{0,8}[1-9]|\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")


@dataclass(frozen=True)
class Listing:
    """The files of a table. A Delta table's are known only to its log, and are not listed."""

    location: str
    kind: str
    system: Files
    files: dict[str, str]
    """Each file's whole path, and its path within the table's folder."""

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFiles)

    @property
    def size(self) -> float:
        """The bytes in all the files, or infinity where that is not cheaply known."""
        return sum(map(os.path.getsize, self.files)) if self.is_local and self.files else float("inf")

    def partitions(self, file: str) -> dict[str, str]:
        """The ``name=value`` folders between the table's folder and one of its files."""
        pairs = (folder.split("=", 1) for folder in self.files[file].split("/")[:-1] if "=" in folder)
        return {unescaped(name): "" if value == NULL_FOLDER else unescaped(value) for name, value in pairs}

    def partition_types(self, wanted: Wanted) -> dict[str, pa.DataType]:
        """The type of each partition column: text, unless another gives every value back as it is written."""
        values: dict[str, set[str]] = {}
        for name, value in (pair for file in self.files for pair in self.partitions(file).items()):
            values.setdefault(name, set()).update([value] if value else [])
        types = dict.fromkeys(values, pa.string())
        for name, own in values.items():
            typed = wanted(name) == "number" or all(_is_plain(value, own) for value in own)
            for kind in (pa.timestamp("us"), pa.date32(), pa.float64(), pa.int64()) if typed else ():
                with suppress(pa.ArrowInvalid):
                    types[name] = pa.array(own, pa.string()).cast(kind).type
        return types


def unescaped(text: str) -> str:
    """Read the escapes in a folder's name. pandas writes those of UTF-8, and Spark one for each character."""
    try:
        return unquote(text, errors="strict") if text.isascii() else unquote(text, "latin-1")
    except UnicodeError:
        return unquote(text, "latin-1")


def _is_plain(value: str, others: set[str]) -> bool:
    whole = value.removesuffix(".0")  # As Spark itself writes a float.
    return bool(_PLAIN_VALUE.fullmatch(whole)) and (whole == value or whole not in others)


def format_of(name: str) -> str | None:
    """The format that a name's ending says, past that of any compression."""
    return _ENDINGS.get(re.sub(r"\.(gz|bz2|zst)$", "", name.rstrip("/").lower()).rpartition(".")[2])


def no_rows(location: str) -> CQRError:
    """An empty input would otherwise let a failure upstream replace the last output with nothing."""
    return CQRError(f"{location!r} has no rows. Check its path and any filter on it.")


def is_delta(location: str) -> bool:
    system, path = open_files(location)
    return system.exists(f"{path}/_delta_log")


def list_table(location: str) -> Listing:
    """List a file, a folder or a pattern, at an ordinary path or a URI."""
    system, root = open_files(location)
    if is_delta(location):
        return Listing(location, "delta", system, {})
    found = _local_files(root) if isinstance(system, LocalFiles) else _remote_files(root)
    if found is None:
        raise CQRError(f"There is no file or folder {location!r}. For a catalog table, write table:name.")
    if not found:
        raise CQRError(f"The folder {location!r} has no files.")
    inside = path_within(root).rstrip("/") + "/"
    files = {file: path_within(file).partition(inside)[2] for file in sorted(found)}
    refuse_inside_table(location, system, list(files))
    return Listing(location, _format_among(location, list(files)), system, files)


def _local_files(path: str) -> list[str] | None:
    matches = [Path(path)] if os.path.exists(path) else [Path(match) for match in glob.glob(path)]
    matches = [one for one in matches if os.path.exists(path) or one.is_dir() or not _is_hidden(one.name)]
    files = [match for match in matches if match.is_file()]
    for folder in filter(Path.is_dir, matches):
        seen = set()
        for place, below, names in os.walk(folder, followlinks=True):
            seen.add(os.path.realpath(place))
            below[:] = [
                name for name in below if not _is_hidden(name) and os.path.realpath(f"{place}/{name}") not in seen
            ]
            files += [Path(place, name) for name in names if not _is_hidden(name)]
    files = [file for file in files if file.is_file()]
    return [file.as_posix() for file in [file for file in files if file.stat().st_size] or files] if matches else None


def _remote_files(uri: str) -> list[str] | None:
    from cqr_spark.engines.spark.session import get_session
    from cqr_spark.storage.remote import visible_files

    return visible_files(get_session(), uri)


def _is_hidden(name: str) -> bool:
    """Spark's own rule, which passes over `_SUCCESS`, checksums and unfinished uploads."""
    return name[:1] == "." or (name[:1] == "_" and "=" not in name) or name.endswith("._COPYING_")


def _format_among(location: str, files: list[str]) -> str:
    """What the files' own endings say; or else the location's; or else Parquet."""
    found = {format_of(file) for file in files} - {None}
    if len(found) > 1:
        raise CQRError(
            f"{location!r} mixes {' and '.join(sorted(map(str, found)))} files. Give a pattern, such as *.csv."
        )
    if found == {"csv"} and (others := [name for name in files if format_of(name) != "csv"]):
        raise CQRError(
            f"Among its CSV files, {location!r} has {others[0]}. Rename that if it holds rows too, or give a "
            "pattern, such as *.csv."
        )
    return next(iter(found), None) or format_of(location) or "parquet"
