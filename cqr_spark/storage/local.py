"""The driver's own file system."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cqr_spark.errors import CQRError


class LocalFiles:
    """Implements `files.Files` with Python's own calls."""

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder) if os.path.isdir(folder) else []

    def walk(self, path: str) -> Iterator[str]:
        if os.path.isfile(path):
            yield ""
        for folder, below, names in os.walk(path):
            for name in [*names, *(name for name in below if os.path.islink(f"{folder}/{name}"))]:
                yield Path(folder, name).relative_to(path).as_posix()

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def footers(self, paths: list[str]) -> Iterator[bytes]:
        for path in paths:
            with open(path, "rb") as file:
                file.seek(-8, os.SEEK_END)
                file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
                yield file.read()

    def check_writable(self, path: str) -> None:
        folder = next(parent for parent in Path(path).parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise CQRError(f"Cannot write {path!r}: {str(folder)!r} is not a folder that can be written to.")

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def upload(self, source: Path, path: str) -> None:
        shutil.copyfile(source, path)

    def move(self, source: str, path: str) -> bool:
        with suppress(OSError):
            os.rmdir(path)
        try:
            if os.path.isdir(source):
                os.rename(source, path)  # This replaces no folder that holds anything.
            else:
                os.link(source, path)  # Unlike a rename, this replaces no file.
                os.unlink(source)
        except OSError as error:
            if os.path.lexists(path):
                return False
            if error.errno == errno.ENOENT or os.path.isdir(source):
                raise
            os.rename(source, path)  # Some file systems have no links.
        return True

    def swap(self, source: str, path: str) -> bool:
        if os.path.isfile(source) and os.path.isfile(path):
            os.replace(source, path)
            return True
        # Linux can exchange two folders, and Python has no call for it.
        exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
        here, flag = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
        return exchange is not None and exchange(here, os.fsencode(source), here, os.fsencode(path), flag) == 0

    def delete(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
