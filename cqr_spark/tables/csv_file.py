"""One delimited file as batches of text, whatever lies above its header or between its rows."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import chain, islice, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cqr_spark.checks.validation import fold
from cqr_spark.errors import CQRError
from cqr_spark.tables.csv_values import MISSING
from cqr_spark.tables.settings import CsvSettings
from cqr_spark.tables.summary_rows import find_summary

ROW_NAME = "_row"
_BLANK = r"^[\s,;]*$"
_DATA = re.compile(r"\s*([-+]?[\d.,]*\d([eE][-+]?\d+)?|\d+[-/.]\d+[-/.]\d+.*)\s*")
_BLOCK = 1 << 23


class MustBeWhole(Exception):
    """A span shows a line end within a value, or a fault. Either may only mean that it was cut inside a row."""


@dataclass(frozen=True)
class CsvFile:
    name: str
    path: str
    """Where this process can open it."""
    settings: CsvSettings
    span: tuple[int, int] | None = None
    """The bytes whose rows to read, if not all."""
    left_out: list[str] = field(default_factory=list)

    @cached_property
    def separator(self) -> str:
        if declared := self.settings.sep or "".join(re.findall(r"^sep=(.)\s*$", self._head[0])):
            return declared
        from clevercsv import Detector

        sample = "".join(self._head[: max(5, min(60, 100_000 // max(map(len, self._head))))])
        dialect = Detector().detect(sample.replace("\0", ""), delimiters=[",", ";", "\t", "|"], method="consistency")
        return (dialect and dialect.delimiter) or ","

    @cached_property
    def layout(self) -> tuple[list[str], int, list[str]]:
        """The columns' names ("" where one has none), the number of lines above the data, and the title lines."""
        skip = self.settings.skip_rows or 0
        reader = csv.reader(self._head[skip:], delimiter=self.separator, skipinitialspace=True)
        rows = [(skip + reader.line_num, row) for row in self._parsed(reader) if _filled(row)]
        if not rows:
            raise self._fault("has no rows")
        body = [row for _, row in rows[len(rows) // 2 :]]
        width = Counter(map(len, body)).most_common(1)[0][0]
        if self.settings.header is False:
            return [f"c{i + 1}" for i in range(width)], skip, [line.strip() for line in self._head[:skip]]

        filled = set().union(*(_filled(row[:width]) for row in body))
        at = 0 if self.settings.skip_rows is not None else _find_header([row for _, row in rows], filled, width)
        names = [name.strip() if _filled([name]) else "" for name in rows[at][1]]
        if len(names) == width - 1 and width - 1 in filled and len({row[0] for row in body}) == len(body):
            names.insert(0, "")  # R's write.table gives the row names no place in the header.
        while len(names) > width and not names[-1]:
            names.pop()
        names += [""] * (width - len(names) if len(names) > max(filled) else 0)
        names[0] = names[0] or (ROW_NAME if 0 in filled else "")
        self._check_names(names, [row for _, row in rows[at + 1 :]], [row for _, row in rows[:at]])
        return names, rows[at][0], [self.separator.join(row).strip(" ,;\t") for _, row in rows[:at]]

    def _tables(self, check_quotes: bool) -> Iterator[pa.Table]:
        (names, skip, _), ragged, (start, stop) = self.layout, [], self.span or (0, 0)
        skip *= not start

        def on_ragged(row: Any) -> str:
            ragged.extend([row] if _filled([row.text]) else [])
            return "error" if ragged else "skip"

        numbered = [str(i) for i in range(len(names))]
        read = arrow_csv.ReadOptions(
            use_threads=False, block_size=_BLOCK, skip_rows=skip, column_names=numbered, encoding=self.settings.encoding
        )
        parse = arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged)
        convert = arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.binary()))
        try:
            source = pa.OSFile(self.path).get_stream(start, stop - start) if self.span else self._open()
            for batch in arrow_csv.open_csv(source, read, parse, convert):
                if check_quotes and any(pc.any(pc.match_substring(values, "\n")).as_py() for values in batch.columns):
                    check_quotes = self._check_quotes()
                yield self._named(names, [self._text(*column) for column in zip(names, batch.columns)])
        except UnicodeError as error:
            raise self._wrong_encoding(f"({error})") from None
        except (pa.ArrowInvalid, OSError) as error:
            if ragged:
                found = f"has a row of {ragged[0].actual_columns} values where there are {len(names)} columns"
                raise self._fault(f"{found}: {ragged[0].text[:200]!r}. Mend the row, or set sep or skip_rows") from None
            if "Empty CSV" not in str(error):
                raise self._fault(f"cannot be read ({error}). It is damaged, or a quote is left open") from None

    def decodes(self) -> bool:
        with suppress(CQRError):
            return not any("\ufffd" in line or "\0" in line for line in self._lines())
        return False

    def _check_quotes(self) -> bool:
        """A stray quote makes one value of all the rows up to the next. Arrow allows that, and Python's reader not."""
        if self.span:
            raise MustBeWhole
        (names, skip, _), sep = self.layout, self.separator
        reader = csv.reader(islice(self._lines(), skip, None), delimiter=sep, strict=True)
        for row in self._parsed(reader):
            lines = sep.join(row).splitlines()
            if sum(line.count(sep) == len(names) - 1 for line in lines) > max(len(lines) / 2, 1):
                found = f"has a quote that joins what look like {len(lines):,} rows, from {lines[0][:60]!r}"
                raise self._fault(f"{found}. Mend it; or, if they are one value, set multiline")
        return False

    def _parsed(self, reader: Any) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), _BLOCK))
        row: list[str] = []
        try:
            for row in reader:
                yield row
        except csv.Error:
            raise self._fault(f"has a quote that is not closed, after the row {str(row)[:100]}. Mend it") from None

    def _check_names(self, names: list[str], body: list[list[str]], above: list[list[str]]) -> None:
        if unreadable := [name for name in names if "\ufffd" in name]:
            raise self._wrong_encoding(f"in its header, {unreadable[0]!r}")
        columns = ([cell for cell in column if cell.strip().lower() not in MISSING] for column in zip(*body))
        numeric = [i for i, cells in zip(range(len(names)), columns) if cells and all(map(_DATA.fullmatch, cells))]
        for row in [names, *(row for row in above if len(row) == len(names))] * (self.settings.header is None):
            cells = [row[i] for i in numeric if row[i].strip().lower() not in MISSING and row[i] != ROW_NAME]
            if len(cells) > (row is not names) and all(map(_DATA.fullmatch, cells)):
                raise self._fault(
                    f"seems to have no header: its first row has {cells[0]!r} where the name of a column would be. Add "
                    "one, or set header to false (--no-header) to call the columns c1, c2, …; or to true if it is one"
                )
        counts = Counter(name.casefold() for name in names if name)
        if alike := sorted((name for name in names if counts[name.casefold()] > 1), key=str.casefold):
            raise self._fault(f"has columns {alike[0]!r} and {alike[1]!r}, which Spark cannot tell apart. Rename one")

    @cached_property
    def _head(self) -> list[str]:
        lines, size = [], 0
        for line in islice(self._lines(), 200 + (self.settings.skip_rows or 0)):
            lines.append(line.removeprefix("\ufeff"))
            if (size := size + len(line)) > 2_000_000 and len(lines) > 10:
                break
        if not lines or "\0" in lines[0]:
            raise self._wrong_encoding("but zero bytes, as utf-16 has") if lines else self._fault("is empty")
        return lines

    def _lines(self) -> Iterator[str]:
        try:
            with io.TextIOWrapper(self._open(), self.settings.encoding, errors="replace", newline="") as text:
                yield from text
        except UnicodeError as error:
            raise self._wrong_encoding(f"({error})") from None
        except OSError as error:
            raise self._fault(f"cannot be opened: {error}") from None

    def _open(self) -> pa.NativeFile:
        ending = self.path.lower().rpartition(".")[2]
        return pa.input_stream(self.path, compression={"gz": "gzip", "bz2": "bz2", "zst": "zstd"}.get(ending))

    def _text(self, column: str, values: pa.Array) -> pa.Array:
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            example = next(value for value in values.to_pylist() if value.decode(errors="replace").encode() != value)
            raise self._wrong_encoding(f"in column {column!r}, such as {example[:60]!r}") from None

    def _named(self, names: list[str], columns: list[pa.Array]) -> pa.Table:
        for i, values in enumerate(columns):
            if not names[i] and len(found := values.filter(pc.invert(pc.match_substring_regex(values, _BLANK)))):
                raise self._fault(f"has no name for column {i + 1}, which holds {found[0].as_py()!r}. Give it one")
        table = pa.table({fold(name): values for name, values in zip(names, columns) if name})
        if pc.any(pc.match_substring_regex(table[0], _BLANK)).as_py():
            table = table.filter(pc.invert(reduce(pc.and_, (pc.match_substring_regex(one, _BLANK) for one in table))))
        return table

    def batches(self, check_quotes: bool) -> Iterator[pa.Table]:
        """Yield the rows of data, as text. Rows with no value are passed over, and so are empty nameless columns."""
        if self.span and (self.settings.multiline or b"\n".decode(self.settings.encoding, "replace") != "\n"):
            raise MustBeWhole
        try:
            yield from self._rows(check_quotes and not self.settings.multiline)
        except CQRError:
            if self.span and check_quotes:
                raise MustBeWhole from None
            raise

    def _rows(self, check_quotes: bool) -> Iterator[pa.Table]:
        s, has_end = self.settings, not self.span or self.span[1] == os.path.getsize(self.path)
        for i, (table, following) in enumerate(pairwise(chain(self._tables(check_quotes), [None]))):
            if table is not None and following is None and has_end and s.drop_total is not False:
                at, label, proved = find_summary(table, i == 0 and not self.span) or (len(table), None, True)
                if label is not None and not (s.drop_total and (proved or "drop_total" in s.model_fields_set)):
                    way_out = "Set drop_total to leave it out (--drop-total) or to keep it (--no-drop-total)"
                    raise self._fault(f"ends with a row marked {label!r}, like a summary. {way_out}")
                self.left_out.extend([f"the last {len(table) - at} row(s), from {label!r}"] * (label is not None))
                table = table.slice(0, at)
            yield table

    def _wrong_encoding(self, where: str) -> CQRError:
        way_out = "Set encoding to the file's own: Excel saves cp1252 or utf-16"
        return self._fault(f"has bytes that are not {self.settings.encoding} {where}. {way_out}")

    def _fault(self, what: str) -> CQRError:
        return CQRError(f"{self.name} {what}.")


def _find_header(rows: list[list[str]], filled: set[int], width: int) -> int:
    """The first row that names nearly every column. A title or a note names one or two."""
    for at, (row, following) in enumerate(zip(rows[: len(rows) // 2 + 1], [*rows[1:], []])):
        named = _filled(row)
        if len(filled - named - {0}) <= len(filled) // 5 and (len(named) > 1 or len(row) == width or width == 1):
            return at
        if len(row) == len(named) == width - 1 > 1 and any(map(_DATA.fullmatch, following)):
            return at
    return 0


def _filled(row: list[str]) -> set[int]:
    return {i for i, cell in enumerate(row) if not re.match(_BLANK, cell)}
