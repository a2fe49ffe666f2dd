"""How cells become the table that a model reads."""

from dataclasses import dataclass
from typing import Any

from cqr_spark.scoring.scorer import Scorer
from cqr_spark.singlecell.batches import Part
from cqr_spark.singlecell.expression import AsEmbedded, Expression
from cqr_spark.singlecell.measured import Measured, Scales
from cqr_spark.singlecell.reading import Features
from cqr_spark.singlecell.recipe import Featuriser, Recipe
from cqr_spark.singlecell.reference import KIND, Reference
from cqr_spark.singlecell.targets import Target
from cqr_spark.singlecell.values import Values


@dataclass(frozen=True)
class Preparation:
    """What was learnt and settled about the training cells, and holds for all later ones."""

    targets: list[Target]
    expression: Expression | None
    """Only a model of format 1 has this. It has no `reference` and no `scales`."""
    embedding: str | None
    holds: str
    detected: bool
    """Whether `holds` was detected, and so can be in a new file."""
    remembered: dict[str, Any]
    reference: Reference | None = None
    scales: Scales | None = None

    def recipe(self, part: Part, scorer: Scorer, labelled: bool, kinds: list[str]) -> Recipe:
        """`kinds` are as `Features.of` has `calibrated`."""
        genes = [target.name for target in self.targets if target.kind == "gene" and labelled]
        values = self.values_of(part) if self.reference and (genes or not self.embedding) else None
        features: Featuriser
        if self.reference:
            own = Values("scaled") if self.embedding or not values else values
            features = Features.of(self.reference, part, own, self.embedding, kinds)
        elif self.expression:
            features = self.expression.bound(part, self.detected)
        else:
            names = scorer.quantiles.encoder.names
            features = AsEmbedded(str(self.embedding), [one for one in names if one.startswith(f"{self.embedding} ")])
        return Recipe(features, self.measured(part, values) if labelled else None)

    def values_of(self, part: Part) -> Values:
        return Values.of(part.head.matrix, None if self.detected else self.holds)

    def measured(self, part: Part, values: Values | None) -> Measured:
        known, ids = (self.reference.genes, self.reference.ids) if self.reference else ([], {})
        known = [*known, *(target.name for target in self.targets if target.kind == "gene")]
        return Measured.of(self.targets, self.scales, part, part.genes.as_known(known, ids), values)


def kinds_of(scorer: Scorer) -> list[str]:
    """Return the kinds of cell that have thresholds."""
    groups = scorer.groups
    return [
        str(one) for column, own in zip(groups.columns, groups.categories) if column.name == KIND for one in own.values
    ]
