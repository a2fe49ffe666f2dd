"""Deciding each CSV column's type from all of its values, and saying so where they leave doubt."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cqr_spark.errors import CQRError
from cqr_spark.quantile_models.columns import fold
from cqr_spark.tables import csv_values
from cqr_spark.tables.csv_values import READINGS
from cqr_spark.tables.settings import CsvSettings

log = logging.getLogger("cqr_spark")
_DATES = ("instant", "ymd", "dmy", "mdy")
_SHORT_ISO = r"^\d\d-(0[1-9]|1[0-2])-([0-2]\d|3[01])\b"
_MANY_VALUES = 20
"""With fewer, `4 cylinders` is as good a category as a number."""


@dataclass
class Evidence:
    """What one column's values show. That of several batches or files adds up."""

    counts: Counter = field(default_factory=Counter)
    """How many values are `present`, how many each reading takes, and a few other tallies."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    """A file and a value: one that each reading does not take, and one for each other tally."""

    def merge(self, other: "Evidence") -> None:
        self.counts.update(other.counts)
        self.examples = other.examples | self.examples

    def add(self, file: str, name: str, raw: pa.Array, s: CsvSettings) -> None:
        values = _prepared(name, raw, s).drop_null()
        self.counts.update(present=len(values), words=pc.sum(pc.not_equal(raw, ""), min_count=0).as_py() - len(values))
        if not len(values):
            return

        def note(key: str, which: Any) -> None:
            if key not in self.examples and len(found := values.filter(which)):
                self.examples[key] = [file, found[0].as_py()]

        def read(key: str, reading: csv_values.Reading) -> pa.Array | None:
            # Trying a reading on a few values first spares most columns most readings.
            parsed = reading(values) if reading(values[:64]).null_count < min(len(values), 64) else None
            self.counts[key] += 0 if parsed is None else len(values) - parsed.null_count
            note(key, pa.repeat(True, len(values)) if parsed is None else parsed.is_null())
            return parsed

        parsed = {key: read(key, READINGS[key]) for key in ("integer", ".", ",")}
        whole = [found for found in (parsed["."], parsed[","]) if found is not None and not found.null_count]
        if whole:
            self.counts["code"] += len(values) - csv_values.codes(values).null_count
            least, negative = pc.min(whole[0]).as_py(), whole[0].filter(pc.less(whole[0], 0))
            if len(negative) and pc.max(negative).as_py() == least and least % 1 == 0 and least <= -99:
                self.counts["sentinel"] += len(negative)
                self.examples["sentinel"] = [file, f"{least:.0f}"]
            self.counts["negative"] += len(negative)
        else:
            parsed |= {key: read(key, READINGS[key]) for key in ("boolean", *_DATES)}
            read("units", lambda own: READINGS["."](pc.replace_substring(csv_values.without_units(own), ",", "")))
            self.counts["varied"] += pc.count_distinct(values).as_py() > _MANY_VALUES
            self.counts["yy-mm-dd"] += pc.sum(pc.match_substring_regex(values, _SHORT_ISO)).as_py()
            self.counts["clock"] += pc.any(pc.match_substring(values, ":")).as_py()
        for first, second in ((".", ","), ("dmy", "mdy")):
            if parsed.get(first) is not None and parsed.get(second) is not None:
                note(f"{first} or {second}", pc.not_equal(parsed[first], parsed[second]))

    def takes_all(self, reading: str) -> bool:
        return self.counts[reading] == self.counts["present"] > 0

    @property
    def has_sentinel(self) -> bool:
        """Whether one far negative number, such as -999, is the only one, and is common."""
        return self.counts["negative"] == self.counts["sentinel"] > max(self.counts["present"] / 100, 5)


@dataclass(frozen=True)
class CsvColumn:
    name: str
    reading: str | None
    """A key of `READINGS`, or None for text."""
    type: pa.DataType

    def convert(self, raw: pa.Array, s: CsvSettings) -> pa.Array:
        if self.reading is None:
            return pc.if_else(pc.equal(raw, ""), None, raw)
        return READINGS[self.reading](_prepared(self.name, raw, s)).cast(self.type)


def _prepared(name: str, raw: pa.Array, s: CsvSettings) -> pa.Array:
    values = csv_values.present(raw, s.na_values)
    return csv_values.without_units(values) if fold(name) in map(fold, s.drop_units) else values


def decide_types(evidence: dict[str, Evidence], wanted: dict[str, str | None], s: CsvSettings) -> list[CsvColumn]:
    """`wanted` says how the job reads each column: as a `number`, `time`, `text`, in `any` way, as a `group`
    (any way, or else text), or (None) not at all.

    Doubt about a column that the job reads is an error. Any other column is then left as the text that it was.
    """
    mark = s.decimal or _only(evidence, ".", ",")
    order = {True: "dmy", False: "mdy", None: _only(evidence, "dmy", "mdy")}[s.day_first]
    columns = []
    for name, found in evidence.items():
        reading, doubt = _reading(found, wanted[name], mark, order, s)
        if doubt and wanted[name] not in (None, "text", "group"):
            key, what = doubt
            file, value = found.examples[key]
            raise CQRError(f"In {file}, column {name!r} " + what.format(value=repr(value), name=repr(name)))
        if wanted[name] == "text" and (found.counts["words"] or reading not in ("integer", ",", "boolean", "ymd")):
            reading = None  # As ids, 1.1 and 1.10 differ.
        if reading and wanted[name] in ("any", "number") and found.has_sentinel:
            file, value = found.examples["sentinel"]
            words = (
                f"In {file}, column {name!r} often has {value}, and nothing else below 0. If that means missing, "
                f"set na_values to {value}."
            )
            if "na_values" not in s.model_fields_set:
                raise CQRError(f"{words} If it is a number like any other, set na_values to NA.")
            log.warning(words)
        columns.append(CsvColumn(name, reading, _type(reading, found)))
    return columns


def _only(evidence: dict[str, Evidence], first: str, second: str) -> str | None:
    """The one of two rival readings that some column needs, if no column needs the other."""
    needed = {
        first if one.takes_all(first) else second
        for one in evidence.values()
        if one.takes_all(first) != one.takes_all(second)
    }
    return needed.pop() if len(needed) == 1 else None


def _reading(
    found: Evidence, wanted: str | None, mark: str | None, order: str | None, s: CsvSettings
) -> tuple[str | None, tuple[str, str] | None]:
    """The column's reading; or the example and the words that say why there is none."""
    counts, takes_all = found.counts, found.takes_all
    if not counts["present"]:
        return {"number": ".", "time": "ymd"}.get(wanted or ""), None
    if counts["code"] and wanted != "number":
        return None, None
    marks = [one for one in (".", ",") if takes_all(one) and s.decimal in (None, one)]
    orders = [one for one in ("dmy", "mdy") if takes_all(one) and (s.day_first is None or one == order)]
    if takes_all("integer"):
        return "integer", None
    if len(marks) == 2 and ". or ," in found.examples:
        # Without other evidence 1.234 is a decimal, unless semicolons suggest a country that writes thousands so.
        # Between commas, another column's "1,2" is too little to say otherwise: it may be a list.
        if "," not in found.examples[". or ,"][1] and s.sep != ";":
            mark = None if (mark, s.sep) == (",", ",") else mark or "."
        if mark is None:
            return None, (
                ". or ,",
                "has {value}, whose mark could be decimal or for thousands. Set decimal to '.' or ','.",
            )
        return mark, None
    if orders and takes_all("yy-mm-dd") and s.day_first is None:
        return None, ("ymd", "has {value}, whose year could be first or last. Write it in full, or set day_first.")
    if len(orders) == 2 and "dmy or mdy" in found.examples and not takes_all("ymd"):
        words = (
            "has {value}, whose day and month could be either way round. Set day_first (--day-first, --no-day-first)."
        )
        return (order, None) if order else (None, ("dmy or mdy", words))
    if readings := marks + [one for one in ("boolean", "instant", "ymd") if takes_all(one)] + orders:
        return readings[0], None

    ways_out = "Mend it, add it to na_values if it means missing, or put {name} in categorical or exclude."
    best = max([s.decimal] if s.decimal else [".", ","], key=lambda one: counts[one])
    if counts["units"] > 0.8 * counts["present"] > counts[best] and (counts["varied"] or wanted == "number"):
        return None, (
            best,
            "holds numbers with units, such as {value}. Put {name} in drop_units, categorical or exclude.",
        )
    if counts[best] > counts["present"] / 2 or wanted == "number":
        return None, (best, "should hold numbers, and has {value}. " + ways_out)
    best = max(
        (one for one in _DATES if s.day_first is None or one in (order, "ymd", "instant")), key=lambda one: counts[one]
    )
    if counts[best] > 0.9 * counts["present"] or wanted == "time":
        return None, (best, "should hold dates of one spelling, and has {value}. " + ways_out)
    return None, None


def _type(reading: str | None, found: Evidence) -> pa.DataType:
    if reading in ("ymd", "dmy", "mdy"):
        return pa.timestamp("us") if found.counts["clock"] else pa.date32()
    types = {None: pa.string(), "integer": pa.int64(), "boolean": pa.bool_(), "instant": pa.timestamp("us", "UTC")}
    return types.get(reading, pa.float64())
