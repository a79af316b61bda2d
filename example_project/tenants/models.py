from typing import ClassVar, Self, TypeVar

from django.conf import settings
from django.db import models

from example_project.tenants.context import current_organization

M = TypeVar("M", bound=models.Model)


class Organization(models.Model):
    name = models.TextField(unique=True)

    def __str__(self) -> str:
        return self.name


class Membership(models.Model):
    user = models.OneToOneField(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    organization = models.ForeignKey(Organization, on_delete=models.CASCADE)

    def __str__(self) -> str:
        return f"{self.user} at {self.organization}"


class TenantManager(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().filter(organization=current_organization())


class TenantModel(models.Model):
    """`objects` sees the current organization's rows alone, and raises if there is none."""

    # No index: until a new tenant's rows are analyzed, PostgreSQL would prefer it to a
    # selective one, and each chunk of an import would read the whole catalog.
    organization = models.ForeignKey(Organization, on_delete=models.CASCADE, db_index=False)

    of_all_tenants: ClassVar[models.Manager[Self]] = models.Manager()  # first, for the admin
    objects: ClassVar[TenantManager[Self]] = TenantManager()

    class Meta:
        abstract = True
