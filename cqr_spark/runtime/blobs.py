"""State as named blobs of JSON, text and Arrow. Nothing is pickled, so the bytes suit any version of any library."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pyarrow as pa

ROOT = "model.json"
"""The blob that holds the tree of the state, and names a blob for each large value in it."""
Describe = Callable[[type], tuple[str, Iterable[str]]]
"""Gives a dataclass's tag, and the fields to keep."""


def to_blobs(state: Any, describe: Describe, shares: bool = False) -> dict[str, bytes]:
    """Flatten nested dataclasses, lists and dicts. With `shares`, a dataclass that is there twice is written once."""
    blobs: dict[str, bytes] = {}
    seen: dict[int, int] = {}

    def flatten(value: Any, path: str) -> Any:
        if dataclasses.is_dataclass(value):
            if shares and id(value) in seen:
                return {"as": seen[id(value)]}
            tag, names = describe(type(value))
            fields = {name: flatten(getattr(value, name), f"{path}/{name}") for name in names}
            seen[id(value)] = len(seen)
            return {"class": tag, "fields": fields}
        if isinstance(value, np.ndarray):
            blobs[f"{path}.arrow"] = to_arrow(pa.table({"values": value.ravel()}))
            return {"array": f"{path}.arrow", "shape": value.shape}
        if isinstance(value, bytes):
            blobs[f"{path}.txt"] = value
            return {"text": f"{path}.txt"}
        if isinstance(value, dict):
            return {"dict": {key: flatten(item, f"{path}/{i}") for i, (key, item) in enumerate(value.items())}}
        if isinstance(value, list | tuple):
            return [flatten(item, f"{path}/{i}") for i, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    blobs[ROOT] = json.dumps(flatten(state, "model")).encode()
    return blobs


def from_blobs(tree: Any, blobs: Mapping[str, bytes], find: Callable[[str], Callable[..., Any]]) -> Any:
    """Build the state whose tree was read from `ROOT`. `find` gives the class of a tag."""

    built: list[Any] = []

    def build(node: Any) -> Any:
        match node:
            case {"class": tag, "fields": fields}:
                built.append(find(tag)(**{key: build(item) for key, item in fields.items()}))
                return built[-1]
            case {"as": number}:
                return built[number]
            case {"array": path, "shape": shape}:
                return np.array(from_arrow(blobs[path])["values"].to_numpy()).reshape(shape)
            case {"text": path}:
                return blobs[path]
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case list():
                return [build(item) for item in node]
        return node

    return build(tree)


def pack(state: Any) -> bytes:
    """State as one compressed value, to pass between a job's own driver and executors. It is never stored."""
    blobs = to_blobs(
        state, lambda c: (f"{c.__module__}:{c.__qualname__}", (f.name for f in dataclasses.fields(c))), True
    )
    table = pa.table({"name": list(blobs), "data": pa.array(blobs.values(), pa.large_binary())})
    return to_arrow(table, compression="zstd")


def unpack(packed: bytes) -> Any:
    table = from_arrow(packed)
    blobs = dict(zip(table["name"].to_pylist(), table["data"].to_pylist()))
    return from_blobs(json.loads(blobs[ROOT]), blobs, resolve_name)


def to_arrow(table: pa.Table, compression: str | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def from_arrow(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
