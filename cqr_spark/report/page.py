"""One self-contained HTML page from a verdict, sections, tables and figures. All text is escaped."""

import base64
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from cqr_spark.report.style import png

_SHARES = ("coverage", "miss", "share", "observed", "expected")
_MOST_ROWS = 150


@dataclass
class Section:
    title: str
    items: list[Any] = field(default_factory=list)
    """Paragraphs, pandas frames, and (figure, caption) pairs."""


@dataclass(frozen=True)
class Verdict:
    good: bool
    sentences: list[str]


def render(title: str, verdict: Verdict | None, sections: list[Section], whole_page: bool = True) -> str:
    template = Environment(loader=PackageLoader("cqr_spark.report", "."), autoescape=True).get_template("page.html")
    shown = [(section.title, [_item(item) for item in section.items]) for section in sections]
    return template.render(title=title, verdict=verdict, sections=shown, whole_page=whole_page)


def number(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _item(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"paragraph": item}
    if isinstance(item, pd.DataFrame):
        rows = item.head(_MOST_ROWS).astype(object).itertuples(index=False)
        return {
            "columns": [(_heading(str(name)), kind.kind in "iuf") for name, kind in item.dtypes.items()],
            "rows": [[_cell(str(name), value) for name, value in zip(item.columns, row)] for row in rows],
            "more": len(item) - _MOST_ROWS,
        }
    figure: Figure = item[0]
    return {"png": base64.b64encode(png(figure)).decode(), "caption": item[1]}


def _heading(name: str) -> str:
    """Our own names may wrap. A user's column, marked by a final space, is shown as it is."""
    return name if name.endswith(" ") else name.replace("_", " ")


def _cell(column: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        is_share = not column.endswith(" ") and any(word in column.split("_") for word in _SHARES)
        return f"{value:.1%}" if is_share and 0 <= value <= 1 else number(value)
    if isinstance(value, int):
        return f"{value:,}"
    return "–" if value is None or value is pd.NA else str(value)[:200]
