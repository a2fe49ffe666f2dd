"""The base of every group of settings: unknown names and bad values become one readable error."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from cqr_spark.errors import CQRError, listing, suggestion

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


def as_list(value: Any) -> Any:
    """A single value as a list of one; any other collection as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise CQRError(f"There is no setting {name!r}. {suggestion(name, known)}")


def refuse_target_in(targets: list[str], roles: dict[str, Any]) -> None:
    """Refuse a target that also has one of these roles. Names match in any letter case, as columns do."""
    for role, names in roles.items():
        for name in filter(None, as_list(names)):
            if fold(name) in map(fold, targets):
                raise ValueError(f"The target {name!r} cannot also be in {role}: new rows do not have it")


def fold(name: object) -> str:
    """A name as it is compared: without letter case and outer spaces."""
    return str(name).strip().casefold()


Names = Annotated[list[str], BeforeValidator(as_list)]


class Checked(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, protected_namespaces=(), coerce_numbers_to_str=True
    )

    def __init__(self, **settings: Any) -> None:
        known = type(self).model_fields
        refuse_unknown(settings, known)
        if missing := [name for name, field in known.items() if field.is_required() and name not in settings]:
            words = "The setting {} is required." if len(missing) == 1 else "The settings {} are required."
            raise CQRError(words.format(listing(missing)))
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise CQRError(_in_words(error.errors()[0])) from None

    def as_given(self) -> str:
        """Return the settings that were given, as keywords."""
        return ", ".join(f"{name}={value!r}" for name, value in self if name in self.model_fields_set)


def _in_words(problem: Any) -> str:
    name = problem["loc"][0] if problem["loc"] else None
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"]).rstrip(".") + "."
        return message if name in (None, "params", "quantile_model") or message[0].isupper() else f"{name}: {message}"
    return f"{name}: {problem['msg'][0].lower()}{problem['msg'][1:]}, and got {problem['input']!r}."
