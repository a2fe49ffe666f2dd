"""Saved models: a folder with one `generation=N` for each save, each a Parquet table of named blobs."""

import hashlib
import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cqr_spark.blobs import from_blobs, to_blobs
from cqr_spark.errors import CQRError
from cqr_spark.limits import check_limit
from cqr_spark.paths import TABLE, absolute, check_writable, is_ordinary, refuse_existing, replacing

FORMAT = 1
log = logging.getLogger("cqr_spark")
Location = str | os.PathLike[str]
_MANIFEST = "manifest.json"
_PIECE = 16_000_000


class _Damaged(Exception):
    pass


def check_destination(location: Location, overwrite: bool) -> int:
    """Refuse now what `save` would refuse after the work is done. Returns the number of the next generation."""
    generations = _generations(location)
    if is_ordinary(location):
        path = absolute(location)
        check_writable(path / "generation")
        if not generations and path.exists() and any(item.name[0] not in "._" for item in path.iterdir()):
            raise CQRError(f"{os.fspath(location)!r} already exists, and is not a model. Choose another folder.")
    refuse_existing(os.fspath(location), bool(generations), overwrite)
    return max(generations, default=0) + 1


def save(location: Location, kind: str, parts: dict[str, Any], overwrite: bool) -> None:
    """Each part is stored under its own name, so that a reader needs the classes of only those that it opens."""
    name = f"generation={check_destination(location, overwrite)}"
    blobs = {key: blob for part, state in parts.items() for key, blob in to_blobs(state, part).items()}
    check_limit("megabytes of model", sum(map(len, blobs.values())) / 1e6)
    checksums = {key: hashlib.sha256(blob).hexdigest() for key, blob in blobs.items()}
    blobs[_MANIFEST] = json.dumps({"format": FORMAT, "kind": kind, "sha256": checksums}).encode()
    pieces = [(key, at, blob[at : at + _PIECE]) for key, blob in blobs.items() for at in range(0, len(blob), _PIECE)]
    table = pa.table(list(map(list, zip(*pieces))), names=["name", "offset", "data"])
    if is_ordinary(location):
        buffer = pa.BufferOutputStream()  # Databricks Volumes take a file only in one write.
        pq.write_table(table, buffer, compression="zstd", use_dictionary=False, write_statistics=False)
        with replacing(absolute(location) / name) as folder:
            folder.mkdir()
            (folder / "part-0.parquet").write_bytes(buffer.getvalue())
    else:
        from cqr_spark.spark.exchange import distribute
        from cqr_spark.spark.session import get_session

        distribute(get_session(), table).coalesce(1).write.parquet(f"{os.fspath(location).rstrip('/')}/{name}")


class Saved:
    """The newest whole generation at a location."""

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        generations, faults = require_model(location), []
        for number in sorted(generations, reverse=True):
            try:
                self.kind, self._blobs = self._verified([read() for read in generations[number]])
            except _Damaged as fault:
                faults.append(f"generation {number} {fault}")
                continue
            if faults:
                log.warning(f"In {self.location!r}, {'; '.join(faults)}. Using the earlier generation {number}.")
            return
        raise CQRError(f"The model at {self.location!r} is damaged: {'; '.join(faults)}. Restore it, or fit it again.")

    def part(self, name: str, kind: str) -> Any:
        if kind != self.kind:
            raise CQRError(f"{self.location!r} holds a {self.kind}, not a {kind}. Open it with {self.kind}.load.")
        return from_blobs(self._blobs, name)

    def _verified(self, files: list[bytes]) -> tuple[str, dict[str, bytes]]:
        blobs: dict[str, bytes] = defaultdict(bytes)
        try:
            rows = [row for file in files for row in pq.ParquetFile(pa.BufferReader(file)).read().to_pylist()]
            for row in sorted(rows, key=lambda row: row["offset"]):
                blobs[row["name"]] += row["data"]
            manifest = json.loads(blobs[_MANIFEST])
            newer = manifest["format"] > FORMAT
            wrong = (
                [] if newer else [k for k, v in manifest["sha256"].items() if hashlib.sha256(blobs[k]).hexdigest() != v]
            )
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise _Damaged("cannot be read") from None
        if newer:
            raise CQRError(
                f"The model at {self.location!r} has format {manifest['format']}, which is newer than this version "
                f"reads ({FORMAT}). Upgrade cqr-spark."
            )
        if wrong:
            raise _Damaged(f"fails the checksum of {wrong[0]}")
        return manifest["kind"], dict(blobs)


def require_model(location: Location) -> dict[int, list[Callable[[], bytes]]]:
    if generations := _generations(location):
        return generations
    raise CQRError(f"There is no model at {os.fspath(location)!r}. Give the folder that `fit` or `save` wrote.")


def _generations(location: Location) -> dict[int, list[Callable[[], bytes]]]:
    """For each generation, a way to read each of its files."""
    files: dict[str, Callable[[], bytes]]
    if os.fspath(location).startswith(TABLE):
        raise CQRError(f"A model is a folder, and {os.fspath(location)!r} is a table. Give a path, in a Volume, say.")
    if is_ordinary(location):
        files = {str(file): partial(Path.read_bytes, file) for file in absolute(location).glob("*/*.parquet")}
    else:
        from cqr_spark.spark.exchange import content_of, files_at
        from cqr_spark.spark.session import get_session

        sizes, remote = files_at(get_session(), os.fspath(location))
        files = {name: partial(content_of, remote, name) for name in sizes}
    found = defaultdict(list)
    for name, read in files.items():
        if match := re.search(r"/generation(?:=|%3D)(\d+)/[^/]+\.parquet$", name.replace(os.sep, "/")):
            found[int(match[1])].append(read)
    return found
