"""Classes that JSON has no form for: those that are registered, paths, and pydantic's models."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import msgspec

T = TypeVar("T")

# Defaults are stored like any value, as a factory would give others. So this lists the paths of
# the fields that were not set, which a partial update goes by.
UNSET_KEY = "$unset"
ROOT_KEY = "$root"
# A model is stored under its aliases, unless it would not come back that way.
BY_NAME_KEY = "$by_name"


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
    if is_pydantic(kind):
        return Converter(dump_model, partial(load_model, kind))
    return None


def is_pydantic(kind: type) -> bool:
    """Whether the class is a pydantic model. If it is, the project has imported the package."""
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic and issubclass(kind, pydantic.BaseModel))


def dump_model(value: Any) -> Any:
    dumped, notes = _dump(value, by_name=False), dict[str, Any]()
    if not _comes_back(value, dumped) and _comes_back(value, _dump(value, True), by_name=True):
        dumped, notes[BY_NAME_KEY] = _dump(value, by_name=True), True
    if unset := [
        path + name
        for path, model in _models_in(value, "")
        for name in type(model).model_fields
        if name not in model.model_fields_set
    ]:
        notes[UNSET_KEY] = unset
    if not notes:
        return dumped
    has_fields = isinstance(dumped, dict) and not value.__pydantic_root_model__
    return {**(dumped if has_fields else {ROOT_KEY: dumped}), **notes}


def load_model(kind: Any, stored: Any) -> Any:
    dumped, by_name, unset = _parts_of(stored)
    try:
        value = _validate(kind, dumped, by_name)
    except sys.modules["pydantic"].ValidationError as error:
        # Its own message quotes the values, which may be secrets.
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    for path, model in _models_in(value, "") if unset else ():
        names = model.model_fields_set
        names.difference_update([name for name in names if path + name in unset])
    return value


def stored_and_kept(stored: Any, loaded: Any) -> tuple[Any, Any]:
    """The JSON that a model was loaded from, and the JSON that it would be stored as now."""
    dumped, by_name, _ = _parts_of(stored)
    return dumped, _dump(loaded, by_name)


def _parts_of(stored: Any) -> tuple[Any, bool, set[str]]:
    """What pydantic has dumped, whether by the fields' names, and the paths that were not set."""
    if not (isinstance(stored, dict) and stored.keys() & {UNSET_KEY, BY_NAME_KEY}):
        return stored, False, set()
    rest = dict(stored)
    by_name, unset = rest.pop(BY_NAME_KEY, False), rest.pop(UNSET_KEY, ())
    return rest.get(ROOT_KEY, rest), by_name, set(unset)


def _dump(value: Any, by_name: bool) -> Any:
    return value.model_dump(mode="json", by_alias=not by_name, round_trip=True, warnings=False)


def _validate(kind: Any, dumped: Any, by_name: bool) -> Any:
    options = {"by_name": True, "by_alias": False} if by_name else {}
    return kind.model_validate_json(msgspec.json.encode(dumped), **options)


def _comes_back(value: Any, dumped: Any, by_name: bool = False) -> bool:
    try:
        return bool(_validate(type(value), dumped, by_name) == value)
    except (TypeError, ValueError):
        return False


def _models_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if is_pydantic(type(value)):
        yield path, value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _models_in(inner, f"{path}{key}.")
