"""An import is three job groups in a row: products, their links, and a notification."""

from collections.abc import Sequence

from django.db import transaction

from django_jobgroups.models import JobGroup
from example_project.catalog.jobs import AnnounceImport, ImportProducts, LinkProducts, RecordOutcome
from example_project.catalog.models import CatalogImport
from example_project.catalog.reader import Row
from example_project.tenants.models import Organization

ROWS_PER_JOB = 200


@transaction.atomic
def start_import(
    organization: Organization, file_name: str, rows: Sequence[Row], *, blocked: bool = False
) -> CatalogImport:
    """Queue the whole import or, on any error, none of it. A blocked one waits for `unblock()`."""
    catalog_import = CatalogImport.of_all_tenants.create(
        organization=organization, file_name=file_name
    )
    key = catalog_import.group_key
    chunks = [rows[start : start + ROWS_PER_JOB] for start in range(0, len(rows), ROWS_PER_JOB)]

    def record(status: CatalogImport.Status) -> RecordOutcome:
        return RecordOutcome(
            organization=organization, catalog_import=catalog_import, status=status
        )

    with JobGroup.objects.open(name="Products", key=key, blocked=blocked) as products:
        products.enqueue_many(
            ImportProducts(organization=organization, rows=list(chunk)) for chunk in chunks
        )

    # A link may point further down the file, so links wait for every product.
    with JobGroup.objects.open(
        name="Links",
        key=key,
        after=[products],
        on_completion_job=record(CatalogImport.Status.COMPLETED),
        on_cancellation_job=record(CatalogImport.Status.CANCELLED),
    ) as links:
        links.enqueue_many(
            LinkProducts(
                organization=organization,
                related_skus={row.sku: row.related_skus for row in chunk},
            )
            for chunk in chunks
        )

    with JobGroup.objects.open(name="Notification", key=key, after=[links]) as notification:
        notification.enqueue(
            AnnounceImport(organization=organization, catalog_import=catalog_import)
        )

    return catalog_import
