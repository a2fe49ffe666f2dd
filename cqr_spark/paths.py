"""Telling ordinary paths from URIs and catalog tables, and replacing what is at a path without losing it."""

import ctypes
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cqr_spark.errors import CQRError

TABLE = "table:"
REPORT_FILES = ("metrics.json", "report.html")


def is_ordinary(location: str | os.PathLike[str]) -> bool:
    """Whether this is a path on the driver's own file system, and not ``s3://…``, ``dbfs:/…`` or ``table:…``."""
    return not re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/|table:", os.fspath(location))


def absolute(location: str | os.PathLike[str]) -> Path:
    return Path(location).expanduser().resolve()


def for_spark(location: str | os.PathLike[str], *, reading: bool = False) -> str:
    """Without a scheme, Spark would look on the cluster's default file system. Only Volumes are the same to both."""
    if not is_ordinary(location):
        return os.fspath(location)
    path = absolute(location)
    name = re.sub(r"([*?\[\]{}\\])", r"\\\1", str(path)) if reading and path.exists() else str(path)
    return name if name.startswith("/Volumes/") else f"file://{name}"


def refuse_overlap(output: str, **inputs: str | None) -> None:
    """Writing to, above or inside something that the job reads would destroy or corrupt it."""

    def parts(location: str) -> tuple[str, ...]:
        if location.startswith(TABLE):  # Backwards, since a name may leave out its catalog and schema.
            return TABLE, *location.removeprefix(TABLE).casefold().replace("`", "").split(".")[::-1]
        location = re.sub(r"^file:/+", "/", location)
        return absolute(location).parts if is_ordinary(location) else tuple(filter(None, location.split("/")))

    for role, location in inputs.items():
        if location and all(ours == theirs for ours, theirs in zip(parts(output), parts(location))):
            raise CQRError(f"The output {output!r} is, holds or lies inside the {role} {location!r}. Write elsewhere.")


def refuse_existing(location: str, exists: bool, overwrite: bool) -> None:
    if exists and not overwrite:
        raise CQRError(f"{location!r} already exists. Choose another name, or set overwrite=True (--overwrite).")


def check_writable(path: Path) -> None:
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CQRError(f"Cannot write {str(path)!r}: {str(folder)!r} is not a folder that can be written to.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden place beside `path` to write a file or folder, and rename it to `path` once that has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f"_{path.name}.writing-{uuid.uuid4().hex[:8]}")
    staging.mkdir()
    new, old = staging / path.name, staging / f"{path.name}.replaced"
    try:
        yield new
        if path.is_dir() or (new.is_dir() and path.exists()):  # A plain rename replaces only a file with a file.
            if _exchange(new, path):
                return
            path.rename(old)
        new.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(staging, ignore_errors=True)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two paths in one step, where Linux and the file system can. Python has no call for it."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    return swap is not None and swap(here, bytes(one), here, bytes(other), exchange) == 0


def check_folder(folder: str, names: tuple[str, ...], overwrite: bool) -> None:
    """Refuse now what `write_files` could not, or should not, write."""
    if is_ordinary(folder):
        check_writable(absolute(folder) / names[0])
        found = [name for name in names if (absolute(folder) / name).exists()]
    else:
        system, path = _file_system(folder)
        found = [name for name in names if system.get_file_info(f"{path}/{name}").is_file]
    for name in found:
        refuse_existing(os.path.join(folder, name), True, overwrite)


def write_files(folder: str, files: dict[str, str]) -> None:
    """Other files in the folder stay."""
    for name, text in files.items():
        if is_ordinary(folder):
            with replacing(absolute(folder) / name) as file:
                file.write_text(text, encoding="utf-8")
        else:
            system, path = _file_system(folder)
            system.create_dir(path)
            with system.open_output_stream(f"{path}/{name}") as stream:
                stream.write(text.encode())


def _file_system(uri: str) -> tuple[Any, str]:
    from pyarrow import ArrowInvalid, fs

    try:
        return fs.FileSystem.from_uri(uri)
    except ArrowInvalid:
        raise CQRError(f"Cannot write files to {uri!r}. Give an ordinary path, such as one in a Volume.") from None
