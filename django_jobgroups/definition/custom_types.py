"""The classes that JSON has no form for, and that are stored all the same."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import msgspec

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


def converter_for(kind: type) -> Converter | None:
    if known := next(filter(None, map(_registered.get, kind.__mro__)), None):
        return known
    if issubclass(kind, PurePath):
        return Converter(str, kind)
    return Converter(_dump_pydantic, partial(_load_pydantic, kind)) if is_pydantic(kind) else None


def is_pydantic(kind: type) -> bool:
    """Whoever has such a class has imported the package."""
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic and issubclass(kind, pydantic.BaseModel))


def _dump_pydantic(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)


def _load_pydantic(kind: Any, stored: Any) -> Any:
    try:
        return kind.model_validate_json(msgspec.json.encode(stored))
    except sys.modules["pydantic"].ValidationError as error:
        # Its own message quotes the values, which may be secrets.
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
