"""The `obs` columns of one or more samples, under names and in types that both engines can hold."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import pandas as pd
import pyarrow as pa

from cqr_spark.checks.validation import fold

CELL_ID = "cell_id"
_NUMBERS = {"f": pa.float64(), "i": pa.int64(), "u": pa.int64(), "b": pa.bool_()}


@dataclass(frozen=True)
class Obs:
    names: dict[str, str]
    """What each column is called in the table."""
    types: dict[str, pa.DataType]
    sample: str | None
    """The column that says which sample a cell is of, if there are several."""

    @classmethod
    def of(cls, frames: list[pd.DataFrame], asked: Collection[str], left_out: Collection[str]) -> "Obs":
        """Spark takes `donor` and `Donor` for one name, so the second gets a number, unless it was `asked` for."""
        found: dict[str, list[pa.DataType]] = {}
        for frame in frames:
            for name, values in _by_name(frame, list(found)).items():
                if name not in left_out:
                    found.setdefault(name, []).append(_type_of(values))
        taken, names, own = {CELL_ID}, {}, set(map(fold, found))

        def free(name: str) -> str:
            numbered = (f"{name}_{i}" for i in range(2, len(own) + 4) if fold(f"{name}_{i}") not in own)
            chosen = next(one for one in (name, *numbered) if fold(one) not in taken)
            taken.add(fold(chosen))
            return chosen

        for name in sorted(found, key=lambda name: name not in asked):
            names[name] = free("obs_cell_id" if fold(name) == CELL_ID else name)
        types = {name: reduce(_common, kinds) for name, kinds in found.items()}
        return cls({name: names[name] for name in found}, types, free("sample") if len(frames) > 1 else None)

    @property
    def columns(self) -> list[str]:
        return [*filter(None, [self.sample]), *self.names.values()]

    def arrays(self, frame: pd.DataFrame, sample: str) -> dict[str, pa.Array]:
        """Return `cell_id` and the `columns`. One that this sample lacks is null."""
        out = {CELL_ID: pa.array(frame.index.astype(str), pa.string())}
        out |= {self.sample: pa.repeat(sample, len(frame))} if self.sample else {}
        own = _by_name(frame, list(self.types))
        for name, kind in self.types.items():
            out[self.names[name]] = _as(own[name], kind) if name in own else pa.nulls(len(frame), kind)
        return out


def _by_name(frame: pd.DataFrame, known: list[str]) -> dict[str, pd.Series]:
    """One sample's `Donor` is another's `donor`."""
    own = {str(name): values for name, values in frame.items()}
    others = {fold(name): name for name in known if name not in own}
    return {name if name in known else others.pop(fold(name), name): values for name, values in own.items()}


def _type_of(values: pd.Series) -> pa.DataType:
    too_large = values.dtype.kind == "u" and (values >= 2**63).any()
    return pa.string() if too_large else _NUMBERS.get(values.dtype.kind, pa.string())


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return one if one == other else pa.string() if pa.string() in (one, other) else pa.float64()


def _as(values: pd.Series, kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        codes, distinct = pd.factorize(values)
        return pa.array(list(map(str, distinct)), kind).take(pa.array(codes, mask=codes < 0))
    return pa.array(values.astype("float32") if values.dtype == "float16" else values, from_pandas=True).cast(kind)
