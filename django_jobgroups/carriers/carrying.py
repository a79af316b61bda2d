"""Capturing the carriers' values as metadata, and entering them again."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar
from typing import Any

from django.db.models import Model

from django_jobgroups.arguments.codec import METADATA, Codec
from django_jobgroups.carriers.carrier import Carrier, configured, tenant_carrier
from django_jobgroups.db import encoding
from django_jobgroups.db.transactions import SavepointGuard
from django_jobgroups.exceptions import InvalidArguments, PermanentError

# The metadata names the tenant's carrier, so that a process which lacks it runs nothing.
TENANT_CARRIER = "jobgroups.tenant_carrier"

current: "ContextVar[Carried | None]" = ContextVar("carried", default=None)

_fit_for_loop: set[Carrier] = set()


def capture(*, enforces_required: bool = True) -> dict[str, Any]:
    """The carriers' present values, as metadata."""
    metadata: dict[str, Any] = {}
    for carrier in configured():
        if (value := carrier.capture()) is not None:
            metadata |= carrier._as_metadata(value)
            if carrier.is_tenant:
                metadata[TENANT_CARRIER] = carrier.name
        elif carrier.required and enforces_required:
            raise InvalidArguments(f"The carrier {carrier.name!r} is required, and has no value.")
    return metadata


def as_stored(metadata: dict[str, Any]) -> str:
    try:
        return encoding.escaped_json(METADATA.dump(metadata)) if metadata else ""
    except InvalidArguments:
        for key, value in metadata.items():
            Codec(f"metadata[{key!r}]", Any).dump(value)  # To name the one at fault.
        raise


def from_stored(stored: str | None) -> dict[str, Any]:
    return METADATA.load(stored) if stored else {}


def tenant_in(metadata: Mapping[str, Any]) -> str | None:
    """The namespace of the metadata's tenant, if it has one."""
    carrier = tenant_carrier()
    value = carrier and carrier._value_in(metadata)
    return carrier._namespace_of(value) if carrier and value is not None else None


def tenant_in_stored(stored: str | None) -> str | None:
    return tenant_in(from_stored(stored))


def current_tenant() -> str | None:
    return tenant_in(capture(enforces_required=False))


def refuse_if_foreign(instance: Model) -> None:
    """A job loads its instances past the tenant's filter, so it must be given none of another's."""
    if (carrier := tenant_carrier()) and carrier._is_foreign(instance):
        raise ValueError(f"{instance._meta.label} {instance.pk} belongs to another tenant")


def have_different_tenants(one: str, other: str) -> bool:
    """Whether two stored metadata each have a tenant, and not the same."""
    if one == other or not (carrier := tenant_carrier()):
        return False
    first, second = (carrier._value_in(from_stored(each)) for each in (one, other))
    return first is not None and second is not None and first != second


def is_current(stored: str) -> bool:
    """Whether the carriers have the stored metadata's values here and now."""
    if not configured():
        return True
    then, now = from_stored(stored), capture(enforces_required=False)
    return all(carrier._value_in(then) == carrier._value_in(now) for carrier in configured())


class Carried:
    """The values in one job's or group's metadata. Each is loaded once, however often entered."""

    def __init__(self, stored: str | None) -> None:
        metadata = from_stored(stored)
        self._values = {carrier: carrier._value_in(metadata) for carrier in configured()}
        self._unloaded = {c for c, value in self._values.items() if c.load and value is not None}
        name = metadata.get(TENANT_CARRIER)
        if name and not any(carrier.name == name for carrier in self._values):
            raise InvalidArguments(
                f'Its tenant needs the carrier {name!r}, which JOBGROUPS["CARRY"] lacks.'
            )

    @classmethod
    def if_any(cls, stored: str | None) -> "Carried | None":
        """None if there is nothing to enter."""
        return cls(stored) if configured() or (stored and TENANT_CARRIER in stored) else None

    @property
    def needs_loading(self) -> bool:
        return bool(self._unloaded)

    def load(self) -> None:
        with self.entered():
            pass

    @contextmanager
    def entered(self, *, on_a_loop: bool = False) -> Iterator[None]:
        """Enter each carrier, and load it first within those before it."""
        with ExitStack() as stack:
            for carrier in self._values:
                with _naming(carrier):
                    if carrier in self._unloaded:
                        self._load(carrier)
                    if on_a_loop:
                        _refuse_if_shared(carrier, self._values[carrier])
                    stack.enter_context(carrier.enter(self._values[carrier]))
            stack.callback(current.reset, current.set(self))
            yield

    def _load(self, carrier: Carrier) -> None:
        assert carrier.load
        with carrier.enter(None):  # The caller's own tenant could hide this one.
            loaded = carrier.load(self._values[carrier])
        if loaded is None:  # To enter(), that would mean no tenant, and perhaps all rows.
            raise PermanentError(
                f"The carrier {carrier.name!r} found nothing for {self._values[carrier]!r}."
            )
        self._values[carrier] = loaded
        self._unloaded.remove(carrier)


@contextmanager
def entered(stored: str | None) -> Iterator[None]:
    """Run a block inside the carriers, with the values in the stored metadata."""
    with ExitStack() as stack:
        if carried := Carried.if_any(stored):
            if carried.needs_loading:
                with SavepointGuard():
                    carried.load()
            stack.enter_context(carried.entered())
        yield


@contextmanager
def entered_if_possible(stored: str | None) -> Iterator[None]:
    """As ``entered()``, for work of the library's that goes on when the tenant no longer exists."""
    with ExitStack() as stack:
        if stored:
            with suppress(Exception):
                stack.enter_context(entered(stored))
        yield


def _refuse_if_shared(carrier: Carrier, value: Any) -> None:
    """Raise if the value would show in this thread's other tasks, as in a ``threading.local``."""
    if value is None or carrier in _fit_for_loop:
        return
    (here, elsewhere), (here_without, elsewhere_without) = (
        _views_within(carrier, each) for each in (value, None)
    )
    if elsewhere != elsewhere_without:
        raise PermanentError(
            f"The carrier {carrier.name!r} keeps its value in the thread, which async code shares "
            f"with other jobs. {carrier._advice}"
        )
    if here != here_without:
        _fit_for_loop.add(carrier)


def _views_within(carrier: Carrier, value: Any) -> tuple[object, object]:
    """What the carrier captures once it is entered: in this context, and in an empty one."""

    def view() -> object:
        try:
            return carrier.capture()
        except Exception as error:
            return type(error)

    with carrier.enter(value):
        return view(), Context().run(view)


@contextmanager
def _naming(carrier: Carrier) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(AttributeError):  # The exception may be frozen.
            error.add_note(f"So the carrier {carrier.name!r} could not be entered.")
        raise
