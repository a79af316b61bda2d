"""`drain`, `enqueued` and `run` under pytest-django."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from threading import Barrier

import pytest
from django.db import connection

from django_jobgroups import Job
from django_jobgroups.testing import drain, enqueued, run
from example_project.catalog.importing import start_import
from example_project.catalog.jobs import ImportProducts, LinkProducts
from example_project.catalog.models import Notification, Product
from example_project.catalog.reader import Row
from example_project.tenants.context import tenant
from example_project.tests.catalogs import DESK, LAMP, stored_catalog


def test_links_are_queued_with_the_import(acme):
    start_import(acme, "office.csv", [DESK, LAMP])

    assert enqueued(LinkProducts) == [
        LinkProducts(organization=acme, related_skus={"DESK": ["LAMP"], "LAMP": []})
    ]


def test_a_second_import_replaces_links(acme):
    relinked = [replace(DESK, related_skus=[]), replace(LAMP, related_skus=["DESK"])]

    for rows in ([DESK, LAMP], relinked):
        start_import(acme, "office.csv", rows)
        drain()

    assert stored_catalog(acme) == relinked


def test_tenants_may_use_the_same_skus(acme, globex):
    others = [replace(DESK, name="Bureau", related_skus=[]), replace(LAMP, related_skus=["DESK"])]
    start_import(acme, "office.csv", [DESK, LAMP])
    start_import(globex, "office.csv", others)

    drain()

    assert stored_catalog(acme) == [DESK, LAMP]
    assert stored_catalog(globex) == others


def test_no_tenant_is_active_after_a_job(acme):
    run(ImportProducts(organization=acme, rows=[LAMP]))

    with pytest.raises(LookupError, match="No tenant is active"):
        Product.objects.count()


def test_an_error_is_reported_and_holds_the_import_until_it_is_retried(acme, caplog):
    catalog_import = start_import(acme, "office.csv", [DESK])  # LAMP is missing

    drain(raise_errors=False, include_scheduled=True)

    assert "LinkProducts (organization 'Acme', attempt 1): KeyError('LAMP')" in caplog.text
    assert not Notification.of_all_tenants.exists()

    run(ImportProducts(organization=acme, rows=[LAMP]))
    catalog_import.group().retry_failed()
    drain()

    assert stored_catalog(acme) == [DESK, LAMP]
    assert Notification.of_all_tenants.count() == 1


def rows_read():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
            " WHERE relname LIKE 'catalog_%'"
        )
        return cursor.fetchone()[0]


def test_a_chunk_does_not_read_the_whole_of_a_new_catalog(acme):
    skus = [f"SHELF-{n}" for n in range(3000)]
    run(ImportProducts(organization=acme, rows=[Row(sku, "Shelf", "", []) for sku in skus]))
    run(LinkProducts(organization=acme, related_skus=dict.fromkeys(skus, skus[:1])))
    before = rows_read()

    run(LinkProducts(organization=acme, related_skus=dict.fromkeys(skus[:10], skus[:1])))

    assert 0 < rows_read() - before < 100


@pytest.mark.django_db(transaction=True)
def test_chunks_with_the_same_products_do_not_deadlock(acme):
    skus = [f"{prefix}-{n:03}" for prefix in ("Z", "a") for n in range(300)]
    rows = [Row(sku, "Shelf", "", [skus[-1 - n]]) for n, sku in enumerate(skus)]
    run(ImportProducts(organization=acme, rows=rows))
    jobs = [
        ImportProducts(organization=acme, rows=rows),
        ImportProducts(organization=acme, rows=rows[::-1]),
        LinkProducts(organization=acme, related_skus={r.sku: r.related_skus for r in rows[:300]}),
        LinkProducts(organization=acme, related_skus={r.sku: r.related_skus for r in rows[300:]}),
    ]
    together = Barrier(len(jobs), timeout=20)

    def run_with_the_others(job):
        with closing(connection):
            together.wait()
            run(job)

    with ThreadPoolExecutor(len(jobs)) as threads:
        for _ in range(5):
            list(threads.map(run_with_the_others, jobs))

    assert stored_catalog(acme) == rows


class CountProducts(Job):
    class Meta:
        keep_result = True

    def perform(self):
        return Product.objects.count()


def test_a_job_with_no_mixin_runs_for_the_organization_that_enqueued_it(acme, globex):
    run(ImportProducts(organization=acme, rows=[LAMP]))
    records = []
    for organization in (acme, globex):
        with tenant(organization):
            records.append(CountProducts().enqueue(unique_key="count"))

    drain()

    assert [record.result() for record in records] == [1, 0]
