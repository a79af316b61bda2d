"""An import is one job group with three stages inside: products, links and a notification."""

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
    chunks = [rows[start : start + ROWS_PER_JOB] for start in range(0, len(rows), ROWS_PER_JOB)]
    record_outcome = RecordOutcome(organization=organization, catalog_import=catalog_import)

    with JobGroup.objects.open(
        name="Import",
        key=catalog_import.group_key,
        blocked=blocked,
        on_completion_job=record_outcome,
        on_cancellation_job=record_outcome,
    ) as root:
        with JobGroup.objects.open(name="Products", parent=root) as products:
            products.enqueue_many(
                ImportProducts(organization=organization, rows=list(chunk)) for chunk in chunks
            )

        # A link may point further down the file, so links wait for every product.
        with JobGroup.objects.open(name="Links", parent=root, after=[products]) as links:
            links.enqueue_many(
                LinkProducts(
                    organization=organization,
                    related_skus={row.sku: row.related_skus for row in chunk},
                )
                for chunk in chunks
            )

        with JobGroup.objects.open(name="Notification", parent=root, after=[links]) as last:
            last.enqueue(AnnounceImport(organization=organization, catalog_import=catalog_import))

    return catalog_import
