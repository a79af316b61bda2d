"""Pydantic models among a job's arguments."""

import sys
from collections.abc import Iterator
from typing import Any

import msgspec

# Defaults are stored like any value, as a factory would give others. So this lists the paths of
# the fields that were not set, which a partial update goes by.
UNSET_KEY = "$unset"
ROOT_KEY = "$root"


def is_pydantic(kind: type) -> bool:
    """Whoever has such a class has imported the package."""
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic and issubclass(kind, pydantic.BaseModel))


def dump(value: Any) -> Any:
    dumped = value.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
    unset = [
        path + name
        for path, model in _models_in(value, "")
        for name in type(model).model_fields
        if name not in model.model_fields_set
    ]
    if not unset:
        return dumped
    has_fields = isinstance(dumped, dict) and not value.__pydantic_root_model__
    return {**(dumped if has_fields else {ROOT_KEY: dumped}), UNSET_KEY: unset}


def load(kind: Any, stored: Any) -> Any:
    unset: set[str] = set()
    if isinstance(stored, dict) and UNSET_KEY in stored:
        unset = set(stored.pop(UNSET_KEY))
        stored = stored.get(ROOT_KEY, stored)
    try:
        value = kind.model_validate_json(msgspec.json.encode(stored))
    except sys.modules["pydantic"].ValidationError as error:
        # Its own message quotes the values, which may be secrets.
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    for path, model in _models_in(value, "") if unset else ():
        names = model.model_fields_set
        names.difference_update([name for name in names if path + name in unset])
    return value


def _models_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if is_pydantic(type(value)):
        yield path, value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _models_in(inner, f"{path}{key}.")
