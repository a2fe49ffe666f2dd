"""The ways that text can be read as numbers, booleans and dates. Each gives null where it does not apply."""

import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "?", "\\n"]
Reading = Callable[[pa.Array], pa.Array]

_SPACE = "[ '\u00a0\u202f]"
_UNITS = r"^[$€£¥₹]?\s*([-+]?[\d.,]*\d)\s*[^\d]{0,12}$"
_MONTH_NAME = "[A-Za-z]{3,9}"


def present(values: pa.Array, more_missing: list[str]) -> pa.Array:
    """Trimmed, with null for every spelling of a missing value."""
    trimmed = pc.utf8_trim_whitespace(values)
    words = pa.array([*MISSING, *(word.lower() for word in more_missing)])
    missing = pc.is_in(pc.ascii_lower(trimmed), words)
    if whole := [word for word in more_missing if re.fullmatch(r"-?\d+", word)]:  # -200 is also -200.0 and -200,0.
        missing = pc.or_(missing, pc.match_substring_regex(trimmed, rf"^({'|'.join(whole)})(\.0*|,00?)$"))
    return pc.if_else(missing, None, trimmed)


def _matching(values: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(values, pattern), values, None)


def integers(values: pa.Array) -> pa.Array:
    return pc.utf8_ltrim(_matching(values, r"^[-+]?\d{1,18}$"), "+").cast(pa.int64())


def codes(values: pa.Array) -> pa.Array:
    """Digits that a number would not give back: a leading zero, or more than a 64-bit integer holds."""
    return _matching(values, r"^(0\d+|\d{19,})$")


def numbers(values: pa.Array, mark: str) -> pa.Array:
    """With `mark` as the decimal mark, and the other mark or a space between thousands."""
    if mark == ".":
        try:
            return values.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    thousands = f"(?:{re.escape(',' if mark == '.' else '.')}|{_SPACE})"
    whole, fraction = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)", re.escape(mark)
    values = pc.replace_substring(values, "−", "-")
    values = _matching(values, rf"^[-+]?(({whole}({fraction}\d*)?|{fraction}\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))$")
    return pc.replace_substring(pc.replace_substring_regex(values, thousands, ""), mark, ".").cast(pa.float64())


def without_units(values: pa.Array) -> pa.Array:
    """`74 bhp` as `74`. A unit with no number, `bhp`, is missing."""
    return pc.replace_substring_regex(_matching(values, r"\d"), _UNITS, r"\1")


def booleans(values: pa.Array) -> pa.Array:
    return pc.equal(pc.ascii_lower(_matching(values, "^(?i:true|false)$")), "true")


def instants(values: pa.Array) -> pa.Array:
    """ISO 8601 with an offset from UTC."""
    dated = _matching(values, r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")
    dated = pc.replace_substring_regex(pc.replace_substring(dated, "UTC", "Z"), r" ([-+Z])", r"\1")
    try:
        return pc.replace_substring_regex(dated, r"(\.\d{6})\d+", r"\1").cast(pa.timestamp("us", "UTC"))
    except pa.ArrowInvalid:  # A thirteenth month, say.
        return pa.nulls(len(values), pa.timestamp("us", "UTC"))


def times(values: pa.Array, order: str) -> pa.Array:
    """Dates whose parts come in `order` (`ymd`, `dmy` or `mdy`), with or without a time of day."""
    parts = {"y": r"(?P<y>\d{4})" if order == "ymd" else r"(?P<y>\d{4}|\d\d)", "d": r"(?P<d>\d\d?)"}
    parts["m"] = rf"(?P<m>\d\d?|{_MONTH_NAME})"
    first, second, third = (parts[part] for part in order)
    gap = "(?:[-/. ]|, |\\. )"
    date = f"{first}{gap}{second}(?:{gap}{third}){'?' if order == 'ymd' else ''}"
    clock = r"(?:(?:T|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?P<f>\.\d{1,6})?\d*)? ?(?P<p>[AaPp][Mm])?)?"
    found = pc.extract_regex(values, f"^{date}{clock}$")
    part = {name: pc.struct_field(found, name) for name in "ymdHMSfp"}
    if not (len(found) - found.null_count):
        return pa.nulls(len(values), pa.timestamp("us"))

    def number(name: str, default: str) -> pa.Array:
        return pc.if_else(pc.equal(part[name], ""), default, part[name]).cast(pa.int64())

    months = pa.array(
        [
            *["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
            *(f"{m:02}" for m in range(1, 13)),
        ]
    )
    named = pc.index_in(pc.utf8_lpad(pc.ascii_lower(pc.utf8_slice_codeunits(part["m"], 0, 3)), 2, "0"), months)
    year, day, hour = number("y", "0"), number("d", "1"), number("H", "0")
    year = pc.if_else(pc.less(year, 100), pc.add(year, pc.if_else(pc.less(year, 69), 2000, 1900)), year)
    twelve_hour, pm = pc.not_equal(part["p"], ""), pc.equal(pc.ascii_lower(part["p"]), "pm")
    hour = pc.add(pc.if_else(pc.and_(twelve_hour, pc.equal(hour, 12)), 0, hour), pc.if_else(pm, 12, 0))
    month = pc.if_else(pc.less(named, 12), pc.add(named, 1), pc.subtract(named, 11))
    spelt = [value.cast(pa.string()) for value in (year, month, day, hour, number("M", "0"), number("S", "0"))]
    parsed = pc.strptime(pc.binary_join_element_wise(*spelt, " "), "%Y %m %d %H %M %S", "us", error_is_null=True)
    parsed = pc.if_else(pc.equal(pc.day(parsed), day), parsed, None)  # strptime would roll 31 February into March.
    fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(part["f"], 1, 7), 6, "0").cast(pa.int64())
    return pc.add(parsed, fraction.cast(pa.duration("us")))


READINGS: dict[str, Reading] = {
    "integer": integers,
    ".": partial(numbers, mark="."),
    ",": partial(numbers, mark=","),
    "boolean": booleans,
    "instant": instants,
    **{order: partial(times, order=order) for order in ("ymd", "dmy", "mdy")},
}
