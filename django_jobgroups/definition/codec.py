"""Arguments, metadata and results as JSON that comes back unchanged or is refused."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Any

import msgspec
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model
from django.utils.functional import Promise

from django_jobgroups import compat
from django_jobgroups.definition import instances
from django_jobgroups.definition.round_trip import find_change
from django_jobgroups.exceptions import InvalidArguments

MAX_BYTES = 16 * 1024 * 1024
ENCODING_ERRORS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


class Codec:
    """Stores and loads values of one declared type. ``label`` names them in errors."""

    def __init__(self, label: str, declared_type: Any, max_bytes: int = MAX_BYTES) -> None:
        self.label = label
        self.max_bytes = max_bytes
        self.declared_type = declared_type

    @cached_property
    def decoder(self) -> msgspec.json.Decoder[Any]:
        # Built on first use, when the names in annotations are all defined.
        try:
            return msgspec.json.Decoder(self.declared_type, dec_hook=_load_custom)
        except (TypeError, NameError) as error:
            raise InvalidArguments(f"{self.label} has an unusable annotation: {error}") from error

    @cached_property
    def may_query(self) -> bool:
        """Whether loading runs the project's code or a query."""
        parts = _parts_of(msgspec.inspect.type_info(self.decoder.type), set())
        classes = [kind for part in parts if isinstance(kind := getattr(part, "cls", None), type)]
        return any(issubclass(kind, Model) or hasattr(kind, "__post_init__") for kind in classes)

    def check(self) -> None:
        """Raise if no value of the declared type, or of one of its parts, could be stored."""
        for part in _parts_of(msgspec.inspect.type_info(self.decoder.type), set()):
            kind = part.cls if isinstance(part, msgspec.inspect.CustomType) else object
            if kind is not object and not issubclass(kind, Model | PurePath):
                raise InvalidArguments(
                    f"{self.label} declares a {kind.__name__}, which cannot be stored."
                )

    def dump(self, value: Any) -> str:
        """Encode, then decode and compare, because encoding alone accepts nearly anything."""
        decoder, trial = self.decoder, Trial()
        try:
            encoded = msgspec.json.encode(value, enc_hook=trial.dump_custom)
        except ENCODING_ERRORS as error:
            raise InvalidArguments(f"{self.label}{_field_at_fault(value)}: {error}") from error
        if len(encoded) > self.max_bytes:
            raise InvalidArguments(
                f"{self.label}{_largest_field(value)}: {len(encoded):,} bytes is over the limit "
                f"of {self.max_bytes // 2**20} MiB. Store the data elsewhere and pass a "
                "reference to it."
            )
        if trial.instances:
            decoder = msgspec.json.Decoder(self.declared_type, dec_hook=trial.load_custom)
        try:
            change = find_change(value, decoder.decode(encoded))
        except ENCODING_ERRORS as error:
            problem, _, path = str(error).partition(" - at `$")
            raise InvalidArguments(f"{self.label}{path.rstrip('`')}: {problem}") from error
        if change:
            raise InvalidArguments(f"{self.label}{change}.")
        return encoded.decode()

    def load(self, text: str) -> Any:
        try:
            return self.decoder.decode(text)
        except (msgspec.DecodeError, ObjectDoesNotExist) as error:
            raise InvalidArguments(f"{self.label} cannot be loaded: {error}") from error


class Trial:
    """A round trip that keeps model instances at hand, so that enqueueing makes no queries."""

    def __init__(self) -> None:
        self.instances: dict[bytes, Model] = {}

    def dump_custom(self, value: Any) -> Any:
        if isinstance(value, Model):
            reference = instances.refer_to(value)
            self.instances[msgspec.json.encode(reference)] = value
            return reference
        if isinstance(value, str | Promise | PurePath):
            return str.__str__(str(value))  # str() alone leaves a SafeString as it is.
        raise TypeError(f"a value of type {type(value).__name__} cannot be stored")

    def load_custom(self, declared: type, stored: Any) -> Any:
        if issubclass(declared, Model) and (key := msgspec.json.encode(stored)) in self.instances:
            return compat.unwrap(self.instances[key])
        return _load_custom(declared, stored)


def _load_custom(declared: type, stored: Any) -> Any:
    if issubclass(declared, PurePath):
        return declared(stored)
    if declared is object:
        return stored
    if not issubclass(declared, Model):
        raise TypeError(f"a value of type {declared.__name__} cannot be stored")
    return instances.load(declared, stored)


def _parts_of(part: Any, seen: set[int]) -> Iterator[Any]:
    """Walk msgspec's description of a type."""
    if isinstance(part, tuple):
        for item in part:
            yield from _parts_of(item, seen)
    elif isinstance(part, msgspec.inspect.Type | msgspec.inspect.Field) and id(part) not in seen:
        seen.add(id(part))
        yield part
        yield from _parts_of(msgspec.structs.astuple(part), seen)


def _field_at_fault(value: Any) -> str:
    for name in _field_names(value):
        try:
            _encode_field(value, name)
        except ENCODING_ERRORS:
            return f".{name}"
    return ""


def _largest_field(value: Any) -> str:
    names = _field_names(value)
    return f".{max(names, key=lambda name: len(_encode_field(value, name)))}" if names else ""


def _field_names(value: Any) -> list[str]:
    is_dataclass = dataclasses.is_dataclass(value)
    return [field.name for field in dataclasses.fields(value)] if is_dataclass else []


def _encode_field(value: Any, name: str) -> bytes:
    return msgspec.json.encode(getattr(value, name), enc_hook=Trial().dump_custom)


METADATA = Codec("metadata", dict[str, Any])
CHECKPOINT = Codec("The checkpoint", Any, max_bytes=2**20)
