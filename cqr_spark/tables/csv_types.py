"""Deciding each CSV column's type from all of its values, and saying so where they leave doubt."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cqr_spark.checks.validation import fold
from cqr_spark.errors import CQRError
from cqr_spark.tables import csv_values
from cqr_spark.tables.csv_values import READINGS
from cqr_spark.tables.locations import Wanted
from cqr_spark.tables.settings import CsvSettings

log = logging.getLogger("cqr_spark")
_MARKS, _ORDERS, _DATES = (".", ","), ("dmy", "mdy"), ("instant", "ymd", "dmy", "mdy")
_MANY_VALUES = 20
"""With fewer, `4 cylinders` is as good a category as a number."""
_DOUBTS = {
    "mark": "has {value}, whose mark could be decimal or for thousands. Set decimal to '.' or ','.",
    "year": "has {value}, whose year could be first or last. Write it in full, or set day_first.",
    "order": "has {value}, whose day and month could be either way round. Set day_first (--day-first, --no-day-first).",
    "code": "has {value}, which could be a code or a number. Put {name} in categorical or exclude; or in drop_units.",
    "units": "holds numbers with units, such as {value}. Put {name} in drop_units, categorical or exclude.",
    "mixed units": "has {value}, whose unit is not that of other values, here or at fit. Convert them to one unit, "
    "or add it to na_values if it means missing.",
    "number": "should hold numbers, and has {value}. {mend}",
    "date": "should hold dates of one spelling, and has {value}. {mend}",
    "sentinel": "often has {bare}, and nothing else below 0. If that means missing, set na_values to {bare}. If it is "
    "a number like any other, set na_values to NA.",
}
_MEND = "Mend it, add it to na_values if it means missing, or put the column in categorical or exclude."
_TALLIES = {
    **{"year": r"^\d\d-(0[1-9]|1[0-2])-([0-2]\d|3[01])\b", "clock": ":"},
    **{"dashes": r"^[^\pL\pN]+$", "units": csv_values.UNITS},
}
_TYPES = {None: pa.string(), "integer": pa.int64(), "boolean": pa.bool_(), "instant": pa.timestamp("us", "UTC")}


@dataclass
class Evidence:
    """What one column's values show. That of several batches or files adds up."""

    counts: Counter = field(default_factory=Counter)
    """How many values are `present`, how many each reading takes, and a few other tallies."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    """A file and a value: one that each reading does not take, and one for each doubt."""

    @classmethod
    def total(cls, parts: Iterable[dict | None]) -> "Evidence":
        whole = cls()
        for part in filter(None, parts):
            whole.counts.update(part["counts"])
            whole.examples = part["examples"] | whole.examples
        return whole

    def add(self, file: str, name: str, raw: pa.Array, s: CsvSettings) -> None:
        values = _prepared(name, raw, s).drop_null()
        self.counts.update(present=len(values), words=pc.sum(pc.not_equal(raw, ""), min_count=0).as_py() - len(values))
        for unit, value in csv_values.units(raw, s.na_values).items() if name in map(fold, s.drop_units) else []:
            self.examples.setdefault(f"unit {unit}", [file, value])
        if not len(values):
            return

        def note(key: str, which: Any) -> pa.Array:
            if len(found := values.filter(which)):
                self.examples.setdefault(key, [file, found[0].as_py()])
            return found

        def read(key: str) -> pa.Array:
            # Trying a reading on a few values first spares most columns most readings.
            likely = READINGS[key](values[:64]).null_count < min(len(values), 64)
            parsed = READINGS[key](values) if likely else pa.nulls(len(values))
            self.counts[key] += len(values) - len(note(key, parsed.is_null()))
            return parsed

        def tally(key: str, pattern: str) -> pa.Array:
            self.counts[key] += len(found := note(key, pc.match_substring_regex(values, pattern)))
            return found

        parsed = {key: read(key) for key in ("integer", *_MARKS)}
        if whole := [parsed[mark] for mark in _MARKS if not parsed[mark].null_count]:
            self.counts["long"] += (
                pc.sum(pc.match_substring_regex(tally("code", r"^(0\d+|\d{19,})$"), "^[^0]")).as_py() or 0
            )
            self.counts.update(f"width {width}" for width in pc.min_max(pc.binary_length(values)).as_py().values())
            if len(decimals := values.filter(pc.match_substring(values, "."))) and not parsed["."].null_count:
                self.counts["twins"] += len(spelt := decimals.unique()) - len(READINGS["."](spelt).unique())
            least, negative = pc.min(whole[0]).as_py(), whole[0].filter(pc.less(whole[0], 0))
            if len(negative) and pc.max(negative).as_py() == least and least % 1 == 0 and least <= -99:
                self.counts["sentinel"] += len(negative)
                self.examples["sentinel"] = [file, f"{least:.0f}"]
            self.counts["negative"] += len(negative)
        else:
            parsed |= {key: read(key) for key in ("boolean", *_DATES)}
            amounts = len(tally("amounts", csv_values.AMOUNT).unique())
            self.counts.update(varied=amounts > _MANY_VALUES, wordy=len(values.unique()) - amounts > 5)
            for key, pattern in _TALLIES.items():
                tally(key, pattern)
        for key, (first, second) in (("mark", _MARKS), ("order", _ORDERS)):
            if first in parsed and parsed[first].type == parsed[second].type != pa.null():
                note(key, pc.not_equal(parsed[first], parsed[second]))

    def takes_all(self, reading: str) -> bool:
        return self.counts[reading] == self.counts["present"] > 0


@dataclass(frozen=True)
class CsvColumn:
    name: str
    reading: str | None
    """A key of `READINGS`, or None for text."""
    type: pa.DataType

    def convert(self, raw: pa.Array, s: CsvSettings) -> pa.Array:
        if self.reading is None:
            return pc.if_else(pc.equal(raw, ""), None, raw)
        return READINGS[self.reading](_prepared(fold(self.name), raw, s)).cast(self.type)


class _Doubt(Exception):
    """Holds a key of `_DOUBTS`, and that of the example if it is another."""


def _prepared(name: str, raw: pa.Array, s: CsvSettings) -> pa.Array:
    values = csv_values.present(raw, s.na_values)
    return csv_values.without_units(values) if name in map(fold, s.drop_units) else values


def decide_types(evidence: dict[str, Evidence], wanted: Wanted, s: CsvSettings, memory: dict) -> list[CsvColumn]:
    """Give each column a type, and add to `memory` the units, decimal marks and orders of dates that were found.

    Doubt about a column that the job reads is an error. Any other column is then left as the text that it was.
    """
    shown = {rivals: _only(evidence, *rivals) for rivals in (_MARKS, _ORDERS)}
    columns, settled = [], {}
    for name, found in evidence.items():
        own, role = fold(name), "number" if fold(name) in map(fold, s.drop_units) and wanted(name) else wanted(name)
        before = memory.get("readings", {}).get(own)
        try:
            settled[f"unit of {own}"] = _unit(found, memory.get("readings", {}).get(f"unit of {own}"))
            mark, order = [_likely(rivals, shown[rivals], before, found, s, memory) for rivals in (_MARKS, _ORDERS)]
            reading = settled[own] = _reading(found, role, mark, order, "order" in memory, s)
            _check_sentinel(found, role if reading else None, s)
        except _Doubt as doubt:
            reading, (file, value) = None, found.examples[doubt.args[-1]]
            if wanted(name) not in (None, "text", "group"):
                words = _DOUBTS[doubt.args[0]].format(value=repr(value), bare=value, name=repr(name), mend=_MEND)
                raise CQRError(f"In {file}, column {name!r} {words}") from None
        # As ids, 1.1 and 1.10 differ.
        as_id = role == "text" and (found.counts["words"] or reading not in ("integer", ",", "boolean", "ymd"))
        reading = None if as_id or (role == "group" and found.counts["twins"]) else reading
        dated = pa.timestamp("us") if found.counts["clock"] else pa.date32()
        columns.append(CsvColumn(name, reading, _TYPES.get(reading, pa.float64() if reading in _MARKS else dated)))
    used = {"decimal": {*settled.values()} & {*_MARKS}, "order": {*settled.values()} & {*_ORDERS}}
    memory |= {key: found.pop() for key, found in used.items() if len(found) == 1}
    memory["readings"] = memory.get("readings", {}) | {key: value for key, value in settled.items() if value}
    return columns


def _only(evidence: dict[str, Evidence], first: str, second: str) -> str | None:
    """The one of two rival readings that some column needs, if no column needs the other."""
    needed = {one.takes_all(first) for one in evidence.values() if one.takes_all(first) != one.takes_all(second)}
    return (first if needed.pop() else second) if len(needed) == 1 else None


def _likely(rivals: tuple, shown: str | None, before: Any, found: Evidence, s: CsvSettings, memory: dict) -> str | None:
    """Which of two readings that both take a column is meant: by the file's other columns, and by the files before."""
    before = before if before in rivals else memory.get("decimal" if rivals == _MARKS else "order")
    if before and (rivals == _ORDERS or memory.get("sep", s.sep) == s.sep):
        return before if shown in (None, before) else None
    # Without other evidence 1.234 is a decimal, unless semicolons suggest a country that writes thousands so.
    # Between commas, another column's "1,2" is too little to say otherwise: it may be a list.
    if rivals == _MARKS and "," not in found.examples.get("mark", ",,")[1] and s.sep != ";":
        return None if (shown, s.sep) == (",", ",") else shown or (None if before == "," else ".")
    return shown


def _unit(found: Evidence, before: str | None) -> str | None:
    """The one unit of a column in `drop_units`. A bare number is taken to be in it, unless it is a multiple."""
    units = [key.removeprefix("unit ") for key in found.examples if key.startswith("unit ")]
    unit = before or next(filter(None, units), None)
    for other in units:
        if other != (unit or "") and (other or csv_values.is_multiple(unit or "")):
            raise _Doubt("mixed units", f"unit {other}")
    return unit


def _reading(
    found: Evidence, role: str | None, mark: str | None, order: str | None, dated: bool, s: CsvSettings
) -> str | None:
    """`mark` and `order` settle a tie. `dated` says that an earlier file had its years last."""
    counts, takes_all, present = found.counts, found.takes_all, found.counts["present"]
    if not present:
        return {"number": ".", "time": "ymd"}.get(role or "")
    marks = [one for one in _MARKS if s.decimal in (None, one)]
    orders = list(_ORDERS) if s.day_first is None else [_ORDERS[not s.day_first]]
    if counts["code"] and role != "number" and any(map(takes_all, marks)):
        # Codes have one width, and many start with 0. Among numbers of any width, a rare 05 is only a 5.
        one_width, common = sum(key.startswith("width") for key in counts) == 1, counts["code"] >= present / 20
        if counts["long"] or role != "any" or (one_width and common):
            return None
        if one_width or common:
            raise _Doubt("code")
    fits = [one for one in ("integer", *marks, "boolean", "instant", "ymd", *orders) if takes_all(one)]
    if fits[:2] == list(_MARKS) and "mark" in found.examples:
        return mark or _doubt("mark")
    if {*fits} & {*_ORDERS} and takes_all("year") and s.day_first is None and not dated:
        raise _Doubt("year")
    if fits == list(_ORDERS) and "order" in found.examples:
        return order or _doubt("order")
    if fits:
        return fits[0]
    best, filled = max(marks, key=counts.__getitem__), present - counts["dashes"]
    if counts["amounts"] > 0.8 * filled > counts[best] and (counts["varied"] or counts[best] or role == "number"):
        raise _Doubt("units" if counts["units"] > 0.8 * filled else "number", best)
    if counts[best] > filled / 2 or role == "number" or (counts["varied"] and not counts["wordy"]):
        raise _Doubt("number", best)
    best = max(["instant", "ymd", *orders], key=counts.__getitem__)
    return _doubt("date", best) if counts[best] > 0.9 * filled or role == "time" else None


def _doubt(*keys: str) -> str:
    raise _Doubt(*keys)


def _check_sentinel(found: Evidence, role: str | None, s: CsvSettings) -> None:
    """One far negative number, such as -999, that is common and the only one, is likely to mean missing."""
    counts = found.counts
    if role in ("any", "number") and counts["negative"] == counts["sentinel"] > max(counts["present"] / 100, 5):
        if "na_values" not in s.model_fields_set:
            raise _Doubt("sentinel")
        file, value = found.examples["sentinel"]
        log.warning(f"In {file}, a column often has {value}. If that means missing, put it in na_values.")
