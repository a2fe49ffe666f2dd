"""Finding the row of totals that a spreadsheet has at its end."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cqr_spark.tables.csv_values import READINGS, present

_LAST_ROWS, _LABEL_COLUMNS, _MOST_COLUMNS = 3, 4, 50
_TOTAL = re.compile(r"\W*(grand |sub-? ?)?(total(s|e|es|t)?|totaal|sum(me|ma)?|somme|gesamt\w*)\b.*", re.I | re.S)


def find_summary(table: pa.Table, is_whole_file: bool) -> tuple[int, str, bool] | None:
    """Return the place and label of a summary among a file's last rows, and whether its numbers prove it to be one.

    They do if one of them is the sum of those above it. Without proof, the label must say so, and be no usual value.
    """
    for at in range(max(len(table) - _LAST_ROWS, 1), len(table)):
        labels = [(column[at].as_py(), column) for column in table.columns[:_LABEL_COLUMNS]]
        for label, column in labels:
            is_word = bool(_TOTAL.fullmatch(label))
            if is_word or not re.search(r"\d", label):
                above = pc.sum(pc.equal(column[:at], label)).as_py()
                if above <= is_word * min(at // 10, 1):
                    proved = is_whole_file and any(_is_sum(one[: at + 1]) for one in table.columns[:_MOST_COLUMNS])
                    if proved or is_word:
                        return at, label, proved
    return None


def _is_sum(column: pa.ChunkedArray) -> bool:
    for mark in (".", ","):
        values = np.nan_to_num(READINGS[mark](present(column.combine_chunks(), [])).to_numpy(zero_copy_only=False))
        # With few values, or small ones, chance would do it too.
        if np.count_nonzero(values) > 5 and values[-1] > 3 * np.abs(values[:-1]).max():
            return bool(np.isclose(values[-1], values[:-1].sum(), rtol=1e-4))
    return False
