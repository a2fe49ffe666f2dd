"""Saving and opening a model, as a table of named blobs with a format version and checksums."""

import hashlib
import json
from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cqr_spark.blobs import from_blobs, to_blobs
from cqr_spark.errors import CQRError, listing
from cqr_spark.limits import check_limit
from cqr_spark.storage.generations import Generations
from cqr_spark.storage.paths import Location

FORMAT = 1
_MANIFEST = "manifest.json"
_PIECE = 16_000_000


class _Damaged(Exception):
    pass


def save(location: Location, kind: str, parts: dict[str, Any], overwrite: bool) -> None:
    """Each part is stored under its own name, so that a reader needs the classes of only those that it opens."""
    blobs = {key: blob for part, state in parts.items() for key, blob in to_blobs(state, part).items()}
    check_limit("megabytes of model", sum(map(len, blobs.values())) / 1e6)
    checksums = {key: hashlib.sha256(blob).hexdigest() for key, blob in blobs.items()}
    blobs[_MANIFEST] = json.dumps({"format": FORMAT, "kind": kind, "sha256": checksums}).encode()
    pieces = [(key, at, blob[at : at + _PIECE]) for key, blob in blobs.items() for at in range(0, len(blob), _PIECE)]
    Generations(location).add(pa.table(list(map(list, zip(*pieces))), names=["name", "offset", "data"]), overwrite)


class Saved:
    """One generation of a saved model: the newest, unless another is named."""

    def __init__(self, location: Location, generation: int | None = None) -> None:
        generations = Generations(location)
        self.location, numbers = generations.location, generations.require()
        number = numbers[-1] if generation is None else generation
        if number not in numbers:
            raise CQRError(f"The model at {self.location!r} has no generation {number}. It has {listing(numbers)}.")
        try:
            self.kind, self._blobs = self._verified(generations.read(number))
        except _Damaged as fault:
            earlier = [other for other in numbers if other < number]
            named = "".join(f" To use the one before, set generation={n} (--generation {n})." for n in earlier[-1:])
            raise CQRError(
                f"The model at {self.location!r} is damaged: generation {number} {fault}. "
                f"Restore it, or fit it again.{named}"
            ) from None

    def part(self, name: str, kind: str) -> Any:
        if kind != self.kind:
            raise CQRError(f"{self.location!r} holds a {self.kind}, not a {kind}. Open it with {self.kind}.load.")
        return from_blobs(self._blobs, name)

    def _verified(self, files: list[bytes]) -> tuple[str, dict[str, bytes]]:
        if not files:
            raise _Damaged("has lost its file")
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
