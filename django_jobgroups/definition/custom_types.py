"""The classes that JSON has no form for, and that are stored all the same."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import msgspec

from django_jobgroups.definition import pydantic_models

T = TypeVar("T")


class Converter(NamedTuple):
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


_registered: dict[type, Converter] = {}


def register_type(cls: type[T], *, dump: Callable[[T], Any], load: Callable[[Any], T]) -> None:
    """Let a class be an argument. ``dump`` gives plain JSON, and ``load`` an equal object back."""
    if not (isinstance(cls, type) and callable(dump) and callable(load)):
        raise TypeError("register_type() takes a class, and two functions as dump and load.")
    if not isinstance(msgspec.inspect.type_info(cls), msgspec.inspect.CustomType):
        raise TypeError(f"{cls.__name__} is stored in a way of its own, and needs no registering.")
    _registered[cls] = Converter(dump, load)


def is_registered(kind: type) -> bool:
    return not _registered.keys().isdisjoint(kind.__mro__)


def converter_for(kind: type) -> Converter | None:
    if known := next(filter(None, map(_registered.get, kind.__mro__)), None):
        return known
    if issubclass(kind, PurePath):
        return Converter(str, kind)
    if pydantic_models.is_pydantic(kind):
        return Converter(pydantic_models.dump, partial(pydantic_models.load, kind))
    return None
