"""Matching the genes of one input to a model's, by symbol or by Ensembl id."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.runtime.jit import kernel

_ENSEMBL = re.compile(r"(ENS[A-Z]*G\d{6,})(\.\d+)?")
_BIT = np.zeros(67, np.int64)
"""Which power of 2 leaves each remainder, when it is divided by 67."""
_BIT[[2**k % 67 for k in range(64)]] = range(64)
_SYMBOLS = re.compile("symbol|name", re.IGNORECASE)


@dataclass(frozen=True)
class Genes:
    """The genes of a matrix, in order."""

    spellings: list[list[str]]
    """Their own names first, and then each other column of text that could name them."""
    symbols: int = 0
    """Which of those a new model should use."""

    @classmethod
    def of(cls, var: pd.DataFrame) -> "Genes":
        text = [name for name in var if var[name].dtype.kind == "O" and var[name].nunique() > len(var) / 2]
        index = var.index.astype(str).tolist()
        others = [[own if isinstance(own, str) and own else name for own, name in zip(var[one], index)] for one in text]
        named = [i for i, name in enumerate(text, 1) if _SYMBOLS.search(str(name)) and not _are_ids(others[i - 1])]
        return cls([index, *others], named[0] if named and _are_ids(index) else 0)

    @property
    def names(self) -> list[str]:
        return self.spellings[self.symbols]

    @property
    def ids(self) -> dict[str, str]:
        """The name of each Ensembl id, where the input has both."""
        ids = next(filter(_are_ids, self.spellings), [])
        return {_plain(own): name for own, name in zip(ids, self.names)}

    def as_known(self, known: list[str], ids: dict[str, str]) -> list[str]:
        """Return the spelling that has most of the `known` names. `ids` are the model's."""
        wanted, ways = set(known), self.spellings
        if ids:
            ways = [*ways, *([ids.get(_plain(own), own) for own in way] for way in filter(_are_ids, ways))]
        return max(ways, key=lambda way: len(wanted.intersection(way)))


@dataclass(frozen=True)
class Gathering:
    """Picks a column for each wanted gene from a matrix. Columns that share a name are added up."""

    places: np.ndarray
    """Each column's place among the wanted genes, or -1."""
    width: int

    @classmethod
    def of(cls, names: list[str], wanted: list[str]) -> "Gathering":
        return cls(pd.Index(wanted).get_indexer(names).astype(np.int32), len(wanted))

    def __call__(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        parts = _gathered(matrix.indptr, matrix.indices, matrix.data, self.places, self.width)
        return sparse.csr_matrix(parts, (matrix.shape[0], self.width))


@kernel()
def _gathered(
    starts: np.ndarray, genes: np.ndarray, values: np.ndarray, places: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's genes come out in the wanted order, so that a file's own order changes no rounding.

    A bit marks each gene that the cell has, and reading those in turn is several times as quick as sorting.
    """
    data, found, ends = np.empty(len(values)), np.empty(len(values), np.int32), np.zeros(len(starts), starts.dtype)
    sums, marks, count, one = np.zeros(width), np.zeros(width // 64 + 1, np.uint64), 0, np.uint64(1)
    for cell in range(len(starts) - 1):
        for i in range(starts[cell], starts[cell + 1]):
            place = places[genes[i]]
            if place >= 0 and values[i] != 0:
                sums[place] += values[i]
                marks[place >> 6] |= one << np.uint64(place & 63)
        for word in range(len(marks)):
            while marks[word]:
                place = 64 * word + _BIT[(marks[word] & ~(marks[word] - one)) % np.uint64(67)]
                data[count], found[count], sums[place] = sums[place], place, 0.0
                marks[word] &= marks[word] - one
                count += 1
        ends[cell + 1] = count
    return data[:count], found[:count], ends


def _are_ids(names: list[str]) -> bool:
    some = names[:: len(names) // 200 + 1]
    return sum(bool(_ENSEMBL.fullmatch(name)) for name in some) > len(some) / 2


def _plain(name: str) -> str:
    """Without its version."""
    return found[1] if (found := _ENSEMBL.fullmatch(name)) else name
