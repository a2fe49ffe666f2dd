"""What every input offers, whether it is a file, an object or a table."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from cqr_spark.schema.columns import Text
from cqr_spark.singlecell.genes import Genes


class Batch(Protocol):
    """Some cells of one sample. Nothing is read until it is asked for."""

    @property
    def matrix(self) -> sparse.csr_matrix:
        """[cell, gene], as the sample holds it."""

    def embedded(self, key: str) -> np.ndarray: ...

    def protein(self, name: str) -> np.ndarray: ...

    def text(self, name: str) -> Text:
        """Return an `obs` column."""


class Part(Protocol):
    """One sample."""

    @property
    def name(self) -> str: ...

    @property
    def genes(self) -> Genes: ...

    @property
    def protein_names(self) -> list[str]: ...

    @property
    def obs_names(self) -> list[str]: ...

    @property
    def head(self) -> Batch:
        """Its first few hundred cells."""


class Drawn(NamedTuple):
    """A random choice of an input's labelled cells."""

    batches: list[tuple[Part, Batch]]
    obs: pd.DataFrame
    """A row for each cell of the batches, in turn."""
    order: np.ndarray
    """A random order of those rows, which depends on nothing but the cells."""
    is_all: bool
