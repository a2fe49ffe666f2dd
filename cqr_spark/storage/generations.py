"""The folder of a saved model: one `generation=N` for each save, each holding a Parquet table."""

import os
import re
import tempfile
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cqr_spark.errors import CQRError
from cqr_spark.storage.files import can_rename, open_files, refuse_existing, refuse_nested, staged
from cqr_spark.storage.paths import Location

_NAME = re.compile(r"generation=(\d+)")


class Generations:
    """The saves at one location. Nothing is ever replaced or deleted there."""

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        self._files, self._path = open_files(location)

    def finished(self) -> list[int]:
        """List the saves that ran to their end, oldest first, whatever has become of their files since."""
        return [number for number in self._numbers() if not self._is_unfinished(number)]

    def require(self) -> list[int]:
        """`finished`, for a location that must hold a model."""
        if numbers := self.finished():
            return numbers
        raise CQRError(f"There is no model at {self.location!r}. Give the folder that `fit` or `save` wrote.")

    def read(self, number: int) -> list[bytes]:
        return [self._files.read(f"{self._folder(number)}/{name}") for name in self._parts(number)]

    def check(self, overwrite: bool) -> None:
        """Refuse now what `add` would refuse after the work."""
        files, path = self._files, self._path
        refuse_nested(self.location)
        if any(name[:1] not in (".", "_") for name in files.walk(path)) and not self._numbers():
            raise CQRError(f"{self.location!r} already exists, and is not a model. Choose another folder.")
        if can_rename(files):
            files.check_writable(self._folder(0))
        refuse_existing(self.location, bool(self.finished()), overwrite)

    def add(self, table: pa.Table, overwrite: bool) -> None:
        """Write the next generation. Of two saves at once, the later is refused, or with `overwrite` comes after."""
        while True:
            number = max(self._numbers(), default=0) + 1
            self.check(overwrite)
            if (self._add_by_renaming if can_rename(self._files) else self._add_through_spark)(table, number):
                return
            refuse_existing(self.location, True, overwrite)

    def _add_by_renaming(self, table: pa.Table, number: int) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, f"part-{uuid.uuid4().hex}.parquet")
            pq.write_table(table, built, compression="zstd", use_dictionary=False, write_statistics=False)
            try:
                with staged(self._folder(number), overwrite=False) as new:
                    self._files.make_folder(new)
                    self._files.upload(built, f"{new}/{built.name}")
            except CQRError:
                if number in self._numbers():
                    return False
                raise
        return True

    def _add_through_spark(self, table: pa.Table, number: int) -> bool:
        """Spark writes in place, and leaves an empty folder if it fails. Two marks tell that from an emptied one."""
        from pyspark.errors import AnalysisException

        from cqr_spark.engines.spark.exchange import distribute
        from cqr_spark.engines.spark.session import get_session

        spark = get_session()
        try:
            spark.range(0).write.parquet(f"{self._path}/_started_{number}", mode="append")
            distribute(spark, table).coalesce(1).write.parquet(self._folder(number))
        except AnalysisException as error:
            if "PATH_ALREADY_EXISTS" not in str(error):
                raise
            return False
        spark.range(0).write.parquet(f"{self._path}/_finished_{number}", mode="append")
        if len(self._parts(number)) > 1:
            raise CQRError(f"Another job saved to {self.location!r} at the same moment. Save again, with overwrite.")
        return True

    def _folder(self, number: int) -> str:
        return f"{self._path}/generation={number}"

    def _parts(self, number: int) -> list[str]:
        return [name for name in self._files.names(self._folder(number)) if re.fullmatch(r"[^._].*\.parquet", name)]

    def _numbers(self) -> list[int]:
        numbers = sorted(int(found[1]) for name in self._files.names(self._path) if (found := _NAME.fullmatch(name)))
        while self._files.exists(self._folder(following := max(numbers, default=0) + 1)):
            numbers.append(following)  # Spark Connect lists no empty folder.
        return numbers

    def _is_unfinished(self, number: int) -> bool:
        exists, folder = self._files.exists, self._folder(number)
        if self._parts(number) or exists(f"{self._path}/_finished_{number}"):
            return False
        return exists(f"{folder}/_temporary") or exists(f"{self._path}/_started_{number}")
