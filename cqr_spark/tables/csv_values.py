"""The ways that text can be read as numbers, booleans and dates. Each gives null where it does not apply."""

import re
from collections.abc import Callable
from functools import partial
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "?", "\\n"]
Reading = Callable[[pa.Array], pa.Array]

_SPACE = "[ '\u00a0\u202f]"
_CURRENCY = r"\pL{0,2}\p{Sc}|USD|EUR|GBP|CHF|Rs\.?"
UNITS = rf"^([-+−]?)\s*({_CURRENCY})?\s*([-+]?[\d.,]*\d)\s*([\pL\p{{Sc}}%°'\"/]\D{{0,12}})?$"
AMOUNT = rf"^[-+−<>≤≥=~(\s]*({_CURRENCY})?[-+\s]*[\d.,]*\d\D{{0,13}}$"
"""A number, whatever signs, brackets and units stand around it."""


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
    return pc.replace_substring_regex(_matching(values, r"\d"), UNITS, r"\1\3")


def units(raw: pa.Array, more_missing: list[str]) -> dict[str, str]:
    """A value for each unit, with "" for none. Plurals and letter case are ignored, but for mW and MW, or Mb and MB."""
    values = _matching(present(raw, more_missing), rf"{UNITS}|^\D+$").drop_null()
    spelt = pc.replace_substring_regex(values, UNITS, r"\2\4")
    found = {unit: values[pc.index(spelt, unit).as_py()].as_py() for unit in spelt.unique()[:20].to_pylist()}
    return {
        re.sub(r"(?<=..)s?\.?$", "", re.sub(r"(?!^M|(?<=^[kKMGT])B).", lambda c: c[0].lower(), u)): v
        for u, v in found.items()
    }


def is_multiple(unit: str) -> bool:
    return bool(
        re.fullmatch(r"(?i)\W*(k|m|b|mm|mn|bn|thousand|million|billion|mio|mrd|tsd|lakh|lac|cr|crore|%)\W*", unit)
    )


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
    year = r"(?P<y>\d{4})" if order == "ymd" else r"(?P<y>\d{4}|\d\d)"
    first, second, third = ({"y": year, "m": r"(?P<m>\d\d?|[A-Za-z]{3,9})", "d": r"(?P<d>\d\d?)"}[c] for c in order)
    gap = "(?:[-/. ]|, |\\. )"
    date = f"{first}{gap}{second}(?:{gap}{third}){'?' if order == 'ymd' else ''}"
    clock = r"(?:(?:T|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:\.(?P<f>\d{1,6})\d*)?)? ?(?P<p>[AaPp][Mm])?)?"
    found, parsed = pc.extract_regex(values, f"^{date}{clock}$"), pa.nulls(len(values), pa.timestamp("us"))
    part = {name: pc.struct_field(found, name) for name in "ymdHMSfp"}
    part |= {name: pc.if_else(pc.equal(part[name], ""), default, part[name]) for name, default in zip("dHMS", "1000")}
    spelt = pc.binary_join_element_wise(pc.utf8_slice_codeunits(part["m"], 0, 3), *(part[c] for c in "ydHMSp"), "|")
    for form in product(["%m", "%b"], ["%y", "%Y"], ["%d"], ["%H|%M|%S|", "%I|%M|%S|%p"]):
        if parsed.null_count > found.null_count:
            parsed = pc.coalesce(parsed, pc.strptime(spelt, "|".join(form), "us", error_is_null=True))
    parsed = pc.if_else(pc.equal(pc.day(parsed), part["d"].cast(pa.int64())), parsed, None)  # Not 31 February.
    return pc.add(parsed, pc.utf8_rpad(part["f"], 6, "0").cast(pa.int64()).cast(pa.duration("us")))


READINGS: dict[str, Reading] = {
    "integer": integers,
    ".": partial(numbers, mark="."),
    ",": partial(numbers, mark=","),
    "boolean": booleans,
    "instant": instants,
    **{order: partial(times, order=order) for order in ("ymd", "dmy", "mdy")},
}
