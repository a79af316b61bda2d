"""The carrier of django-multitenant's tenant. It imports that package only when it is used."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from django.db.models import Model

from django_jobgroups import compat
from django_jobgroups.arguments import instances
from django_jobgroups.carriers.carrier import Carrier, as_namespace
from django_jobgroups.exceptions import PermanentError


class MultitenantCarrier(Carrier):
    """It stores a reference to the tenant, or a list of them if several are current."""

    _advice = "Set TENANT_USE_ASGIREF = True."

    def _namespace_of(self, value: Any) -> str:
        references = value if isinstance(value, list) else [value]
        return as_namespace(",".join(sorted(reference["pk"] for reference in references)))

    def _is_foreign(self, instance: Model) -> bool:
        utils = _utils()
        if not (utils.is_distributed_model(instance) and (own := utils.get_current_tenant_value())):
            return False
        field = utils.get_tenant_field(instance)
        owner = field.to_python(getattr(instance, field.attname))
        return owner not in [None, *map(field.to_python, own if isinstance(own, list) else [own])]


def _capture() -> Any:
    if not (tenant := compat.evaluated(_utils().get_current_tenant())):
        return None
    if isinstance(tenant, Iterable):
        return [instances.refer_to(each) for each in tenant]
    return instances.refer_to(tenant)


def _load(value: Any) -> Model | list[Model]:
    return list(map(_load_one, value)) if isinstance(value, list) else _load_one(value)


def _load_one(reference: dict[str, Any]) -> Model:
    try:
        return instances.Loader("", takes_bare_keys=False).load(Model, reference)
    except instances.Missing as missing:
        raise PermanentError(f"The tenant {missing}.") from None


@contextmanager
def _enter(tenant: Model | list[Model] | None) -> Iterator[None]:
    earlier = _utils().get_current_tenant()
    try:
        _utils().set_current_tenant(tenant)
        yield
    finally:
        _utils().set_current_tenant(earlier)


def _utils() -> Any:
    return import_module("django_multitenant.utils")


django_multitenant: Carrier = MultitenantCarrier(
    "multitenant", capture=_capture, load=_load, enter=_enter, is_tenant=True
)
