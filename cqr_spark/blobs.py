"""Fitted state as named blobs of JSON, text and Arrow. Nothing is pickled, so loading runs no code from a file."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from cqr_spark.errors import CQRError

T = TypeVar("T", bound=type)
_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


def saved(tag: str) -> Callable[[T], T]:
    """Let a dataclass be stored. Its tag and its field names are part of the model format."""

    def register(cls: T) -> T:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def to_blobs(state: Any, name: str = "model") -> dict[str, bytes]:
    """Flatten nested dataclasses, lists and dicts into `<name>.json`, which points to a blob for each large value."""
    blobs: dict[str, bytes] = {}

    def flatten(value: Any, path: str) -> Any:
        if type(value) in _TAGS:
            fields = {f.name: flatten(getattr(value, f.name), f"{path}/{f.name}") for f in dataclasses.fields(value)}
            return {"class": _TAGS[type(value)], "fields": fields}
        if isinstance(value, np.ndarray):
            blobs[f"{path}.arrow"] = _to_arrow(pa.table({"values": value.ravel()}))
            return {"array": f"{path}.arrow", "shape": value.shape}
        if isinstance(value, bytes):
            blobs[f"{path}.txt"] = value
            return {"text": f"{path}.txt"}
        if isinstance(value, dict):
            return {"dict": {key: flatten(item, f"{path}/{i}") for i, (key, item) in enumerate(value.items())}}
        if isinstance(value, list | tuple):
            return [flatten(item, f"{path}/{i}") for i, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    blobs[f"{name}.json"] = json.dumps(flatten(state, name)).encode()
    return blobs


def from_blobs(blobs: Mapping[str, bytes], name: str = "model") -> Any:
    def build(node: Any) -> Any:
        match node:
            case {"class": tag, "fields": fields}:
                if tag not in _CLASSES:
                    raise CQRError(f"The model has a part, {tag!r}, that this version lacks. Upgrade cqr-spark.")
                return _CLASSES[tag](**{key: build(item) for key, item in fields.items()})
            case {"array": path, "shape": shape}:
                return np.array(_from_arrow(blobs[path])["values"].to_numpy()).reshape(shape)
            case {"text": path}:
                return blobs[path]
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case list():
                return [build(item) for item in node]
        return node

    return build(json.loads(blobs[f"{name}.json"]))


def pack(state: Any) -> bytes:
    """All of a state's blobs as one compressed value, to send between the driver and executors."""
    blobs = to_blobs(state)
    table = pa.table({"name": list(blobs), "data": pa.array(blobs.values(), pa.large_binary())})
    return _to_arrow(table, compression="zstd")


def unpack(packed: bytes) -> Any:
    table = _from_arrow(packed)
    return from_blobs(dict(zip(table["name"].to_pylist(), table["data"].to_pylist())))


def _to_arrow(table: pa.Table, compression: str | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _from_arrow(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
