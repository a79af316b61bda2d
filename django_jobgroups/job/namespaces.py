"""Keeping a job's unique key and its limits' keys apart from those of other tenants."""

from typing import TYPE_CHECKING
from uuid import UUID

from django_jobgroups.carriers import carrying
from django_jobgroups.carriers.carrier import as_namespace
from django_jobgroups.db import encoding
from django_jobgroups.utils import validation

if TYPE_CHECKING:
    from django_jobgroups.job.base import Job

# The key in the metadata under which a receiver can give a namespace.
NAMESPACE = "jobgroups.namespace"


def namespaced(what: str, key: str, job: "Job", stored_metadata: str) -> str:
    """The key behind the job's namespaces. Those nest, as two schemas can have organization 1."""
    metadata = carrying.from_stored(stored_metadata)
    noted, own = metadata.get(NAMESPACE), job.key_namespace()
    if noted is not None and (not isinstance(noted, str) or "/" in noted):
        raise ValueError(f"{NAMESPACE} must be a string with no slash, not {noted!r}.")
    if own is not None:
        if not isinstance(own, str | int | UUID):
            raise TypeError(f"key_namespace() must give a string, a number or None, not {own!r}.")
        own = as_namespace(str(own))
    namespaces = dict.fromkeys([carrying.tenant_in(metadata), noted, own])
    if prefix := "".join(f"{namespace}/" for namespace in namespaces if namespace is not None):
        validation.check_label(f"{what}, with its namespace,", key := prefix + key)
    encoding.check(what, key)
    return key
