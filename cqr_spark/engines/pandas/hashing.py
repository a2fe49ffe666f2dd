"""Spark's ``xxhash64`` on NumPy arrays (XXH64, by Yann Collet), so that both engines draw the same rows.

Each value is hashed with the hash so far as its seed. Libraries of XXH64 take one seed for a call, not one for a row.
"""

from typing import Any

import numpy as np
import pandas as pd
from numba import uint64

from cqr_spark.runtime.jit import kernel

_P1, _P2, _P3, _P4, _P5 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64
)
_SEED = 42


def xxhash64(rows: int, values: tuple[Any, ...]) -> np.ndarray:
    """Hash text, floats, whole numbers and arrays of floats. A Python `int` counts as 32 bits, as in Spark."""
    hashes, each = np.full(rows, _SEED, np.uint64), np.arange(rows)
    for value in values:
        if isinstance(value, str):
            _hash_pieces(hashes, *_pieces([value.encode()]), np.zeros(rows, np.int64))
            continue
        value = np.full(rows, value, np.int32) if isinstance(value, int) else value
        if value.dtype.kind == "i":
            _hash_pieces(hashes, value.copy().view(np.uint8), np.arange(rows + 1) * value.itemsize, each)
        elif value.dtype.kind == "f":
            _hash_floats(hashes, value + 0.0, np.arange(rows + 1))  # Adding 0 turns -0 into 0.
        elif isinstance(next((one for one in value if one is not None), ""), str):
            which, distinct = pd.factorize(value)
            _hash_pieces(hashes, *_pieces([text.encode(errors="replace") for text in distinct]), which.astype(np.int64))
        else:
            arrays = [np.asarray(() if row is None else row, float) for row in value]
            _hash_floats(hashes, np.concatenate(arrays) + 0.0, np.cumsum([0, *map(len, arrays)]))
    return hashes.view(np.int64)


def _pieces(pieces: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(b"".join(pieces), np.uint8).copy(), np.cumsum([0, *map(len, pieces)])


@kernel()
def _hash_pieces(hashes: np.ndarray, data: np.ndarray, starts: np.ndarray, which: np.ndarray) -> None:
    for row in range(len(hashes)):
        if which[row] >= 0:
            hashes[row] = _xxh64(data, starts[which[row]], starts[which[row] + 1], hashes[row])


@kernel()
def _hash_floats(hashes: np.ndarray, values: np.ndarray, starts: np.ndarray) -> None:
    bits = values.view(np.uint64)
    for row in range(len(hashes)):
        for i in range(starts[row], starts[row + 1]):
            if not np.isnan(values[i]):
                hashes[row] = _avalanche(_with_word(hashes[row] + _P5 + uint64(8), bits[i]))


@kernel()
def _xxh64(data: np.ndarray, at: int, end: int, seed: Any) -> Any:
    length, total = uint64(end - at), seed + _P5
    if length >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while at + 32 <= end:
            a, b = _round(a, _word(data, at, 8)), _round(b, _word(data, at + 8, 8))
            c, d = _round(c, _word(data, at + 16, 8)), _round(d, _word(data, at + 24, 8))
            at += 32
        total = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
        for lane in (a, b, c, d):
            total = (total ^ _round(uint64(0), lane)) * _P1 + _P4
    total += length
    while at + 8 <= end:
        total, at = _with_word(total, _word(data, at, 8)), at + 8
    if at + 4 <= end:
        total, at = _rotated(total ^ _word(data, at, 4) * _P1, 23) * _P2 + _P3, at + 4
    for i in range(at, end):
        total = _rotated(total ^ uint64(data[i]) * _P5, 11) * _P1
    return _avalanche(total)


@kernel()
def _word(data: np.ndarray, at: int, size: int) -> Any:
    word = uint64(0)
    for i in range(size):
        word |= uint64(data[at + i]) << uint64(8 * i)
    return word


@kernel()
def _rotated(word: Any, bits: int) -> Any:
    return word << uint64(bits) | word >> uint64(64 - bits)


@kernel()
def _round(lane: Any, word: Any) -> Any:
    return _rotated(lane + word * _P2, 31) * _P1


@kernel()
def _with_word(total: Any, word: Any) -> Any:
    return _rotated(total ^ _round(uint64(0), word), 27) * _P1 + _P4


@kernel()
def _avalanche(total: Any) -> Any:
    total = (total ^ total >> uint64(33)) * _P2
    total = (total ^ total >> uint64(29)) * _P3
    return total ^ total >> uint64(32)
