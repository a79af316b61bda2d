"""What is enqueued for an organization runs for it, with no argument or mixin."""

from django_jobgroups.carriers import Carrier
from example_project.tenants.context import current_organization_id, tenant
from example_project.tenants.models import Organization

organization = Carrier(
    "organization",
    capture=current_organization_id,
    load=lambda pk: Organization.objects.filter(pk=pk).first(),
    enter=tenant,
    is_tenant=True,
)
