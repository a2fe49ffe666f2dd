"""How cells become the table that a model reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from cqr_spark.engines.spark.exchange import kept
from cqr_spark.engines.spark.session import plain_errors
from cqr_spark.errors import CQRError
from cqr_spark.singlecell.expression import IN_WORDS, Expression, what_it_holds
from cqr_spark.singlecell.recipe import Recipe
from cqr_spark.singlecell.sources import FileCells, TableCells
from cqr_spark.singlecell.targets import Target

Source = FileCells | TableCells


@dataclass(frozen=True)
class Preparation:
    """What was learnt and settled about the training cells, and holds for all later ones."""

    targets: list[Target]
    expression: Expression | None
    embedding: str | None
    holds: str
    detected: bool
    """Whether `holds` was detected, and so can be checked in a new file."""
    remembered: dict[str, Any]

    def table(self, source: Source, labelled: bool) -> DataFrame:
        genes = [t for t in self.targets if t.kind == "gene" and t.name in source.genes and labelled]
        if self.detected and (self.expression or genes) and (holds := what_it_holds(source.head().data)) != self.holds:
            raise CQRError(
                f"The model was fitted on {IN_WORDS[self.holds]}, and these cells hold {IN_WORDS[holds]}. "
                "Set layer to one that holds the same kind."
            )
        if self.expression:
            self.expression.check_genes(source.genes)
        recipe = Recipe(source.genes, self.expression, genes, self.detected and self.holds == "counts")
        return source.featurised(recipe, [t for t in self.targets if t.kind == "protein" and labelled], self.embedding)

    @contextmanager
    def kept(self, source: Source) -> Iterator[DataFrame]:
        """The labelled table, for work that passes over it several times."""
        with plain_errors(), kept(self.table(source, labelled=True)) as rows:
            yield rows
