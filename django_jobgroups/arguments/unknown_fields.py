"""Finding the stored fields that loading has dropped without a word.

It compares the JSON with the job that came of it, so it needs to know nothing of annotations.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import msgspec

from django_jobgroups.arguments import custom_types
from django_jobgroups.arguments.custom_types import is_registered
from django_jobgroups.arguments.nested_jobs import NAME_KEY, is_job_class


class Key(str):
    """A dict's key on the way to a field. It may be data, so a path does not have to name it."""

    __slots__ = ()


Path = tuple[str, ...]
# The classes of the records around a value, each with its path.
Enclosing = Mapping[type, Path]


def first_unknown(stored: str, job: Any) -> str | None:
    """A path such as ``rows.old``, unless ``Meta.removed_fields`` has it."""
    for path in _dropped(msgspec.json.decode(stored), job, (), {}):
        return ".".join(step for step in path if type(step) is not Key)
    return None


def _dropped(stored: Any, loaded: Any, path: Path, enclosing: Enclosing) -> Iterator[Path]:
    kind: Any = type(loaded)
    if not isinstance(stored, dict | list):
        return
    if is_job_class(kind):
        removed = [name.split(".") for name in kind._removed_fields()]
        fields = {name: value for name, value in dict(stored).items() if name != NAME_KEY}
        for inner in _dropped_from_record(fields, loaded, (), {}):
            if not any(_is_named_by(names, inner) for names in removed):
                yield path + inner
    elif _attributes_of(kind) is not None:
        # One path serves at every depth of a recursive class.
        path = enclosing.get(kind, path)
        yield from _dropped_from_record(stored, loaded, path, {**enclosing, kind: path})
    elif custom_types.is_pydantic(kind) and not is_registered(kind):
        yield from _dropped(*custom_types.stored_and_kept(stored, loaded), path, enclosing)
    elif kind is dict and isinstance(stored, dict):
        yield from _dropped_from_dict(stored, loaded, path, enclosing)
    elif isinstance(stored, list):
        for item, value in _items(stored, loaded):
            found = list(_dropped(item, value, path, enclosing))
            # Pydantic writes a set as a list, in any order.
            if found and not (type(value) is dict and item in loaded):
                yield from found


def _dropped_from_record(
    stored: dict[str, Any] | list[Any], loaded: Any, path: Path, enclosing: Enclosing
) -> Iterator[Path]:
    kind: Any = type(loaded)
    attributes = _attributes_of(kind) or {}
    config = getattr(loaded, "__struct_config__", None)
    tag = {config.tag_field: config.tag} if config and config.tag_field else {}
    if isinstance(stored, list):
        stored = dict(zip([*tag, *attributes], stored, strict=False))
    if any(stored.get(name, value) != value for name, value in tag.items()):
        return  # Another member of a set stands for it.
    for name, inner in stored.items():
        if name in attributes:
            value = getattr(loaded, attributes[name], None)
            yield from _dropped(inner, value, (*path, name), enclosing)
        elif name not in tag:
            yield (*path, name)


def _dropped_from_dict(
    stored: dict[str, Any], loaded: dict[Any, Any], path: Path, enclosing: Enclosing
) -> Iterator[Path]:
    if not all(type(key) is str for key in loaded):  # These are data, and none is dropped.
        loaded = dict(zip(stored, loaded.values(), strict=False))
        stored = {key: stored[key] for key in loaded}
    for key, inner in stored.items():
        if key in loaded:
            yield from _dropped(inner, loaded[key], (*path, Key(key)), enclosing)
        else:
            yield (*path, key)


def _items(stored: list[Any], loaded: Any) -> Iterable[tuple[Any, Any]]:
    if type(loaded) in (set, frozenset):
        # A set has lost the order, so one member of each class stands for the rest.
        members = {type(member): member for member in loaded}.values()
        return ((item, member) for item in stored for member in members)
    return zip(stored, loaded, strict=False) if type(loaded) in (list, tuple) else ()


@cache
def _attributes_of(kind: Any) -> dict[str, str] | None:
    """A record class's attributes, by the names under which they are stored."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.name for field in dataclasses.fields(kind)}
    if issubclass(kind, msgspec.Struct):
        return dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return {name: name for name in kind._fields}
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return {attribute.name: attribute.name for attribute in attributes}
    return None


def _is_named_by(names: list[str], path: Path) -> bool:
    if not path:
        return not names
    is_next = names[:1] == [path[0]] and _is_named_by(names[1:], path[1:])
    return is_next or (type(path[0]) is Key and _is_named_by(names, path[1:]))
