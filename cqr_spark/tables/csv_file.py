"""One delimited file as batches of text, whatever lies above its header or between its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cqr_spark.errors import CQRError
from cqr_spark.tables.csv_values import MISSING
from cqr_spark.tables.settings import CsvSettings

ROW_NAME = "_row"
_BLANK = r"^[\s,;]*$"
_DATA = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?|\d+[-/.]\d+[-/.]\d+.*")
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2_000_000
_COMPRESSION = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """With "" for a column that has no name."""
    skip: int
    """Lines before the first row of data."""
    title: list[str]


@dataclass(frozen=True)
class CsvFile:
    name: str
    content: bytes | None
    """None for a file that this process can open by its name."""
    settings: CsvSettings

    def separator(self) -> str:
        if self.settings.sep:
            return self.settings.sep
        if declared := re.fullmatch(r"sep=(.)\s*", self._head[0]):
            return declared[1]
        from clevercsv import Detector

        sample = "".join(self._head[: max(5, min(60, 100_000 // max(map(len, self._head))))])
        dialect = Detector().detect(sample.replace("\0", ""), delimiters=[",", ";", "\t", "|"], method="consistency")
        return (dialect and dialect.delimiter) or ","

    def batches(self, layout: Layout) -> Iterator[dict[str, pa.Array]]:
        """Rows with no value at all are passed over. So are nameless columns, as long as they are empty."""
        ragged: list[Any] = []
        last = ""

        def on_wrong_length(row: Any) -> str:
            if re.match(_BLANK, row.text):
                return "skip"
            ragged.append(row)
            return "error"

        numbered = [str(i) for i in range(len(layout.names))]
        options = (
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=1 << 23,
                skip_rows=layout.skip,
                column_names=numbered,
                encoding=self.settings.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator(), newlines_in_values=True, invalid_row_handler=on_wrong_length
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.binary())),
        )
        try:
            for batch in arrow_csv.open_csv(self._open(), *options):
                columns = [self._text(*column) for column in zip(layout.names, batch.columns)]
                last = columns[-1][-1].as_py() if batch.num_rows else last
                yield self._named(layout.names, columns)
        except UnicodeError as error:
            raise self._wrong_encoding(f"({error})") from None
        except pa.ArrowInvalid as error:
            if ragged:
                raise self._fault(
                    f"has a row of {ragged[0].actual_columns} values where there are {len(numbered)} columns "
                    "(the last is "
                    f"{layout.names[-1]!r}): {ragged[0].text[:200]!r}. Mend the row, or set sep or skip_rows"
                ) from None
            if "Empty CSV" not in str(error):
                raise self._fault(f"cannot be read as CSV: {error}. Is a quote left open?") from None
        except OSError as error:
            raise self._fault(f"is cut short or damaged: {error}") from None
        # Arrow reads a quote that is never closed as one value, to the end of the file.
        first, _, swallowed = last.rstrip().partition("\n")
        if swallowed and swallowed.rpartition("\n")[2].count(self.separator()) == len(numbered) - 1:
            raise self._fault(f"has a quote that is never closed, in column {layout.names[-1]!r} at {first[:60]!r}")

    def layout(self) -> Layout:
        skip = self.settings.skip_rows or 0
        reader = csv.reader(self._head[skip:], delimiter=self.separator(), skipinitialspace=True)
        try:
            rows = [(skip + reader.line_num, row) for row in reader if not all(map(_is_blank, row))]
        except csv.Error as error:
            raise self._fault(f"cannot be read as CSV: {error}. Is a quote left open?") from None
        if not rows:
            raise self._fault("has no rows")
        body = [row for _, row in rows[len(rows) // 2 :]]
        width = Counter(map(len, body)).most_common(1)[0][0]
        if self.settings.header is False:
            return Layout([f"c{i + 1}" for i in range(width)], skip, [])

        filled = {i for row in body for i, cell in enumerate(row[:width]) if not _is_blank(cell)}
        at = 0 if self.settings.skip_rows is not None else self._find_header([row for _, row in rows], filled, width)
        names = ["" if _is_blank(name) else name.strip() for name in rows[at][1]]
        if len(names) == width - 1 and width - 1 in filled and len({row[0] for row in body}) == len(body):
            names.insert(0, "")  # R's write.table gives the row names no place in the header.
        while len(names) > width and not names[-1]:
            names.pop()
        names += [""] * (width - len(names) if len(names) > max(filled) else 0)
        names[0] = names[0] or (ROW_NAME if 0 in filled else "")
        self._check_names(names, [row for _, row in rows[at + 1 :]], [row for _, row in rows[:at]])
        return Layout(names, rows[at][0], [self.separator().join(row).strip(" ,;\t") for _, row in rows[:at]])

    def _find_header(self, rows: list[list[str]], filled: set[int], width: int) -> int:
        """The first row that names nearly every column. A title or a note names one or two."""
        for at, row in enumerate(rows[: len(rows) // 2 + 1]):
            named = {i for i, cell in enumerate(row) if not _is_blank(cell)}
            following = rows[at + 1] if at + 1 < len(rows) else []
            if len(filled - named - {0}) <= len(filled) // 5 and (len(named) > 1 or len(row) == width or width == 1):
                return at
            if len(row) == len(named) == width - 1 > 1 and any(map(_looks_like_data, following)):
                return at
        return 0

    def _check_names(self, names: list[str], body: list[list[str]], above: list[list[str]]) -> None:
        if any("\ufffd" in name for name in names):
            raise self._wrong_encoding("in its header, " + repr(next(name for name in names if "\ufffd" in name)))
        columns = ([cell for cell in column if cell.strip().lower() not in MISSING] for column in zip(*body))
        numeric = [
            i for i, cells in enumerate(columns) if cells and all(map(_looks_like_data, cells)) and i < len(names)
        ]
        for row in [names, *(row for row in above if len(row) == len(names))]:
            cells = [row[i] for i in numeric if row[i].strip().lower() not in MISSING and row[i] != ROW_NAME]
            if (
                self.settings.header is None
                and cells
                and all(map(_looks_like_data, cells))
                and len(cells) > (row is not names)
            ):
                raise self._fault(
                    f"seems to have no header: its first row has {cells[0]!r} where the name of a column would be. Add "
                    "one, or set header to false (--no-header) to call the columns c1, c2, …; or to true if it is one"
                )
        seen: dict[str, str] = {}
        for name in filter(None, names):
            if name.casefold() in seen:
                raise self._fault(
                    f"has columns {seen[name.casefold()]!r} and {name!r}, whose names differ at most in letter case. "
                    "Spark cannot tell them apart: rename one"
                )
            seen[name.casefold()] = name

    @cached_property
    def _head(self) -> list[str]:
        lines, size = [], 0
        try:
            with io.TextIOWrapper(self._open(), self.settings.encoding, errors="replace", newline="") as text:
                for line in islice(text, _HEAD_LINES + (self.settings.skip_rows or 0)):
                    lines.append(line.removeprefix("\ufeff"))
                    if (size := size + len(line)) > _HEAD_CHARACTERS and len(lines) > 10:
                        break
        except UnicodeError as error:
            raise self._wrong_encoding(f"({error})") from None
        except OSError as error:
            raise self._fault(f"cannot be opened: {error}") from None
        if not lines:
            raise self._fault("is empty")
        if "\0" in lines[0]:
            raise self._wrong_encoding("from its first line, which has zero bytes, as utf-16 does")
        return lines

    def _open(self) -> pa.NativeFile:
        source = self.name if self.content is None else pa.py_buffer(self.content)
        return pa.input_stream(source, compression=_COMPRESSION.get(self.name.lower().rpartition(".")[2]))

    def _text(self, column: str, values: pa.Array) -> pa.Array:
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            example = next(value for value in values.to_pylist() if value.decode(errors="replace").encode() != value)
            raise self._wrong_encoding(f"in column {column!r}, such as {example[:60]!r}") from None

    def _named(self, names: list[str], columns: list[pa.Array]) -> dict[str, pa.Array]:
        blank = pc.match_substring_regex(columns[0], _BLANK)
        if pc.any(blank).as_py():
            blank = reduce(pc.and_, (pc.match_substring_regex(values, _BLANK) for values in columns))
            columns = [values.filter(pc.invert(blank)) for values in columns]
        for i, values in enumerate(columns):
            if not names[i] and len(found := values.filter(pc.invert(pc.match_substring_regex(values, _BLANK)))):
                raise self._fault(f"has no name for column {i + 1}, which holds {found[0].as_py()!r}. Give it one")
        return {name: values for name, values in zip(names, columns) if name}

    def _wrong_encoding(self, where: str) -> CQRError:
        return self._fault(
            f"has bytes that are not {self.settings.encoding} {where}. "
            "Set encoding to the file's own: Excel saves cp1252 or utf-16"
        )

    def _fault(self, what: str) -> CQRError:
        return CQRError(f"{self.name} {what}{'' if what.endswith('?') else '.'}")


def _is_blank(cell: str) -> bool:
    return re.match(_BLANK, cell) is not None


def _looks_like_data(cell: str) -> bool:
    return _DATA.fullmatch(cell.strip()) is not None
