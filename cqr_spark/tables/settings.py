"""The settings of reading delimited text."""

import codecs
from typing import Any, Literal

from pydantic import Field, field_validator

from cqr_spark.checks.validation import Checked, Names


class CsvSettings(Checked):
    """Needed only where a CSV file leaves doubt. The error then names the one to set."""

    encoding: str = Field("utf-8", description="Encoding of CSV input, such as cp1252 or utf-16.")
    sep: str | None = Field(None, description="Separator of CSV input; `tab` for tabs. By default, detected.")
    decimal: Literal[".", ","] | None = Field(None, description="Decimal mark of CSV input. By default, detected.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is in February, where the file does not show.")
    header: bool | None = Field(None, description="Whether CSV has a header. Without one, columns are c1, c2, ….")
    skip_rows: int | None = Field(None, ge=0, description="Lines above the header. By default, detected.")
    na_values: Names = Field([], description="More spellings of a missing number or date, such as -200.")
    drop_units: Names = Field([], description="Columns to read as numbers without their units, as in `74 bhp`.")
    multiline: bool | None = Field(None, description="Trust a quoted value whose lines look like rows of their own.")
    drop_total: bool | None = Field(
        None, description="Whether to leave out a last row that is marked Total, or keep it."
    )

    def after(self, memory: dict[str, Any]) -> "CsvSettings":
        """These settings, with those of earlier files that always carry over."""
        kept: dict = {key: [*memory[key], *getattr(self, key)] for key in ("na_values", "drop_units") if key in memory}
        untold = {key: memory.get(key) for key in ("drop_total", "multiline") if getattr(self, key) is None}
        settings = self.model_copy(update=kept | untold)
        settings.model_fields_set.difference_update(untold)
        return settings

    def to_remember(self) -> dict[str, Any]:
        """What was told, as `csv_table.read_csv` keeps it for later files."""
        told = self.model_dump(include=self.model_fields_set - {"day_first"}, exclude_none=True)
        told |= {} if self.day_first is None else {"order": "dmy" if self.day_first else "mdy"}
        return {key: list(dict.fromkeys(value)) if isinstance(value, list) else value for key, value in told.items()}

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            return codecs.lookup(encoding).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding. Usual ones are utf-8, cp1252 and utf-16") from None

    @field_validator("sep")
    @classmethod
    def _is_one_character(cls, sep: str | None) -> str | None:
        sep = "\t" if sep in ("tab", "\\t") else sep
        if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
            raise ValueError(f"must be one character, or `tab`, and got {sep!r}")
        return sep
