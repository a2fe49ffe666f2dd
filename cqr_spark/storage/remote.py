"""The file systems behind URIs, reached through Spark so that its schemes and credentials apply."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from cqr_spark.errors import CQRError
from cqr_spark.storage.paths import file_uri, path_within


def visible_files(spark: SparkSession, location: str) -> list[str] | None:
    """The files that Spark's readers would take from a file, folder or pattern; None if there is no such place."""
    try:
        return [unquote(name) for name in _contents(spark, location).inputFiles()]
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        return None


def _contents(spark: SparkSession, paths: str | list[str]) -> DataFrame:
    return spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(paths)


@cache
def shares_disk(spark: SparkSession) -> bool:
    """Whether a Spark Connect server sees the files of this process."""
    with tempfile.TemporaryDirectory() as folder:
        return visible_files(spark, file_uri(Path(folder))) is not None


class HadoopFiles:
    """Implements `files.Files` with Hadoop's `FileSystem`, which pyspark offers only through its JVM."""

    def __init__(self, spark: Any, uri: str) -> None:
        self._path = spark._jvm.org.apache.hadoop.fs.Path
        self._system = self._path(uri).getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())

    def exists(self, path: str) -> bool:
        return self._system.exists(self._path(path))

    def names(self, folder: str) -> list[str]:
        found = self._system.listStatus(self._path(folder)) if self._system.isDirectory(self._path(folder)) else []
        return [status.getPath().getName() for status in found]

    def walk(self, path: str) -> Iterator[str]:
        if self.exists(path):
            found, root = self._system.listFiles(self._path(path), True), path_within(path)
            while found.hasNext():
                yield path_within(found.next().getPath().toString()).removeprefix(root).lstrip("/")

    def read(self, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:  # Py4J would pass the bytes as text, a hundred times as slowly.
            copy = Path(folder, "copy")
            self._system.copyToLocalFile(False, self._path(path), self._path(file_uri(copy)), True)
            return copy.read_bytes()

    def footers(self, paths: list[str]) -> Iterator[bytes]:
        for path in map(self._path, paths):
            size, stream = self._system.getFileStatus(path).getLen(), self._system.open(path)
            try:
                stream.seek(size - 8)
                stream.seek(size - 8 - int.from_bytes(stream.readNBytes(4), "little"))
                yield bytes(stream.readAllBytes())
            finally:
                stream.close()

    def check_writable(self, path: str) -> None:
        if path_within(path) == "/":
            raise CQRError(f"{path!r} is the root of a file system. Write to a folder in it.")

    def make_folder(self, path: str) -> None:
        self._system.mkdirs(self._path(path))

    def upload(self, source: Path, path: str) -> None:
        self._system.copyFromLocalFile(False, False, self._path(file_uri(source)), self._path(path))

    def move(self, source: str, path: str) -> bool:
        own = set(self.walk(source))
        if self.exists(path):
            if any(True for _ in self.walk(path)):
                return False
            self._system.delete(self._path(path), False)
        if not self._system.rename(self._path(source), self._path(path)):
            if self.exists(path):
                return False
            raise CQRError(f"Could not rename {source!r} to {path!r}. Check that you may write there.")
        # If another writer came between, HDFS has put our folder inside theirs, and S3 our files among theirs.
        nested = f"{path}/{source.rpartition('/')[2]}"
        if own != {""} and self.exists(nested):
            self._system.rename(self._path(nested), self._path(source))
            return False
        if all(name in own or name.startswith("_") for name in self.walk(path)):
            return True
        for name in own - {"_SUCCESS"}:
            self._system.rename(self._path(f"{path}/{name}"), self._path(f"{source}/{name}"))
        return False

    def swap(self, source: str, path: str) -> bool:
        return False

    def delete(self, folder: str) -> None:
        self._system.delete(self._path(folder), True)


class ConnectFiles:
    """Implements the reading half of `files.Files` with the DataFrame API, which is all that Spark Connect has.

    It sees no file whose name starts with `_` or `.`, and no empty folder but by its name.
    """

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def exists(self, path: str) -> bool:
        return visible_files(self._spark, path) is not None

    def names(self, folder: str) -> list[str]:
        return list({name.partition("/")[0] for name in self.walk(folder) if name})

    def walk(self, path: str) -> Iterator[str]:
        for name in visible_files(self._spark, path) or []:
            yield path_within(name).removeprefix(path_within(path)).lstrip("/")

    def read(self, path: str) -> bytes:
        return b"".join(row[0] for row in _contents(self._spark, path).select("content").collect())

    def footers(self, paths: list[str]) -> Iterator[bytes]:
        def cut(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for file in (value.as_buffer() for batch in batches for value in batch["content"]):
                size = int.from_bytes(file[-8:-4].to_pybytes(), "little")
                yield pa.RecordBatch.from_pydict({"footer": [file[-8 - size :].to_pybytes()]})

        found = _contents(self._spark, paths).select("content").mapInArrow(cut, "footer binary")
        return (bytes(row[0]) for row in found.toLocalIterator())

    def check_writable(self, path: str, *_: Any) -> NoReturn:
        raise CQRError(
            f"On Spark Connect, files at a URI can be neither named nor renamed, so {path!r} cannot be written safely. "
            "Give a path in a Volume, or an ordinary path."
        )
