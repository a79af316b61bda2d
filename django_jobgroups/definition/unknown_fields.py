"""Finding the stored fields that a class lacks, and that loading would drop without a word."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import inspect

from django_jobgroups.definition.nested_jobs import NAME_KEY, StandIn
from django_jobgroups.definition.pydantic_models import UNSET_KEY, is_pydantic

RECORDS = (inspect.DataclassType, inspect.StructType, inspect.TypedDictType)


@dataclass
class Shape:
    """What may stand at one place in the JSON, as far as it leads to named fields."""

    records: list["Record"] = field(default_factory=list)  # Several, in a union of tagged structs.
    items: "Shape | None" = None  # Of a list.
    values: "Shape | None" = None  # Of a dict.
    positions: list["Shape | None"] = field(default_factory=list)  # Of a tuple.
    job: tuple[str, Any] | None = None  # Its path, and its declared class.


@dataclass
class Record:
    prefix: str
    tag: tuple[str, object] | None
    names: set[str] = field(default_factory=set)
    nested: dict[str, Shape] = field(default_factory=dict)


_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class FieldCheck:
    """A path such as ``rows.old`` names fields only, whatever lists and dicts lie between them."""

    def __init__(
        self,
        job_class: Any,
        removed_fields: Collection[str],
        unknown_in: Callable[[str, str], str | None],
    ) -> None:
        self._unknown_in = unknown_in  # Given the name and the arguments of a job in a field.
        self._removed = set(removed_fields)
        self._enclosing: dict[type, Record] = {}
        self._root = self._record(inspect.type_info(job_class), "")

    def first_unknown(self, stored: str) -> str | None:
        try:
            fields = _top_level(stored)
            if not self._root.nested and fields.keys() <= self._root.names:
                return None
            for name in self._root.nested.keys() & fields.keys():
                fields[name] = msgspec.json.decode(fields[name])
            return next(self._in_record(self._root, fields), None)
        except (msgspec.DecodeError, RecursionError):
            return None  # Loading will say what is wrong.

    def _in_record(self, record: Record, stored: dict[str, Any]) -> Iterator[str]:
        for name in stored.keys() - record.names:
            if record.prefix + name not in self._removed:
                yield record.prefix + name
        for name, shape in record.nested.items():
            yield from self._in(shape, stored.get(name))

    def _in(self, shape: Shape | None, stored: object) -> Iterator[str]:
        if shape and isinstance(stored, dict):
            if shape.job:
                yield from self._in_job(*shape.job, stored)
            for record in shape.records:
                if not record.tag or stored.get(record.tag[0], record.tag[1]) == record.tag[1]:
                    yield from self._in_record(record, stored)
            for value in stored.values() if shape.values else ():
                yield from self._in(shape.values, value)
        elif shape and isinstance(stored, list):
            for item in stored if shape.items else ():
                yield from self._in(shape.items, item)
            for position, item in zip(shape.positions, stored, strict=False):
                yield from self._in(position, item)

    def _in_job(self, prefix: str, declared: Any, stored: dict[str, Any]) -> Iterator[str]:
        name = stored.pop(NAME_KEY, None)
        if name is None and hasattr(declared, "_definition"):
            name = declared._definition.options.name
        unknown = self._unknown_in(str(name), msgspec.json.encode(stored).decode())
        if unknown and prefix + unknown not in self._removed:
            yield prefix + unknown

    def _record(self, kind: Any, prefix: str) -> Record:
        if known := self._enclosing.get(kind.cls):
            return known  # So one path serves at every depth of a recursive type.
        tag = (kind.tag_field, kind.tag) if getattr(kind, "tag_field", None) else None
        record = self._enclosing[kind.cls] = Record(prefix, tag, {tag[0]} if tag else set())
        for member in kind.fields:
            record.names.add(member.encode_name)
            if shape := self._shape(member.type, f"{prefix}{member.encode_name}."):
                record.nested[member.encode_name] = shape
        del self._enclosing[kind.cls]
        return record

    def _shape(self, declared: inspect.Type, prefix: str) -> Shape | None:
        shape = Shape()
        for kind in _alternatives(declared):
            if isinstance(kind, RECORDS):
                shape.records.append(self._record(kind, prefix))
            elif isinstance(kind, inspect.CustomType) and isinstance(kind.cls, StandIn):
                shape.job = prefix, kind.cls.job_class
            elif isinstance(kind, inspect.CustomType) and (model := _as_record(kind.cls)):
                shape.records.append(self._record(model, prefix))
            elif isinstance(kind, inspect.CollectionType):
                shape.items = self._shape(kind.item_type, prefix)
            elif isinstance(kind, inspect.DictType):
                shape.values = self._shape(kind.value_type, prefix)
            elif isinstance(kind, inspect.TupleType):
                shape.positions = [self._shape(item, prefix) for item in kind.item_types]
            elif isinstance(kind, inspect.NamedTupleType) and kind.cls not in self._enclosing:
                nested = self._record(kind, prefix).nested
                shape.positions = [nested.get(member.encode_name) for member in kind.fields]
        leads_to_fields = shape.records or shape.items or shape.values or any(shape.positions)
        return shape if leads_to_fields or shape.job else None


def _as_record(model: Any) -> inspect.DataclassType | None:
    """A pydantic model's fields, unless it keeps or refuses unknown ones itself."""
    if not is_pydantic(model) or model.model_config.get("extra", "ignore") != "ignore":
        return None
    if model.__pydantic_root_model__ or model.__pydantic_decorators__.model_serializers:
        return None
    fields = [inspect.Field(UNSET_KEY, UNSET_KEY, inspect.AnyType())]
    for name, info in model.model_fields.items():
        try:
            declared = inspect.type_info(info.annotation)
        except TypeError:  # A union that only pydantic can tell apart.
            declared = inspect.AnyType()
        fields.append(inspect.Field(name, info.serialization_alias or name, declared))
    return inspect.DataclassType(model, tuple(fields))


def _alternatives(kind: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        yield from _alternatives(kind.type)
    elif isinstance(kind, inspect.UnionType):
        for member in kind.types:
            yield from _alternatives(member)
    else:
        yield kind
