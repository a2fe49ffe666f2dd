"""What all figures share. They are made without pyplot, so they touch no global state and need no screen."""

from typing import Any

from matplotlib.figure import Figure

OURS, BASELINE, MISS, NEUTRAL = "#0072b2", "#e69f00", "#d55e00", "#666666"
OTHERS = ["#009e73", "#cc79a7", "#56b4e9", MISS, "#000000"]
"""From Okabe and Ito's palette, which colour-blind readers can tell apart."""


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        return png(self)


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (9, 4), **options: Any
) -> tuple[Figure, Any]:
    figure = _Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for one in figure.axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def text(value: object, most: int = 40) -> str:
    """A name or value from a user's table, as a label. Between dollar signs matplotlib would read mathematics."""
    shown = "".join(c if c.isprintable() else " " for c in str(value))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def png(figure: Figure) -> bytes:
    import io
    import warnings

    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables beside each figure show such names in full.
        figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()
