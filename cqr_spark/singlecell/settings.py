"""The settings that single-cell data adds."""

from typing import Literal

from pydantic import Field, FiniteFloat

from cqr_spark.checks.validation import Checked


class CellInput(Checked):
    """Where in the input things are. A fitted model remembers all but a second file."""

    layer: str | None = Field(
        None, description="X, raw or a layer. By default X; or the layer `counts`, if X does not hold counts."
    )
    proteins: str | None = Field(
        None, description="Where the protein counts are: an obsm key, or a second file. By default, detected."
    )
    counts_col: str | None = Field(None, description="In a table, the array or Vector column that holds the counts.")
    genes: str | list[str] | None = Field(
        None, description="The gene names of `counts_col`, or a file with one on each line."
    )


class CellSettings(CellInput):
    """How expression becomes features."""

    embedding: str | None = Field(None, description="An obsm key, such as X_pca, to use in place of expression.")
    embedding_excludes_targets: bool = Field(
        False, description="Confirm that the embedding was made without the targets."
    )
    holds: Literal["counts", "linear", "log", "scaled"] | None = Field(
        None, description="Whether the matrix holds counts, or normalised or scaled values. By default, detected."
    )
    clr: bool = Field(
        False, description="Predict proteins as CLR values: log(1 + count), less its mean over the cell's proteins."
    )
    n_genes: int = Field(2_000, ge=1, le=20_000, description="Highly variable genes to keep.")
    n_components: int = Field(30, ge=1, le=500, description="Principal components of those genes.")


class CallSettings(Checked):
    """Marker calls."""

    calls: bool = Field(False, description="For cells, add `{target}_call`: positive, negative or uncertain.")
    gates: dict[str, FiniteFloat] = Field(
        {},
        description="Your own gates, for this call: {'CD4': 800}, or CD4=800 as a flag. Each adds that marker's call.",
    )
