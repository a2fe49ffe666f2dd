"""Rows as CSV or JSON text that loses no digit, and that no spreadsheet runs."""

import csv
import gzip
import io
import re
import shutil
from pathlib import Path

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cqr_spark.engines.spark.columns import col
from cqr_spark.tables.csv_file import ROW_NAME
from cqr_spark.tables.csv_table import AS_WRITTEN

_TIMES = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX", "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"}
_HARMLESS = r"[-+\s]*|[-+−]\s?[$€£¥₹]?[\d\s().,/:−-]*([eE][-+]?\d+| ?(x|ext\.?) ?\d+| ?[A-Za-z%°$€£¥₹/]{1,12})?"
"""Dashes, and a sign before a number, an amount or a phone number."""
_FORMULA = rf"^\s*(?:[=@].|(?!(?:(?=[-+\s]*$|[^A-Za-z]*\d)(?:{_HARMLESS})|[-+](?i:inf|infinity|nan))\s*$)[-+])"


def options(location: str, kind: str) -> dict[str, str | bool]:
    """The options of Spark's writer."""
    name, found = location.lower().rstrip("/"), dict[str, str | bool](_TIMES if kind in ("csv", "json") else {})
    if kind == "csv":
        found |= {"sep": "\t" if name.removesuffix(".gz").endswith((".tsv", ".tab")) else ",", "header": True}
        found |= {"escape": '"', "ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
    return found | ({"compression": "gzip"} if name.endswith(".gz") else {})


def as_text(frame: DataFrame) -> DataFrame:
    """Give columns that came from text back as they were written, and turn arrays into JSON."""
    columns, names = [], set(frame.columns)
    for field in frame.schema:
        value = col(AS_WRITTEN + field.name if AS_WRITTEN + field.name in names else field.name)
        if isinstance(field.dataType, T.ArrayType | T.StructType | T.MapType):
            value = F.to_json(value, _TIMES)
        elif isinstance(field.dataType, T.UserDefinedType | T.NullType):
            value = value.cast("string")
        if not field.name.startswith(AS_WRITTEN):
            columns.append(value.alias(field.name))
    return frame.select(*columns)


def formulas_in(frame: DataFrame, partition_by: list[str]) -> SparkColumn:
    """How many of a row's values a spreadsheet would run."""
    found = [F.coalesce(_is_formula(name), F.lit(False)) for name in _text_columns(frame, partition_by)]
    return F.size(F.array_remove(F.array(F.lit(False), *found), False))


def without_formulas(frame: DataFrame, partition_by: list[str]) -> DataFrame:
    """Put an apostrophe before each value and column name that a spreadsheet would run."""
    text, columns = set(_text_columns(frame, partition_by)), []
    for name in frame.columns:
        marked = F.when(_is_formula(name), F.concat(F.lit("'"), col(name))).otherwise(col(name))
        heading = f"'{name}" if re.match(_FORMULA, name) and name not in partition_by else name
        columns.append((marked if name in text else col(name)).alias(heading))
    return frame.select(*columns)


def _is_formula(name: str) -> SparkColumn:
    return (
        (F.ascii(col(name)) <= ord("@")) & ~F.ascii(col(name)).between(ord("0"), ord("9")) & col(name).rlike(_FORMULA)
    )


def _text_columns(frame: DataFrame, partition_by: list[str]) -> list[str]:
    strings = T.StringType | T.CharType | T.VarcharType
    return [
        field.name for field in frame.schema if isinstance(field.dataType, strings) and field.name not in partition_by
    ]


def join_parts(folder: Path, target: Path, names: list[str], sep: str) -> None:
    """Write a header, and then the files that Spark wrote, as one file."""
    text = io.StringIO()
    csv.writer(text, delimiter=sep, lineterminator="\n").writerow("" if name == ROW_NAME else name for name in names)
    header = text.getvalue().encode()
    with target.open("wb") as out:
        out.write(gzip.compress(header) if target.suffix.lower() == ".gz" else header)  # gzip members may be joined.
        for part in sorted(folder.glob("part-*"), key=lambda part: (int(part.name.split("-")[1]), part.name)):
            with part.open("rb") as rows:
                shutil.copyfileobj(rows, out)
