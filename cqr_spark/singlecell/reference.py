"""What is kept of the reference's expression, and how it turns any cell into features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cqr_spark.singlecell.embedding import Embedding, Projection
from cqr_spark.singlecell.likeness import Limits, Profiles
from cqr_spark.singlecell.states import States

SIZE, DISTANCE = "log of counts", "distance from the reference"
KIND, DEPTH_CLASS, PREDICTED = "kind of cell", "class of depth", "cqr_spark predicted"
"""Cells are calibrated in groups of the first two of these columns."""
_DEPTHS = {"very shallow": -2.2, "shallow": -1.3, "medium": -0.5, "deep": np.inf}
"""The depth up to which each class goes."""
_AGAINST_A_LABEL, _UNSEEN = 0.02, 0.35


@dataclass(frozen=True)
class Reference:
    holds: str
    """What it reads: `counts`; `linear`, values that are scaled to a common total; or `scaled`, values as they are."""
    total: float
    """That total."""
    genes: list[str]
    """All but the targets; or the components of an embedding of the user's."""
    ids: dict[str, str]
    """The gene of each Ensembl id, if the reference had those."""
    embedding: Embedding
    states: States
    profiles: Profiles
    limits: Limits
    type_of: np.ndarray
    """Each state's place among the `types`."""
    types: list[str]
    label: str | None
    """The `obs` column that the types come from. Without one, they are clusters."""
    agreement: float
    """The mean chance that expression gives to a cell's own type."""

    @cached_property
    def names(self) -> list[str]:
        states, components = len(self.type_of), self.embedding.loadings.shape[1]
        own = [*(f"state {i + 1}" for i in range(states)), *(f"expression {i + 1}" for i in range(components))]
        return [*own, "log of depth", SIZE, DISTANCE]

    @cached_property
    def kinds(self) -> np.ndarray:
        """``[(predicted, given), type]``: the values of `KIND`."""
        guessed = [f"{name} (predicted)" if self.label else f"cluster {name}" for name in self.types]
        return np.array([guessed, self.types], object)

    def features(self, values: sparse.csr_matrix, projection: Projection) -> np.ndarray:
        """Return ``[cell, feature]``, in the order of `names`."""
        z, depth = projection(values)
        chances = self.states.chances(z, depth)
        kind = type_chances(chances, self.type_of).argmax(axis=1)
        distance = self.limits.distance(self.profiles.measures(z, depth, kind, values, projection))
        distance += _UNSEEN * (1 - projection.seen) ** 2  # Genes that are missing hide how a cell differs.
        if self.holds != "scaled":
            distance[np.diff(values.indptr) == 0] = 2  # An empty droplet is like no cell.
        return np.column_stack([chances, z, depth, self.profiles.size(values, kind, projection.present), distance])

    def columns(
        self, features: np.ndarray, given: np.ndarray, kinds: list[list[Any]] | None = None
    ) -> dict[str, np.ndarray]:
        """Return what a model reads. `given` is each cell's own type, or -1, and makes that type's states likelier."""
        states, told = len(self.type_of), given >= 0
        predicted = type_chances(features, self.type_of).argmax(axis=1)
        if told.any():
            features = features.copy()
            own = (features[told, :states] + 1e-3) * np.where(self.type_of == given[told, None], 1, _AGAINST_A_LABEL)
            features[told, :states] = own / own.sum(axis=1, keepdims=True)
        return dict(zip(self.names, np.ascontiguousarray(features.T))) | {
            KIND: np.array(kinds or self.kinds, object)[told.astype(int), np.where(told, given, predicted)],
            DEPTH_CLASS: np.array(list(_DEPTHS), object)[np.searchsorted(list(_DEPTHS.values()), features[:, -3])],
            PREDICTED: np.array(self.types, object)[predicted],
        }


def type_chances(features: np.ndarray, type_of: np.ndarray) -> np.ndarray:
    """Return ``[cell, type]``, from features that begin with the chances of the states."""
    return np.column_stack([features[:, np.flatnonzero(type_of == k)].sum(axis=1) for k in range(type_of.max() + 1)])


def agreement(features: np.ndarray, type_of: np.ndarray, given: np.ndarray) -> float:
    return float(type_chances(features, type_of)[given >= 0, given[given >= 0]].mean())
