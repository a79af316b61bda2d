from django.conf import settings
from django.db import models

Base = models.Model

if settings.TENANCY == "schemas":
    from django_tenants.models import DomainMixin
    from django_tenants.models import TenantMixin as Base

    class Domain(DomainMixin):
        pass
elif settings.TENANCY == "multitenant":
    from django_multitenant.models import TenantModel as Base


class Customer(Base):
    name = models.TextField()

    class TenantMeta:
        tenant_field_name = "id"
