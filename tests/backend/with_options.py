"""Import this only while JobGroupsBackend is the default: other backends take no options."""

from django_jobgroups import Limit
from tests.backend.framework import task


@task(max_attempts=4)
def persistent():
    raise ValueError


@task(limited_by=lambda tenant_id, full=False: Limit(f"tenant:{tenant_id}", concurrency=5))
def reindex(tenant_id, full=False):
    pass
