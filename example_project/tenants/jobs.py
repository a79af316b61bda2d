from collections.abc import Iterator

from django_jobgroups import Job, Limit, hooks
from example_project.tenants.context import tenant
from example_project.tenants.models import Organization

JOBS_AT_ONCE = 8


class MultitenantJob(Job):
    """A mixin: the job and all its other hooks see one organization's data."""

    organization: Organization

    def key_namespace(self) -> int:
        return self.organization.pk

    def limited_by(self) -> Limit:
        """However many imports an organization starts, it leaves workers for the others."""
        return Limit("jobs", concurrency=JOBS_AT_ONCE)

    @hooks.around_job_attempt
    def work_as_tenant(self) -> Iterator[None]:
        with tenant(self.organization):
            yield
