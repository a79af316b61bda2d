"""`drain`, `enqueued` and `run` under Django's TestCase."""

from dataclasses import replace

from django.test import TestCase

from django_jobgroups.testing import drain, enqueued, run
from example_project.catalog.importing import ROWS_PER_JOB, start_import
from example_project.catalog.jobs import ImportProducts
from example_project.catalog.models import Notification
from example_project.catalog.reader import Row
from example_project.tenants.models import Organization
from example_project.tests.catalogs import DESK, LAMP, stored_catalog


class ImportTests(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.acme = Organization.objects.create(name="Acme")

    def test_an_import_stores_the_catalog_and_announces_it(self):
        catalog_import = start_import(self.acme, "office.csv", [DESK, LAMP])

        drain()

        catalog_import.refresh_from_db()
        assert catalog_import.status == "completed"
        assert stored_catalog(self.acme) == [DESK, LAMP]
        assert Notification.of_all_tenants.get().text == (
            "office.csv is imported. The catalog has 2 products and 1 link."
        )

    def test_a_link_may_point_into_a_later_chunk(self):
        filler = [Row(f"FILLER-{n:03}", "Filler", "", []) for n in range(ROWS_PER_JOB - 1)]
        start_import(self.acme, "office.csv", [DESK, *filler, LAMP])
        assert [job.rows for job in enqueued(ImportProducts)] == [[DESK, *filler], [LAMP]]

        drain()

        assert stored_catalog(self.acme) == [DESK, *filler, LAMP]

    def test_a_product_is_updated_in_place(self):
        renamed = replace(LAMP, name="Reading lamp")

        run(ImportProducts(organization=self.acme, rows=[LAMP]))
        run(ImportProducts(organization=self.acme, rows=[renamed]))

        assert stored_catalog(self.acme) == [renamed]

    def test_an_import_is_one_group_with_its_stages_inside(self):
        root = start_import(self.acme, "office.csv", [DESK, LAMP]).group()

        assert [stage.name for stage in root.children()] == ["Products", "Links", "Notification"]
        assert root.progress().total == 3

    def test_cancelling_one_stage_cancels_the_import(self):
        catalog_import = start_import(self.acme, "office.csv", [DESK, LAMP])

        catalog_import.group().children().get(name="Links").cancel()
        drain()

        catalog_import.refresh_from_db()
        assert catalog_import.status == "cancelled"
        assert not Notification.of_all_tenants.exists()

    def test_a_blocked_import_waits(self):
        catalog_import = start_import(self.acme, "office.csv", [DESK, LAMP], blocked=True)
        drain()
        assert stored_catalog(self.acme) == []

        catalog_import.group().unblock()
        drain()

        assert stored_catalog(self.acme) == [DESK, LAMP]
