"""Showing a group of settings in `help`, in signatures and in tab completion, from its one declaration."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

Documented = TypeVar("Documented", bound=Callable[..., Any])
_PLACE = "{settings}"


def takes(*groups: type[BaseModel], without: Iterable[str] = ()) -> Callable[[Documented], Documented]:
    """Declare that a function's or class's ``**keywords`` are the settings of these groups.

    They join its signature, and take the place of ``{settings}`` in its docstring.
    """
    fields = declared(*groups, without=without)

    def decorate(subject: Any) -> Any:
        function = vars(subject)["__init__"] if isinstance(subject, type) else subject
        signature = inspect.signature(function)
        own = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
        more = {name: field for name, field in fields.items() if name not in signature.parameters}
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(name, keyword, default=default_of(field)) for name, field in more.items()]
        function.__signature__ = signature.replace(parameters=[*own, *added])
        described = "\n".join(_described(name, field) for name, field in more.items())
        subject.__doc__ = inspect.cleandoc(subject.__doc__ or "").replace(_PLACE, described)
        return subject

    return decorate


def declared(*groups: type[BaseModel], without: Iterable[str] = ()) -> dict[str, FieldInfo]:
    """The settings of some groups by name, with those that are required first."""
    fields = {name: field for group in groups for name, field in group.model_fields.items() if name not in without}
    return dict(sorted(fields.items(), key=lambda item: not item[1].is_required()))


def default_of(field: FieldInfo) -> Any:
    """A setting's default as a plain value. None stands for an empty list, and for an object that is made anew."""
    if field.is_required():
        return inspect.Parameter.empty
    return None if field.default_factory or field.default in ([], {}) else field.default


def meaning_of(field: FieldInfo) -> str:
    """A setting's description, with its choices if it has a fixed few."""
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return f"{field.description}" + (f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else "")


def _described(name: str, field: FieldInfo) -> str:
    default = default_of(field)
    note = "required" if field.is_required() else "optional" if default is None else f"default {default!r}"
    return f"{name} : {note}\n" + textwrap.fill(meaning_of(field), 100, initial_indent="    ", subsequent_indent="    ")
