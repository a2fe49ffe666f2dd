"""The error that users see, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class CQRError(ValueError):
    """Bad input or settings. The message names the cause and the way out."""


class TooFewRows(CQRError):
    """The table is too small to train on, or to calibrate at the level that was asked for."""


class GateFailed(CQRError):
    """A job's results fail a check that the user asked for."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name) for name in names[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists some."""
    by_folded = {str(other).casefold(): other for other in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else f"Choose from {listing(by_folded.values())}."
