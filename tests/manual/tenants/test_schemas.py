"""django-tenants, by the manual as it is and as it was released."""

import re

import pytest

from tests.manual.tenants.shop import (
    LOOK_AT_THE_QUEUE,
    PAGE,
    assert_tenants_stay_apart,
    shell,
    switch_to_the_carrier,
)
from tests.support.manual import blocks
from tests.support.servers import pgbouncer

DJANGO_TENANTS = """# mysite/settings.py
SHARED_APPS = ["django_tenants", "customers", *(app for app in INSTALLED_APPS if app != "shop")]
TENANT_APPS = [f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions")]
TENANT_APPS += ["shop"]
INSTALLED_APPS = [*SHARED_APPS, "shop"]
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
MIDDLEWARE.insert(0, "django_tenants.middleware.main.TenantMainMiddleware")
TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
ALLOWED_HOSTS = ["*"]
"""

CUSTOMERS = """# customers/models.py
from django_tenants.models import DomainMixin, TenantMixin

class Customer(TenantMixin): pass
class Domain(DomainMixin): pass
"""

TAKE_OVER_THE_SCHEMAS_NAME = """
    from django_tenants.utils import tenant_context
    from customers.models import Customer

    with tenant_context(Customer.objects.create(schema_name="leaver")):
        Old().enqueue(unique_key="old")
"""


RUN_THE_SCHEDULE = """
    from django_jobgroups.schedule import operating

    [(entry, _)] = operating.in_settings()
    operating.run_now(entry)
"""


def test_django_tenants(shop, page, way):
    shop.run("python -m django startapp customers")
    shop.follow([("python", DJANGO_TENANTS), ("python", CUSTOMERS)])
    shop.follow(blocks(page, "A schema for each tenant"))
    shop.run("python manage.py makemigrations customers shop; python manage.py migrate")
    queue = shell(
        shop,
        """
        from django.conf import settings
        from django.contrib.auth.models import User
        from django.test import Client
        from django_tenants.utils import schema_context
        from customers.models import Customer

        CHOICES = "/admin/autocomplete/?app_label=django_jobgroups"
        CHOICES += "&model_name=jobrecord&field_name=group"
        for name in ("public", "acme", "globex"):
            Customer.objects.create(schema_name=name).domains.create(domain=f"{name}.test")
        for name, others in [("acme", 0), ("globex", 2)]:
            with schema_context(name):
                start(name, others)
        leaver = Customer.objects.create(schema_name="leaver")
        with schema_context("leaver"):
            Old().enqueue(queue="leaver", unique_key="old")
        leaver.delete(force_drop=True)
        for name in ("public", "acme"):
            client = Client(SERVER_NAME=f"{name}.test")
            with schema_context(name):
                client.force_login(User.objects.create_superuser("admin"))
            pages = "jobgroup jobgroup/1/change jobrecord jobattempt pause schedule worker".split()
            urls = [f"/admin/django_jobgroups/{page}/" for page in pages]
            urls += [CHOICES] * (not hasattr(settings, "PUBLIC_SCHEMA_URLCONF"))
            print(name, *{client.get(url).status_code for url in urls})
        connection.set_schema_to_public()
        """,
        LOOK_AT_THE_QUEUE,
    )
    assert {"public 200", "acme 403" if way == "carriers" else "acme 404"} <= set(queue)
    if way == "switching":
        switch_to_the_carrier(shop, "A schema for each tenant")
    elif way == "carriers":
        shell(shop, TAKE_OVER_THE_SCHEMAS_NAME)
    shop.run("python manage.py migrate")  # It runs the checks in each tenant's schema.
    log = assert_tenants_stay_apart(shop, queue)
    assert log.count("old job ran") == 1 + (way == "carriers")
    assert re.search("PermanentError: The tenant '?leaver'? no longer exists.", log)
    has_guard = way == "released recipes"
    assert log.count("PermanentError: This thread is not in the job's schema.") == 2 * has_guard
    assert ("in a thread 3" in log) != has_guard

    shell(
        shop,
        "ForEachTenant(job=Where()).enqueue()" if way != "carriers" else RUN_THE_SCHEDULE,
        """
        from django_tenants.utils import schema_context

        with schema_context("acme"):
            Stubborn().enqueue()
        """,
    )
    shop.run("python manage.py jobworker --burst")
    ends = 4 * " PermanentError" if has_guard else " int int JobRecord int"
    expected = {"in the schema acme", "in the schema globex", f"stubborn{ends}"}
    assert expected <= set(shop.output.splitlines()), shop.output


@pytest.mark.parametrize("way", ["carriers"])
def test_what_would_leak_or_stall_is_refused(shop):
    shop.run("python -m django startapp customers")
    shop.follow([("python", DJANGO_TENANTS), ("python", CUSTOMERS)])
    shop.run("python manage.py makemigrations customers shop; python manage.py migrate")
    to_the_shop = f"dbname={shop.env['PGDATABASE']}"
    with pgbouncer(mode="session", options=to_the_shop) as entry:
        shop.run(f"{variables_of(entry)} python manage.py jobworker --burst")
    with pgbouncer(mode="transaction", options=to_the_shop) as entry:
        shop.run(f"! {variables_of(entry)} python manage.py jobworker --burst")
    assert "Jobs would reach other tenants' rows." in shop.output

    shop.follow([("python", '# mysite/settings.py\nTENANT_APPS += ["django_jobgroups"]\n')])
    shop.run("! python manage.py check")
    assert "django_jobgroups.E008" in shop.output


def variables_of(entry):
    return "PGHOST={HOST} PGPORT={PORT} PGPASSWORD={PASSWORD} PGDATABASE={NAME}".format(**entry)


SWITCHING = """# shop/jobs.py
import threading
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.contenttypes.models import ContentType
from django.core.cache import cache
from django.db import connections
from django.dispatch import receiver
from django_tenants.utils import schema_context
from customers.models import Customer
from django_jobgroups import current_job, hooks, signals

def say(label, *seen):
    print(f"{label}: {' '.join(sorted(set(seen)))}\\n", end="")

def here():
    return [Product.objects.get().name, cache.make_key("").partition(":")[0]]

async def look(label):
    await asyncio.sleep(0)
    seen = [connection.schema_name, *await sync_to_async(here)(), *await asyncio.to_thread(here)]
    say(label, *seen, *await sync_to_async(here, thread_sensitive=False)(), connection.schema_name)

async def look_in(schema, label):
    with schema_context(schema):
        await look(label)

left_behind, next_job_runs = [], asyncio.Event()

async def look_later():
    await next_job_runs.wait()
    await look("left behind")

class Switch(Job):
    async def perform(self):
        left_behind.append(asyncio.create_task(look_later()))
        await look("before")
        await asyncio.gather(look_in("globex", "one task"), look_in("acme", "another task"))
        with schema_context("globex"):
            await Where().aenqueue()
        await look("after")
        await sync_to_async(connection.set_schema)("globex")
        await look("set in a sync call")

class Hooked(Job):
    @hooks.around_job_attempt
    def switch(self):
        with schema_context("globex"):
            yield
        say("after the hook", *here())

    async def perform(self):
        await look("within a sync hook")

class Sync(Job):
    def perform(self):
        async_to_sync(look)("async_to_sync")
        second = connections.create_connection("default")
        second.set_schema("globex")
        say("beside a second connection", *here())
        say("the second connection", second.schema_name)

    async def on_success(self):
        await look_in("globex", "an async hook")

@receiver(signals.job_succeeded, sender=Sync)
async def receive(**kwargs):
    await look_in("globex", "an async receiver")

both_are_here = threading.Barrier(2, timeout=30)

in_public, somebody = schema_context("public"), Customer(schema_name="globex")

@schema_context("public")
def meet():
    both_are_here.wait()
    for shared in (in_public, somebody):
        with schema_context(current_job().metadata["schema"]):
            with shared:
                both_are_here.wait()
            say(f"{current_job().metadata['schema']} after a shared block", *here())

class Meet(Job):
    tenant: str

    def perform(self):
        meet()
        kinds = ContentType.objects
        both_are_here.wait()
        if self.tenant == "acme":
            kinds.get_for_model(Product)
        both_are_here.wait()
        is_own = kinds.get_for_model(Product).pk == kinds.get(model="product").pk
        say(f"{self.tenant} after a decorator, own content type {is_own}", *here())

class Next(Job):
    async def perform(self):
        say("the next job", connection.schema_name)
        next_job_runs.set()
        await left_behind[0]
"""

CACHE_BY_TENANT = """# mysite/settings.py
CACHES = {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}
CACHES["default"]["KEY_FUNCTION"] = "django_tenants.cache.make_key"
TENANT_LIMIT_SET_CALLS = True
"""


@pytest.mark.parametrize("way", ["carriers"])
def test_a_schema_that_a_job_enters_holds_for_its_sync_and_async_code(shop):
    shop.run("python -m django startapp customers")
    texts = DJANGO_TENANTS, CACHE_BY_TENANT, CUSTOMERS, SWITCHING
    shop.follow([("python", text) for text in texts])
    shop.follow(blocks(PAGE, "A schema for each tenant"))
    shop.run("python manage.py makemigrations customers shop; python manage.py migrate")
    shell(
        shop,
        """
        from customers.models import Customer

        for name in ("acme", "globex"):
            with Customer.objects.create(schema_name=name):
                Product.objects.create(name=name)
                ContentType.objects.filter(model="product").delete()
                ContentType.objects.create(pk=100 + len(name), app_label="shop", model="product")
                Meet(tenant=name).enqueue()
        with schema_context("acme"):
            for job in (Switch(), Hooked(), Sync()):
                job.enqueue(priority=1)
        Next().enqueue()
        """,
    )
    shop.run("python manage.py jobworker --burst --async-jobs 1")
    places = {
        "acme": [
            *("before", "another task", "after", "left behind", "after the hook"),
            *("async_to_sync", "beside a second connection"),
            "acme after a decorator, own content type True",
        ],
        "globex": [
            *("one task", "set in a sync call", "within a sync hook", "the second connection"),
            *("an async hook", "an async receiver"),
            "globex after a decorator, own content type True",
        ],
        "public": ["the next job"],
    }
    expected = {f"{place}: {schema}" for schema in places for place in places[schema]}
    blocks_left = re.findall(r"^(\w+) after a shared block: (.*)", shop.output, re.M)
    assert sorted(blocks_left) == [("acme", "acme")] * 2 + [("globex", "globex")] * 2
    assert {*expected, "in the schema globex"} <= set(shop.output.splitlines()), shop.output
