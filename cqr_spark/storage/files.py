"""Writing to any file system so that nothing is lost: first beside the target, then into its place."""

import os
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, cast

from cqr_spark.errors import CQRError
from cqr_spark.storage.local import LocalFiles
from cqr_spark.storage.paths import TABLE, Location, is_ordinary, local_path, path_within

REPORT_FILES = ("metrics.json", "report.html")
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
"""Folders that say which of the files beside them belong to the table. The others hold deleted rows."""


class Files(Protocol):
    """A file system. Paths are whole, and written with forward slashes."""

    def exists(self, path: str) -> bool:
        """Whether there is a file or a folder here."""

    def names(self, folder: str) -> list[str]:
        """List the files and folders directly inside a folder."""

    def walk(self, path: str) -> Iterator[str]:
        """List the files below a folder, hidden ones too, relative to it. A file lists itself, as ""."""

    def read(self, path: str) -> bytes:
        """Return a file's content."""

    def footers(self, paths: list[str]) -> Iterator[bytes]:
        """Return the end of each Parquet file, which holds its schema."""

    def check_writable(self, path: str) -> None:
        """Raise if it is already plain that nothing can be written here."""

    def make_folder(self, path: str) -> None:
        """Make a folder, and those above it."""

    def upload(self, source: Path, path: str) -> None:
        """Copy one of the driver's files here, from start to end."""

    def move(self, source: str, path: str) -> bool:
        """Rename, unless `path` holds something; then return False. Of two writers at once, at most one succeeds."""

    def swap(self, source: str, path: str) -> bool:
        """Put `source` in the place of `path` in one step, or return False where that cannot be done."""

    def delete(self, folder: str) -> None:
        """Delete a folder with all that it holds."""


def open_files(location: Location) -> tuple[Files, str]:
    """Return the file system of a location, and the location as that file system spells it."""
    location, path = os.fspath(location), local_path(location)
    if location.startswith(TABLE):
        raise CQRError(f"{location!r} is a table, and a folder is needed here. Give a path, in a Volume, say.")
    if path and (is_ordinary(location) or not ("pyspark" in sys.modules or "SPARK_REMOTE" in os.environ)):
        return LocalFiles(), path.as_posix()
    from cqr_spark.engines.spark.exchange import is_connect
    from cqr_spark.engines.spark.session import get_session, running_session
    from cqr_spark.storage import remote

    spark = running_session() if path and "SPARK_REMOTE" not in os.environ else get_session()
    # On Spark Connect, file: means the server's disk.
    if path and not (location.startswith("file:") and spark and is_connect(spark) and not remote.shares_disk(spark)):
        return LocalFiles(), path.as_posix()
    assert spark is not None
    files = cast(Files, remote.ConnectFiles(spark)) if is_connect(spark) else remote.HadoopFiles(spark, location)
    return files, location.rstrip("/")


def can_rename(files: Files) -> bool:
    """Whether `staged` works here. It does not at a URI on Spark Connect."""
    return hasattr(files, "move")


def refuse_existing(location: Location, exists: bool, overwrite: bool) -> None:
    if exists and not overwrite:
        raise CQRError(
            f"{os.fspath(location)!r} already exists. Choose another name, or set overwrite=True (--overwrite)."
        )


def refuse_nested(location: Location) -> None:
    """Refuse to write inside a saved model, which that would damage, or inside a table that would clear it away."""
    files, path = open_files(location)
    if re.search(r"/generation=\d+(/|$)", path):
        raise CQRError(f"{os.fspath(location)!r} lies in a saved model. Write elsewhere.")
    refuse_inside_table(os.fspath(location), files, [path])


def refuse_inside_table(location: str, system: Files, paths: list[str]) -> None:
    """Refuse paths that lie in a Delta or Hudi table, whose files mean nothing without its log."""
    folders = {path.rpartition("/")[0] for path in paths}
    above = {folder.rsplit("/", up)[0] for folder in folders for up in range(path_within(folder).count("/") + 1)}
    # A table's own folder is seldom named like a partition, and at a URI each look takes time.
    for folder in sorted(one for one in above if isinstance(system, LocalFiles) or "=" not in one.rpartition("/")[2]):
        for log, kind in _LOGS.items():
            if _can_be_seen(system, f"{folder}/{log}"):
                raise CQRError(
                    f"{location!r} has files in the {kind} table {folder!r}, whose log alone says which count. "
                    f"Read it whole, {'by that folder or ' * (kind == 'Delta')}as table:name, and write elsewhere."
                )


def _can_be_seen(system: Files, path: str) -> bool:
    try:
        return system.exists(path)
    except Exception:  # Access is often given to one folder, and refused above it with each store's own error.
        return False


def check_target(location: Location, overwrite: bool, replaceable: str = "") -> None:
    """Refuse now what `staged` would refuse after the work.

    With `overwrite`, a file may be replaced, and so may a folder whose files all match the pattern `replaceable`.
    """
    files, path = open_files(location)
    files.check_writable(path)
    for name in files.walk(path):
        refuse_existing(location, True, overwrite)
        if name and not re.fullmatch(replaceable, name):
            raise CQRError(
                f"{os.fspath(location)!r} holds {name!r}, which is no part of an output. Choose another folder."
            )


@contextmanager
def staged(location: Location, overwrite: bool, replaceable: str = "") -> Iterator[str]:
    """Yield a hidden place at which to write a file or a folder, and move that to `location` once it is whole."""
    check_target(location, overwrite, replaceable)
    files, path = open_files(location)
    parent, _, name = path.rpartition("/")
    mark = uuid.uuid4().hex[:8]
    staging = f"{parent}/_{name}.writing-{mark}"
    new, old = f"{staging}/_{mark}_{name}", f"{staging}/replaced"
    files.make_folder(staging)
    try:
        yield new
        while not files.move(new, path):
            refuse_existing(location, True, overwrite)
            check_target(location, overwrite, replaceable)  # Someone may have put a file there meanwhile.
            if files.swap(new, path):
                break
            if not files.move(path, old):
                raise CQRError(f"Another job is replacing {os.fspath(location)!r} too. Run one at a time.")
    finally:
        if files.exists(old) and not files.exists(path):
            files.move(old, path)
        files.delete(staging)


@contextmanager
def new_file(location: Location, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path on the driver, and then copy its file to `location`.

    Databricks Volumes and object stores take a file only from start to end, and libraries such as h5py seek.
    """
    check_target(location, overwrite)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, Path(location).name)
        yield built
        with staged(location, overwrite) as new:
            open_files(new)[0].upload(built, new)


def check_report(folder: Location, overwrite: bool) -> None:
    refuse_nested(f"{os.fspath(folder).rstrip('/')}/{REPORT_FILES[0]}")
    for name in REPORT_FILES:
        check_target(f"{os.fspath(folder).rstrip('/')}/{name}", overwrite)


def write_report(folder: Location, texts: tuple[str, str], overwrite: bool) -> None:
    """Write `REPORT_FILES`. Other files in the folder stay."""
    for name, text in zip(REPORT_FILES, texts):
        with new_file(f"{os.fspath(folder).rstrip('/')}/{name}", overwrite) as file:
            file.write_text(text, encoding="utf-8")
