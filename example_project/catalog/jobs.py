"""The jobs of an import. All are atomic, so each takes effect exactly once."""

from django.db import connection

from example_project.catalog.models import (
    CatalogImport,
    Notification,
    Product,
    ProductLink,
    catalog_size,
)
from example_project.catalog.reader import Row
from example_project.tenants.jobs import MultitenantJob


class ImportJob(MultitenantJob):
    class Meta:
        queue = "imports"
        atomic = True


class ImportProducts(ImportJob):
    """Create or update some products."""

    rows: list[Row]

    def perform(self) -> None:
        # In SKU order, or two imports of the same products could deadlock.
        products = [
            Product(organization=self.organization, sku=row.sku, name=row.name, brand=row.brand)
            for row in sorted(self.rows, key=lambda row: row.sku)
        ]
        Product.objects.bulk_create(
            products,
            update_conflicts=True,
            unique_fields=["sku", "organization"],
            update_fields=["name", "brand"],
        )


class LinkProducts(ImportJob):
    """Replace the links from some products. Their targets may come from any chunk."""

    related_skus: dict[str, list[str]]

    def perform(self) -> None:
        _prefer_indexes()
        # In SKU order again, and with a lock that lets other chunks link to these products.
        sources = list(
            Product.objects.filter(sku__in=self.related_skus)
            .order_by("sku")
            .select_for_update(no_key=True)
        )
        target_skus = {sku for skus in self.related_skus.values() for sku in skus}
        target_ids = dict(Product.objects.filter(sku__in=target_skus).values_list("sku", "pk"))

        ProductLink.objects.filter(source__in=sources).delete()
        ProductLink.objects.bulk_create(
            ProductLink(organization=self.organization, source=source, target_id=target_ids[sku])
            for source in sources
            for sku in self.related_skus[source.sku]
        )


class RecordOutcome(ImportJob):
    catalog_import: CatalogImport

    def perform(self) -> None:
        # Ask the stages: a root also completes when one of them was cancelled in the admin.
        stages = self.catalog_import.group().children()
        if all(stage.state == "completed" for stage in stages):
            self.catalog_import.status = CatalogImport.Status.COMPLETED
        else:
            self.catalog_import.status = CatalogImport.Status.CANCELLED
        self.catalog_import.save(update_fields=["status"])


class AnnounceImport(ImportJob):
    catalog_import: CatalogImport

    def perform(self) -> None:
        Notification.objects.create(
            organization=self.organization,
            text=f"{self.catalog_import} is imported. The catalog has {catalog_size()}.",
        )


def _prefer_indexes() -> None:
    """Freshly filled tables have no statistics, so PostgreSQL would scan them for every chunk."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
