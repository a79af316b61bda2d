"""Arguments, metadata and results as JSON that comes back equal or is refused."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import msgspec
from django.core.files import File
from django.db.models import Manager, Model, QuerySet
from django.utils.functional import Promise

from django_jobgroups import compat
from django_jobgroups.arguments import instances, nested_jobs
from django_jobgroups.arguments.custom_types import converter_for
from django_jobgroups.arguments.nested_jobs import NAME_KEY, NestableJob, Nested, StandIn
from django_jobgroups.arguments.round_trip import SCALARS, find_change
from django_jobgroups.arguments.size import size_of
from django_jobgroups.exceptions import InvalidArguments, MissingInstance, UnknownJob

MAX_BYTES = 16 * 1024 * 1024
ENCODING_ERRORS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)

# How a lookup of a model, a class or a member fails. msgspec passes these on as they are.
NOT_IN_THIS_CODE = (LookupError, AttributeError, ImportError)

INSTEAD = {
    (QuerySet, Manager): "Pass list(queryset) for a list of the model, or what selects the rows.",
    (File,): "Pass the instance that has the file, or the file's name in its storage.",
}

# Where the decoding under way gets its model instances. A decoder outlives it, and is shared.
_instances: ContextVar[Callable[[type[Model], Any], Model]] = ContextVar("instances")


class Codec:
    """Stores and loads values of one declared type. ``label`` names them in errors."""

    def __init__(self, label: str, declared_type: Any, max_bytes: int = MAX_BYTES) -> None:
        self.label = label
        self.max_bytes = max_bytes
        self.declared_type = declared_type

    @cached_property
    def decoder(self) -> msgspec.json.Decoder[Any]:
        # Built on first use, when the names in annotations are all defined.
        declared = self.declared_type
        try:
            stored = nested_jobs.stored_type(declared) if isinstance(declared, type) else declared
            return msgspec.json.Decoder(stored, dec_hook=_load_custom)
        except (TypeError, NameError) as error:
            raise InvalidArguments(f"{self.label} has an unusable annotation: {error}") from error
        except RecursionError:
            raise InvalidArguments(
                f"{self.label} has a type alias that contains itself. That works only by way of a "
                "class, such as a dataclass with a field of that type, or in a pydantic model."
            ) from None

    @cached_property
    def may_query(self) -> bool:
        """Whether loading runs the project's code or a query."""
        return any(
            isinstance(part, msgspec.inspect.CustomType)
            or hasattr(getattr(part, "cls", None), "__post_init__")
            for part in self._parts()
        )

    def check(self) -> None:
        """Raise if no value of the declared type, or of one of its parts, could be stored."""
        for part in self._parts():
            if isinstance(part, msgspec.inspect.DictType) and _is_model(part.key_type):
                raise InvalidArguments(
                    f"{self.label} declares a dict with a model as its key, which JSON cannot "
                    "have. Use primary keys, or a list of pairs."
                )
            kind = part.cls if isinstance(part, msgspec.inspect.CustomType) else object
            is_built_in = kind is object or issubclass(kind, Model) or isinstance(kind, StandIn)
            if not (is_built_in or converter_for(kind)):
                raise InvalidArguments(
                    f"{self.label} declares a {kind.__name__}, which cannot be stored. "
                    + _instead_of(kind)
                )

    def dump(self, value: Any, check_instance: Callable[[Model], None] | None = None) -> str:
        """Encode, then decode and compare, because encoding alone accepts nearly anything."""
        dry_run, decode = DryRun(self.max_bytes, check_instance), self.decoder.decode
        self.refuse_if_too_large(value)
        try:
            encoded = msgspec.json.encode(self._as_stored(value), enc_hook=dry_run.dump_custom)
        except ENCODING_ERRORS as error:
            self.check()
            raise InvalidArguments(f"{self.label}{_field_at_fault(value)}: {error}") from error
        if len(encoded) > self.max_bytes:
            raise self._too_large(value)
        try:
            decoded = self._decode(encoded, dry_run.instance) if self.may_query else decode(encoded)
            change = find_change(value, decoded, self.declared_type)
        except (*ENCODING_ERRORS, UnknownJob) as error:
            problem, _, path = str(error).partition(" - at `$")
            raise InvalidArguments(f"{self.label}{path.rstrip('`')}: {problem}") from error
        if change:
            raise InvalidArguments(f"{self.label}{change}.")
        return encoded.decode()

    def refuse_if_too_large(self, value: Any) -> None:
        fields = getattr(value, "__dict__", None) if type(value) is self.declared_type else None
        if fields is not None and SCALARS.issuperset(map(type, fields.values())):
            return  # As JSON it is hardly larger than in memory.
        try:
            is_too_large = size_of(value, self.max_bytes) > self.max_bytes
        except RecursionError:
            problem = "it contains itself, or is nested too deeply"
            raise InvalidArguments(f"{self.label}{_field_at_fault(value)}: {problem}.") from None
        if is_too_large:
            raise self._too_large(value)

    def load(self, text: str, *, takes_bare_keys: bool = False) -> Any:
        try:
            if not self.may_query:
                return self.decoder.decode(text)
            return self._decode(text, instances.Loader(text, takes_bare_keys).load)
        except instances.Missing as missing:
            error = MissingInstance(f"{self.label} cannot be loaded: {missing}")
            error.database = missing.database
            raise error from None
        except msgspec.DecodeError as error:
            raise InvalidArguments(f"{self.label} cannot be loaded: {error}") from error
        except NOT_IN_THIS_CODE as error:
            raise InvalidArguments(f"{self.label} cannot be loaded: {error!r}") from error

    def _decode(self, text: str | bytes, instance: Callable[[type[Model], Any], Model]) -> Any:
        token = _instances.set(instance)
        try:
            decoded = self.decoder.decode(text)
            return self.declared_type(**decoded) if self._holds_jobs else decoded
        except TypeError as error:
            raise msgspec.ValidationError(str(error)) from None
        finally:
            _instances.reset(token)

    @cached_property
    def _holds_jobs(self) -> bool:
        return self.decoder.type is not self.declared_type

    def _as_stored(self, value: Any) -> Any:
        return nested_jobs.as_stored(value) if self._holds_jobs else value

    def _parts(self) -> Iterator[Any]:
        return _parts_of(msgspec.inspect.type_info(self.decoder.type), set())

    def _too_large(self, value: Any) -> InvalidArguments:
        sizes = {
            name: size_of(getattr(value, name), self.max_bytes) for name in _field_names(value)
        }
        field = f".{max(sizes, key=sizes.__getitem__)}" if sizes else ""
        return InvalidArguments(
            f"{self.label}{field} is over the limit of {self.max_bytes // 2**20} MiB. Store the "
            "data elsewhere and pass a reference to it."
        )


class DryRun:
    """A round trip that keeps model instances at hand, so that enqueueing makes no queries."""

    def __init__(self, max_bytes: int, check: Callable[[Model], None] | None = None) -> None:
        self._check = check
        self._instances: dict[bytes, Model] = {}
        self._bytes_left = max_bytes

    def dump_custom(self, value: Any) -> Any:
        if (inner := compat.evaluated(value)) is not value:
            return inner
        if isinstance(value, Model):
            reference = instances.refer_to(value)
            if self._check:
                self._check(value)
            self._instances[msgspec.json.encode(reference)] = value
            return reference
        if isinstance(value, Nested):
            return {NAME_KEY: value.job._name_to_store(), **nested_jobs.as_stored(value.job)}
        if converter := converter_for(type(value)):
            dumped = converter.dump(value)
            self._bytes_left -= size_of(dumped, self._bytes_left)
            if self._bytes_left < 0:
                raise ValueError("it is too large")
            return dumped
        if isinstance(value, str | Promise):
            return str.__str__(str(value))  # str() alone leaves a SafeString as it is.
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if isinstance(value, Mapping):
            return dict(value)
        kind_name = type(value).__name__
        raise TypeError(f"a value of type {kind_name} cannot be stored. {_instead_of(type(value))}")

    def instance(self, declared: type[Model], stored: Any) -> Model:
        if (instance := self._instances.get(msgspec.json.encode(stored))) is None:
            raise TypeError(f"Expected a saved {declared.__name__}")
        return instance


def _load_custom(declared: type, stored: Any) -> Any:
    if issubclass(declared, Model):
        return _instances.get()(declared, stored)
    if isinstance(declared, StandIn):
        return _load_job(declared.job_class, stored)
    if converter := converter_for(declared):
        return converter.load(stored)
    if declared is object:
        return stored
    raise TypeError(
        f"a value of type {declared.__name__} cannot be stored. {_instead_of(declared)}"
    )


def _load_job(declared: type[NestableJob], stored: Any) -> Any:
    if not isinstance(stored, dict):
        raise TypeError(f"Expected a {declared.__name__}")
    codec = declared._codec_named(stored.pop(NAME_KEY, None))
    return codec._decode(msgspec.json.encode(stored), _instances.get())


def _is_model(part: Any) -> bool:
    return isinstance(part, msgspec.inspect.CustomType) and issubclass(part.cls, Model)


def _instead_of(kind: type) -> str:
    advice = (text for kinds, text in INSTEAD.items() if issubclass(kind, kinds))
    return next(advice, "Convert it, or name its class to register_type().")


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
            if size_of(field := getattr(value, name), MAX_BYTES) <= MAX_BYTES:
                msgspec.json.encode(field, enc_hook=DryRun(MAX_BYTES).dump_custom)
        except ENCODING_ERRORS:
            return f".{name}"
    return ""


def _field_names(value: Any) -> list[str]:
    is_dataclass = dataclasses.is_dataclass(value)
    return [field.name for field in dataclasses.fields(value)] if is_dataclass else []


METADATA = Codec("metadata", dict[str, Any])
CHECKPOINT = Codec("The checkpoint", Any, max_bytes=2**20)
