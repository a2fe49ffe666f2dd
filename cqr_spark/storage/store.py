"""Saving and opening a model, as a table of named blobs with a format version and checksums."""

import hashlib
import json
from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cqr_spark.checks.limits import check_limit
from cqr_spark.errors import CQRError, listing
from cqr_spark.storage import format
from cqr_spark.storage.generations import Generations
from cqr_spark.storage.paths import Location

_MANIFEST = "manifest.json"
_PIECE = 16_000_000


class _Damaged(Exception):
    pass


def save(location: Location, model: Any, overwrite: bool) -> None:
    blobs = format.encode(model)
    check_limit("megabytes of model", sum(map(len, blobs.values())) / 1e6)
    checksums = {key: hashlib.sha256(blob).hexdigest() for key, blob in blobs.items()}
    blobs[_MANIFEST] = json.dumps({"format": format.version(), "sha256": checksums}).encode()
    pieces = [(key, at, blob[at : at + _PIECE]) for key, blob in blobs.items() for at in range(0, len(blob), _PIECE)]
    Generations(location).add(pa.table(list(map(list, zip(*pieces))), names=["name", "offset", "data"]), overwrite)


def load(location: Location, generation: int | None) -> Any:
    """Open one generation of a saved model: the newest, unless another is named."""
    generations = Generations(location)
    where, numbers = f"The model at {generations.location!r}", generations.require()
    number = numbers[-1] if generation is None else generation
    if number not in numbers:
        raise CQRError(f"{where} has no generation {number!r}. It has {listing(numbers)}.")
    try:
        blobs, version = _verified(generations.read(number))
    except _Damaged as fault:
        earlier = [other for other in numbers if other < number]
        named = "".join(f" To use the one before, set generation={n} (--generation {n})." for n in earlier[-1:])
        raise CQRError(
            f"{where} is damaged: generation {number} {fault}. Restore it, or fit it again.{named}"
        ) from None
    if version > format.version():
        raise CQRError(
            f"{where} has format {version}, which is newer than this version reads ({format.version()}). "
            "Upgrade cqr-spark."
        )
    return format.decode(blobs, version)


def _verified(files: list[bytes]) -> tuple[dict[str, bytes], int]:
    if not files:
        raise _Damaged("has lost its file")
    blobs: dict[str, bytes] = defaultdict(bytes)
    try:
        rows = [row for file in files for row in pq.ParquetFile(pa.BufferReader(file)).read().to_pylist()]
        for row in sorted(rows, key=lambda row: row["offset"]):
            blobs[row["name"]] += row["data"]
        manifest = json.loads(blobs[_MANIFEST])
        checksums = manifest["sha256"] if manifest["format"] <= format.version() else {}
        wrong = [name for name, checksum in checksums.items() if hashlib.sha256(blobs[name]).hexdigest() != checksum]
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        raise _Damaged("cannot be read") from None
    if wrong:
        raise _Damaged(f"fails the checksum of {wrong[0]}")
    return dict(blobs), manifest["format"]
