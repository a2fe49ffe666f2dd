"""Fitting users' own boosters to a table's columns. LightGBM itself accepts a wrong order without a word."""

import json
import re
from dataclasses import dataclass

from cqr_spark.errors import CQRError, listing
from cqr_spark.quantile_models.bands import BoosterBand, split_features
from cqr_spark.quantile_models.categories import Categories
from cqr_spark.quantile_models.columns import Column, Header
from cqr_spark.quantile_models.encoding import Encoder, Feature


@dataclass(frozen=True)
class BoosterInputs:
    """What a set of boosters says about its inputs."""

    names: list[str]
    categories: dict[int, list]
    """For inputs that were pandas categories, their values in the order of their codes."""

    @classmethod
    def of(cls, boosters: list[bytes]) -> "BoosterInputs":
        found = [cls._read(text.decode(errors="replace")) for text in boosters]
        if any(other != found[0] for other in found):
            raise CQRError("The pretrained boosters differ in their features or categories. Train them on the same.")
        return found[0]

    @classmethod
    def _read(cls, text: str) -> "BoosterInputs":
        def value(pattern: str) -> str:
            match = re.search(pattern, text, re.MULTILINE)
            return match[1] if match else ""

        if not value(r"^(end of trees)") or value(r"^num_class=(\d+)") != "1" or value(r"^objective=(binary)"):
            raise CQRError("A pretrained model is not a whole LightGBM regression booster. Save it with `save_model`.")
        values = json.loads(value(r"^pandas_categorical:(.*)") or "null") or []
        places = sorted(int(i) for i in re.findall(r"\d+", value(r"^\[categorical_feature: (.*)\]")))
        if values and len(values) != len(places):
            raise CQRError(
                "The pretrained boosters were trained on pandas categories that LightGBM did not treat as categorical "
                "(ordered ones, say). Train them on the categories' codes, and give those codes as number columns."
            )
        return cls(value(r"^feature_names=(.*)").split(" "), dict(zip(places, values)))

    def features_in(self, header: Header) -> list[str] | None:
        """The table's columns that bear the boosters' feature names, if it has them all."""
        spelt = {_as_lightgbm_spells(name): name for name in header.kinds}
        return [spelt[name] for name in self.names] if all(name in spelt for name in self.names) else None

    def encoder(self, columns: list[Column], sizes: list[int]) -> Encoder:
        features: list[Feature] = []
        at = 0
        for column, size in zip(columns, sizes):
            if values := self.categories.get(at):
                known = Categories([str(value) for value in values], typed=not isinstance(values[0], str))
                features.append(Feature(Column(column.name, "text"), categories=known))
            elif column.kind == "text":
                raise CQRError(
                    f"The pretrained boosters have no categories for the feature {column.name!r}. "
                    "Give it as the numbers that they were trained on, or leave it out of `features`."
                )
            else:
                features.append(Feature(column, size))
            at += size
        given = [_as_lightgbm_spells(column.name) for column in columns]
        moved = any(name in self.names and self.names[i] != name for i, name in enumerate(given[: len(self.names)]))
        if at != len(self.names) or (moved and at == len(given)):
            raise CQRError(
                f"The pretrained boosters take {len(self.names)} features ({listing(self.names)}), and were given {at} "
                f"({listing(column.name for column in columns)}). Set `features` to their inputs, in the same order."
            )
        return Encoder(features)


def pretrained_band(parts: list[bytes | None]) -> BoosterBand:
    """From one target's lower, centre and upper boosters."""
    boosters = [part for part in parts if part is not None]
    level = [None if part is None else boosters.index(part) for part in parts]
    return BoosterBand(boosters, [level], split_features(boosters))


def _as_lightgbm_spells(name: str) -> str:
    return str(name).replace(" ", "_")
