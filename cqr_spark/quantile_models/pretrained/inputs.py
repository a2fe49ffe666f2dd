"""Fitting users' own boosters to a table's columns. LightGBM itself accepts a wrong order without a word."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cqr_spark.errors import CQRError, listing
from cqr_spark.quantile_models.bands import BoosterBand, split_features
from cqr_spark.schema.categories import Categories
from cqr_spark.schema.columns import Column, Header, Inputs, Text
from cqr_spark.schema.encoding import Encoder, Feature


@dataclass(frozen=True)
class BoosterInputs:
    """What a set of boosters says about its inputs."""

    names: list[str]
    categories: list[list]
    """The values of each column that was a pandas category, in the order of their codes. Which columns, it omits."""
    ranges: list[str]
    """What each input held: `[least:greatest]`, a categorical one's codes as `-1:0:2`, or `none` for a constant."""

    @classmethod
    def of(cls, boosters: list[bytes]) -> "BoosterInputs":
        found = [cls._read(text.decode(errors="replace")) for text in boosters]
        if any((other.names, other.categories) != (found[0].names, found[0].categories) for other in found):
            raise CQRError("The pretrained boosters differ in their features or categories. Train them on the same.")
        return found[0]

    @classmethod
    def _read(cls, text: str) -> "BoosterInputs":
        def value(pattern: str) -> str:
            match = re.search(pattern, text, re.MULTILINE)
            return match[1] if match else ""

        if not value(r"^(end of trees)") or value(r"^num_class=(\d+)") != "1" or value(r"^objective=(binary)"):
            raise CQRError(
                "Your model is not a whole LightGBM regression booster. Give a regressor, or the file it saved."
            )
        values = json.loads(value(r"^pandas_categorical:(.*)") or "null") or []
        return cls(value(r"^feature_names=(.*)").split(" "), values, value(r"^feature_infos=(.*)").split(" "))

    def features_in(self, header: Header) -> list[str] | None:
        """The table's columns that bear the boosters' feature names, if it has them all."""
        spelt = {_as_lightgbm_spells(name): name for name in header.kinds}
        return [spelt[name] for name in self.names] if all(name in spelt for name in self.names) else None

    def encoder(
        self, columns: list[Column], sizes: list[int], marked: Collection[str], sample: Callable[[], Inputs]
    ) -> Encoder:
        """`marked` names the columns that a pandas frame holds as categories. `sample` fetches some rows."""
        at = sum(sizes)
        given = [_as_lightgbm_spells(column.name) for column in columns]
        moved = any(name in self.names and self.names[i] != name for i, name in enumerate(given[: len(self.names)]))
        if at != len(self.names) or (moved and at == len(given)):
            raise CQRError(
                f"The pretrained boosters take {len(self.names)} features ({listing(self.names)}), and were given {at} "
                f"({listing(column.name for column in columns)}). Set `features` to their inputs, in the same order."
            )
        features = [Feature(column, size) for column, size in zip(columns, sizes)]
        places = [i for i, column in enumerate(columns) if column.name in marked]
        if len(places) != len(self.categories):  # Otherwise the frame says which they are, as it would to LightGBM.
            places = self._places(columns, sample()) if self.categories else []
        for i, values in zip(places, self.categories):
            features[i] = Feature(Column(columns[i].name, "text"), categories=_known(values))
        for feature in features:
            if feature.column.kind == "text" and feature.categories is None:
                raise CQRError(
                    f"The pretrained boosters have no categories for the feature {feature.column.name!r}. "
                    "Give it as the numbers that they were trained on, or leave it out of `features`."
                )
        return Encoder(features)

    def _places(self, columns: list[Column], sample: Inputs) -> list[int]:
        """Find the column that each list of categories belongs to, by the values that it holds."""
        ways: dict[int, list[list[int]]] = {0: [[]]}  # By how many lists are placed: up to two ways to have done so.
        for i, column in enumerate(columns):
            before, ways = ways, {} if column.kind == "text" else {count: list(own) for count, own in ways.items()}
            for count, own in before.items():
                if count < len(self.categories) and self._could_hold(i, sample[column], self.categories[count]):
                    ways[count + 1] = [*ways.get(count + 1, []), *([*way, i] for way in own)][:2]
        found = ways.get(len(self.categories), [])
        if len(found) != 1:
            raise CQRError(
                f"The pretrained boosters had {len(self.categories)} pandas categories among their features, and the "
                "values do not show which. Name those columns, and no other, in `categorical`."
            )
        return found[0]

    def _could_hold(self, at: int, values: Any, categories: list) -> bool:
        if isinstance(values, Text):
            return True
        codes = [float(code) for code in re.findall(r"[^\[\]:]+", self.ranges[at].replace("none", "0"))]
        is_range = self.ranges[at].startswith("[")  # As an ordered category's codes are.
        if any(code % 1 or not -1 <= code < len(categories) for code in codes) or (is_range and codes[0] < 0):
            return False
        present = pd.Series(values).dropna()
        return present.empty or float((_known(categories).codes(Text(present, True)) >= 0).mean()) > 0.8


def _known(values: list) -> Categories:
    return Categories([str(value) for value in values], typed=not all(isinstance(value, str) for value in values))


def pretrained_band(parts: list[bytes | None]) -> BoosterBand:
    """From one target's lower, centre and upper boosters."""
    boosters = [part for part in parts if part is not None]
    level = [None if part is None else boosters.index(part) for part in parts]
    return BoosterBand(boosters, [level], split_features(boosters))


def _as_lightgbm_spells(name: str) -> str:
    return str(name).replace(" ", "_")
