from contextlib import suppress

from django.db import models
from django.template.defaultfilters import pluralize

from django_jobgroups.models import JobGroup
from example_project.tenants.models import TenantModel


class Product(TenantModel):
    # "C" sorts as Python does, so that every job locks products in the same order.
    sku = models.CharField("SKU", max_length=64, db_collation="C")
    name = models.CharField(max_length=500)
    brand = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["sku", "organization"], name="one_product_per_sku"),
        ]

    def __str__(self) -> str:
        return self.name


class ProductLink(TenantModel):
    source = models.ForeignKey(Product, on_delete=models.CASCADE, related_name="links")
    target = models.ForeignKey(Product, on_delete=models.CASCADE, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["source", "target"], name="one_link_per_pair"),
        ]

    def __str__(self) -> str:
        return f"{self.source} → {self.target}"


class CatalogImport(TenantModel):
    """One file's import. It outlives its job groups, which workers prune after a while."""

    class Status(models.TextChoices):
        UNFINISHED = "unfinished"
        COMPLETED = "completed"
        CANCELLED = "cancelled"

    file_name = models.TextField()
    status = models.CharField(max_length=10, choices=Status, default=Status.UNFINISHED)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.file_name

    @property
    def group_key(self) -> str:
        return f"catalog-import:{self.pk}"

    @property
    def is_unfinished(self) -> bool:
        return self.status == self.Status.UNFINISHED

    def group(self) -> JobGroup:
        """The root of the stages. Jobs retried after its end get a later group with this key."""
        return JobGroup.objects.filter(key=self.group_key).earliest("pk")

    def cancel(self, reason: str) -> None:
        with suppress(JobGroup.DoesNotExist):  # It ended long ago, and is pruned.
            self.group().cancel(reason)


class Notification(TenantModel):
    text = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.text


def catalog_size() -> str:
    """The current organization's products and links, counted and put in words."""
    products, links = Product.objects.count(), ProductLink.objects.count()
    return f"{products:,} product{pluralize(products)} and {links:,} link{pluralize(links)}"
