"""pandas times as Spark reads them: on the wall clock of the model's time zone, for any year up to 9999."""

import datetime
import re
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cqr_spark.errors import CQRError
from cqr_spark.schema.columns import ISO_DATE, NOT_DATES

_DAY = 86_400_000_000
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_JAVA_ZONES = """
    ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo AST=America/Anchorage
    BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai
    EAT=Africa/Addis_Ababa ECT=Europe/Paris EST=-05:00 HST=-10:00 IET=America/Indiana/Indianapolis IST=Asia/Kolkata
    JST=Asia/Tokyo MIT=Pacific/Apia MST=-07:00 NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi
    PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh
"""
"""The short names that Java gives to time zones."""


@cache
def time_zone(name: str) -> datetime.tzinfo:
    """The zone that Spark means by a name, such as ``Europe/Berlin``, ``GMT+08:00``, ``Z`` or ``PST``."""
    name = dict(pair.split("=") for pair in _JAVA_ZONES.split()).get(name, name)
    fixed = re.fullmatch(r"(?:GMT|UTC?|Z)?(?:([-+])(\d\d?):?(\d\d?)?:?(\d\d)?)?", name)
    if not fixed:
        return ZoneInfo(name)
    seconds = sum(int(part or 0) * size for part, size in zip(fixed.groups()[1:], (3600, 60, 1)))
    return datetime.timezone(datetime.timedelta(seconds=-seconds if fixed[1] == "-" else seconds))


def factorized(values: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each value's place among the distinct ones. Objects stay objects, since pandas' own times may end in 2262."""
    which, distinct = pd.factorize(values.to_numpy() if values.dtype == object else values)
    return which, pd.Series(distinct, dtype=distinct.dtype)


def wall_clock(values: pd.Series, zone: str) -> np.ndarray:
    """Dates and times of any pandas type as ``datetime64[us]``. Those that have a time zone are moved into `zone`."""
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return _moved(values.dt.tz_convert(None).to_numpy().astype("datetime64[us]"), time_zone(zone))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "M":
        return values.to_numpy().astype("datetime64[us]")

    which, distinct = factorized(values)
    given = [time.start_time if isinstance(time, pd.Period) else time for time in distinct]
    zoned = [i for i, time in enumerate(given) if getattr(time, "tzinfo", None)]
    times = np.array([*(t.replace(tzinfo=None) if hasattr(t, "tzinfo") else t for t in given), "NaT"], "datetime64[us]")
    if zoned:
        utc = times[zoned] - np.array([given[i].utcoffset() for i in zoned], "timedelta64[us]")
        times[zoned] = _moved(utc, time_zone(zone))
    return times[which]


def parse_times(text: pd.Series, name: str) -> np.ndarray:
    """Text such as ``2024-01-31 12:00`` as ``datetime64[us]``. Any other spelling is refused."""
    which, distinct = pd.factorize(text)
    values = pa.array(pd.Index(distinct, object).astype(str), pa.string())
    values = pc.if_else(pc.equal(values, ""), None, values)
    if len(odd := values.filter(pc.invert(pc.match_substring_regex(values, ISO_DATE)))):
        raise CQRError(NOT_DATES.format(name=name) + odd[0].as_py())
    try:
        times = pc.utf8_slice_codeunits(values, 0, len("2024-01-31 12:00:00.000000")).cast(pa.timestamp("us"))
    except pa.ArrowInvalid as error:  # A thirteenth month, say. Arrow quotes the value.
        raise CQRError(NOT_DATES.format(name=name) + str(error).split("'")[1]) from None
    return np.append(times.to_numpy(zero_copy_only=False), np.datetime64("NaT", "us"))[which]


def in_seconds(times: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6)


def spelt(times: np.ndarray) -> list[str]:
    """Times as Spark casts them to text: ``2024-01-31 12:00:00.25``."""
    return [text.replace("T", " ").rstrip("0").rstrip(".") for text in times.astype(str)]


def _moved(utc: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """pandas knows a zone's rules only until 2037. So they are looked up for each day, and each time near a change."""

    def offsets(instants: np.ndarray) -> np.ndarray:
        within = np.clip(instants, -719_160 * _DAY, 2_932_894 * _DAY)  # Python's years run from 1 to 9999.
        found = [(_EPOCH + datetime.timedelta(microseconds=at)).astimezone(zone).utcoffset() for at in within.tolist()]
        return np.array(found, "timedelta64[us]")

    instants = utc.view(np.int64)
    which, days = pd.factorize(instants // _DAY)
    start, end = offsets(np.maximum(days, -800_000) * _DAY), offsets((days + 1) * _DAY)
    offset, changing = start[which], (start != end)[which]
    offset[changing] = offsets(instants[changing])
    return utc + offset


def dates_in_digits(values: np.ndarray) -> np.ndarray:
    """Read numbers such as 20240131 as seconds. Any that is no date from 1900 to 2199 is missing."""
    known = (values >= 19_000_101) & (values <= 21_991_231) & (np.floor(values) == values)
    year, rest = np.divmod(np.where(known, values, 19_700_101).astype(np.int64), 10_000)
    month, day = np.divmod(rest, 100)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    known &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(known, days.astype(np.int64) * 86_400.0, np.nan)


def holds_dates(values: np.ndarray) -> bool:
    """Whether numbers are all like 20240131. By chance, ten different ones never are."""
    present = values[~np.isnan(values)]
    if not len(present) or np.isnan(dates_in_digits(present[:100])).any():
        return False
    return len(np.unique(present)) >= 10 and not np.isnan(dates_in_digits(present)).any()
