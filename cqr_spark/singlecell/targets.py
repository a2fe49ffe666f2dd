"""Finding targets by name among a dataset's genes, proteins and `obs` columns."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from cqr_spark.errors import CQRError, listing, suggestion

PROTEIN = "protein:"
"""What the name of a table's column begins with, if that is a protein."""
ALL_PROTEINS = ("protein:*", "all-proteins")
_TAG = re.compile(r"([-_][ACGT]{8,}|[-_.]TotalSeq[A-D]?)$")


@dataclass(frozen=True)
class Target:
    kind: str
    """`gene`, `protein` or `obs`."""
    name: str
    """As the data spells it."""
    label: str
    """As the output spells it."""


def short_name(protein: str) -> str:
    """Without the barcode or reagent name that antibodies often carry."""
    return _TAG.sub("", protein)


def protein_among(name: str, names: list[str]) -> str | None:
    """Another sample may tag the same antibody with another barcode."""
    alike = [own for own in names if short_name(own) == short_name(name)]
    return name if name in names else alike[0] if len(alike) == 1 else None


def find_targets(asked: list[str], available: dict[str, list[str]]) -> list[Target]:
    """`available` lists the names of each kind. A name may start with its kind, as in `protein:CD4`."""
    found: list[Target] = []
    for name in asked:
        if name not in ALL_PROTEINS:
            found.append(_find(name, available))
        elif available["protein"]:
            found += [Target("protein", protein, short_name(protein)) for protein in available["protein"]]
        else:
            raise CQRError("No proteins were found. Set proteins to their obsm key, or to the file that holds them.")
    found = list({(target.kind, target.name): target for target in found}.values())
    # Spark's column names ignore letter case, so `CD8a` and `CD8A` need telling apart too.
    for relabel in (lambda target: target.label, lambda target: target.name):
        taken = Counter(name.casefold() for name in [*(t.label for t in found if t.kind != "obs"), *available["obs"]])
        clash = [target.kind != "obs" and taken[target.label.casefold()] > 1 for target in found]
        found = [
            replace(t, label=f"{t.kind}_{relabel(t).removeprefix(t.kind + '_')}") if c else t
            for t, c in zip(found, clash)
        ]
    return found


def _find(asked: str, available: dict[str, list[str]]) -> Target:
    kind, _, name = asked.partition(":")
    kinds, name = ([kind], name) if kind in available and name else (list(available), asked)
    for same in (str.__eq__, lambda a, b: a.casefold() == b.casefold()):
        matches = []
        for kind in kinds:
            exact = [own for own in available[kind] if same(own, name)]
            tagged = [own for own in available[kind] if kind == "protein" and same(short_name(own), name)]
            matches += [Target(kind, own, own if exact else short_name(own)) for own in dict.fromkeys(exact or tagged)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            single = len({match.kind for match in matches}) == len(matches)
            ways = listing(f"{match.kind}:{match.label if single else match.name}" for match in matches)
            raise CQRError(f"{name!r} could be more than one thing. Say which, by writing one of {ways}.")
    names = [short_name(own) for kind in kinds for own in available[kind]]
    hint = suggestion(name, names) if names else "Set proteins to their obsm key, or to the file that holds them."
    if not names and name in available["gene"]:
        hint += f" For the column of that name in the file's own matrix, write {name!r} alone."
    raise CQRError(f"There is no {' or '.join(kinds).replace('obs', 'obs column')} named {name!r}. {hint}")
