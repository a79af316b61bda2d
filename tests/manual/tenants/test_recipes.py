"""docs/tenants.md, as it is and as it was released, in new projects with real workers."""

import re

import pytest
from django.db import connection

from tests.manual.tenants.shop import (
    LOOK_AT_THE_QUEUE,
    PAGE,
    assert_tenants_stay_apart,
    shell,
    switch_to_the_carrier,
)
from tests.support.manual import blocks


def test_row_level_security(shop, page, way):
    role = f"{shop.env['PGDATABASE']}_{way[0]}_owner"
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE ROLE \"{role}\" LOGIN PASSWORD 'owner'")
        cursor.execute(f'ALTER DATABASE "{shop.env["PGDATABASE"]}" OWNER TO "{role}"')
    shop.env |= {"PGUSER": role, "PGPASSWORD": "owner"}
    (_, policy), *recipe = blocks(page, "Row-level security")
    shop.follow(recipe)
    shop.run("python manage.py makemigrations shop; python manage.py migrate")
    queue = shell(
        shop,
        f"connection.cursor().execute({policy!r})",
        """
        from types import SimpleNamespace
        from django.db import DatabaseError, transaction
        from shop.tenancy import acting_for, middleware

        for name, others in [("acme", 0), ("globex", 2)]:
            with acting_for(name):
                start(name, others)
        try:
            with transaction.atomic(), acting_for(42):
                Product.objects.create(tenant="acme")
        except DatabaseError as error:
            print(error)
        view = middleware(lambda request: Product.objects.count())
        print("in a view", view(SimpleNamespace(user=SimpleNamespace(tenant_id="globex"))))
        print("without a tenant", Product.objects.count())
        """,
        LOOK_AT_THE_QUEUE,
    )
    refusal = 'new row violates row-level security policy for table "shop_product"'
    assert {refusal, "in a view 3", "without a tenant 0"} <= set(queue)
    if way == "switching":
        switch_to_the_carrier(shop, "Row-level security")
    log = assert_tenants_stay_apart(shop, queue)
    assert {"in a thread 1", "in a thread 3"} <= set(log.splitlines())


LOCALE_JOBS = """# shop/jobs.py
def say(label):
    print(f"{label} {translation.gettext('Yes')} {timezone.get_current_timezone_name()}\\n", end="")

class Say(Job):
    label: str

    def perform(self):
        say(self.label)

class SayLater(Say):
    async def perform(self):
        say(self.label)
"""


def test_language_and_time_zone(shop, page, way):
    shop.follow([*blocks(page, "Language and time zone"), ("python", LOCALE_JOBS)])
    shop.run("python manage.py migrate")
    shell(
        shop,
        """
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            Say(label="sync").enqueue()
            SayLater(label="async").enqueue()
        with timezone.override(timezone.get_fixed_timezone(120)):
            Say(label="fixed").enqueue()
        Say(label="next").enqueue()
        SayLater(label="last").enqueue()
        """,
    )
    if way == "switching":
        switch_to_the_carrier(shop, "Language and time zone")
    shop.run("python manage.py jobworker --burst --threads 1")
    expected = {"sync Ja Asia/Tokyo", "async Ja Asia/Tokyo", "next Yes UTC", "last Yes UTC"}
    assert {*expected, "fixed Yes +0200"} <= set(shop.output.splitlines())


ORGANIZATION = """# shop/models.py
class Organization(models.Model):
    name = models.TextField()
"""

GREET = """# shop/jobs.py
from shop.models import Organization
from shop.tenancy import acting_for, current_organization

class Greet(Job):
    async def perform(self):
        print(f"hello {current_organization.get().name}\\n", end="")
"""


@pytest.mark.parametrize("way", ["carriers"])
def test_your_own_carrier(shop):
    shop.follow([("python", ORGANIZATION), *blocks(PAGE, "Your own carrier"), ("python", GREET)])
    shop.follow([*blocks(PAGE, "A job for each tenant"), *blocks(PAGE, "Requiring a tenant")])
    shop.run("python manage.py makemigrations shop; python manage.py migrate")
    shell(
        shop,
        """
        from shop.tenancy import required_tenant
        assert required_tenant.required
        for name in ("acme", "leaver"):
            with acting_for(Organization.objects.create(name=name)):
                Greet().enqueue(unique_key="greeting")
        Organization.objects.filter(name="leaver").delete()
        Organization.objects.create(name="globex")
        greet_all()
        """,
    )
    shop.run("python manage.py jobworker --burst")
    assert sorted(re.findall("hello (.*)", shop.output)) == ["acme", "acme", "globex"]
    assert "The carrier 'tenant' found nothing for 2." in shop.output
