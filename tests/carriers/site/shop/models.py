from django.conf import settings
from django.db import models

from django_jobgroups.models import JobGroup

Base = models.Model

if settings.TENANCY == "multitenant":
    from django_multitenant.models import TenantModel as Base


class Product(Base):
    """Each tenant has one named "own". Jobs add others, to show which writes are kept."""

    name = models.TextField()
    tenant = models.TextField()
    customer_id = models.BigIntegerField(null=True)
    group = models.ForeignKey(
        JobGroup, models.SET_NULL, null=True, db_constraint=settings.TENANCY != "databases"
    )

    class TenantMeta:
        tenant_field_name = "customer_id"


if settings.TENANCY == "history":
    import pghistory

    pghistory.track()(Product)
