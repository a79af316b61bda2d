from collections.abc import Iterator

from django_jobgroups import Job, hooks
from example_project.tenants.context import tenant
from example_project.tenants.models import Organization


class MultitenantJob(Job):
    """A mixin: the job and all its other hooks see one organization's data."""

    organization: Organization

    @hooks.around_job_attempt
    def work_as_tenant(self) -> Iterator[None]:
        with tenant(self.organization):
            yield
