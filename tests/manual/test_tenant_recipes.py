"""docs/tenants.md, as it is and as it was released, in new projects with real workers."""

import re
from textwrap import dedent

import pytest
from django.db import connection

from tests.support.manual import blocks
from tests.upgrade.releases import SECOND

PAGE = "docs/tenants.md"

JOBS = """# shop/jobs.py
import asyncio
from datetime import timedelta
from django.db import connection
from django.utils import timezone, translation
from django_jobgroups import Job, Limit
from django_jobgroups.models import JobGroup, Schedule
from shop.models import Product

class Count(Job):
    product: Product

    def limited_by(self):
        return Limit("reindex", concurrency=1)

    def perform(self):
        print(f"sync {self.product.name} {Product.objects.count()}\\n", end="")

class CountLater(Count):
    async def perform(self):
        print(f"async {self.product.name} {await Product.objects.acount()}\\n", end="")

class Callback(Count):
    class Meta:
        atomic = True

    def perform(self):
        print(f"callback {self.product.name} {Product.objects.count()}\\n", end="")

class Scheduled(Count):
    def perform(self):
        print(f"scheduled {self.product.name} {Product.objects.count()}\\n", end="")

class Find(Count):
    class Meta:
        keep_result = True

    def perform(self) -> Product:
        return self.product

class InThread(Job):
    async def perform(self):
        print(f"in a thread {await asyncio.to_thread(Product.objects.count)}\\n", end="")

class Stubborn(Job):
    async def perform(self):
        loop, count = asyncio.get_running_loop(), lambda: JobGroup.objects.count()

        def count_twice():
            try:
                return count()
            except Exception:
                return count()

        await asyncio.to_thread(lambda: connection.set_schema("globex"))
        calls = [asyncio.to_thread(call) for call in (count, count_twice, Old().enqueue)]
        calls.append(loop.run_in_executor(None, count))
        ends = await asyncio.gather(*calls, return_exceptions=True)
        print(" ".join(["stubborn", *(type(end).__name__ for end in ends)]) + "\\n", end="")

class Where(Job):
    def perform(self):
        print(f"in the schema {connection.schema_name}\\n", end="")

class Old(Job):
    def perform(self):
        print("old job ran\\n", end="")

def start(name, others):
    product, *_ = [Product.objects.create(name=name, tenant=name) for _ in range(1 + others)]
    Count(product=product).enqueue(unique_key="reindex")
    with JobGroup.objects.open(on_completion_job=Callback(product=product)) as group:
        group.enqueue_many([CountLater(product=product), Find(product=product)])
    InThread().enqueue()
    entry = {"job": "shop.jobs.Scheduled", "arguments": {"product": product.pk}}
    Schedule.objects.create(name=name, every=timedelta(hours=1), **entry)
"""

PRODUCT = """# shop/models.py
class Product(models.Model):
    name = models.TextField()
    tenant = models.TextField()
"""

LOOK_AT_THE_QUEUE = """
    from django_jobgroups.models import JobRecord
    from django_jobgroups.testing import enqueued
    print("loaded", *sorted({job.product.name for job in enqueued(Count)}))
    keys = JobRecord.objects.filter(unique_key__endswith="reindex").order_by("pk")
    print("keys", *[key for pair in keys.values_list("unique_key", "limit_key") for key in pair])
    for schedule in Schedule.objects.all():
        schedule.save()  # Outside its tenant.
    Schedule.objects.update(rule="every 3600.0", fired_until=timezone.now() - timedelta(hours=1))
    Old().enqueue()
    JobRecord.objects.filter(name="shop.jobs.Old", queue="default").update(metadata="")
"""


def shell(project, *parts):
    code = "\n".join(["from shop.jobs import *", *map(dedent, parts)])
    (project.folder / "script.py").write_text(code)
    project.run("""python manage.py shell -c "exec(open('script.py').read(), {})" """)
    return project.output.splitlines()


@pytest.fixture(params=["carriers", "released recipes", "switching"])
def way(request):
    """When switching, the released recipe enqueues, and a carrier runs the jobs."""
    return request.param


@pytest.fixture
def page(way, tmp_path_factory):
    return PAGE if way == "carriers" else SECOND.unpack(PAGE, tmp_path_factory.mktemp("released"))


def switch_to_the_carrier(shop, heading):
    (shop.folder / "shop/tenancy.py").write_text("")
    shop.follow(
        block
        for block in blocks(PAGE, heading)
        if block[1].startswith(("# shop/tenancy.py", "# mysite/settings.py"))
    )


@pytest.fixture
def shop(project, page):
    start, settings, *_ = blocks("docs/tutorial.md")
    project.follow([start, settings, ("python", PRODUCT), ("python", JOBS)])
    project.run("echo 'from django.apps import AppConfig' > shop/apps.py")
    project.follow(blocks(page, "Tenants"))
    return project


def assert_tenants_stay_apart(shop, queue):
    assert "loaded acme globex" in queue
    assert "keys acme/reindex acme/reindex globex/reindex globex/reindex" in queue
    shop.run("python manage.py jobworker --burst --threads 2")
    expected = [
        f"{kind} {seen}"
        for kind in ("sync", "async", "callback", "scheduled")
        for seen in ("acme 1", "globex 3")
    ]
    assert {*expected, "old job ran"} <= set(shop.output.splitlines()), shop.output
    log = shop.output
    read = "print(*[p.name for g in JobGroup.objects.order_by('pk') for p in g.results()])"
    assert "acme globex" in shell(shop, read)
    return log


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


def test_django_tenants(shop, page, way):
    shop.run("python -m django startapp customers")
    shop.follow([("python", DJANGO_TENANTS), ("python", CUSTOMERS)])
    shop.follow(blocks(page, "A schema for each tenant"))
    shop.run("python manage.py makemigrations customers shop; python manage.py migrate")
    queue = shell(
        shop,
        """
        from django.contrib.auth.models import User
        from django.test import Client
        from django_tenants.utils import schema_context
        from customers.models import Customer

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
            print(name, *{client.get(url).status_code for url in urls})
        connection.set_schema_to_public()
        """,
        LOOK_AT_THE_QUEUE,
    )
    assert {"public 200", "acme 404"} <= set(queue)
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
        """
        from django_tenants.utils import schema_context

        ForEachTenant(job=Where()).enqueue()
        with schema_context("acme"):
            Stubborn().enqueue()
        """,
    )
    shop.run("python manage.py jobworker --burst")
    ends = 4 * " PermanentError" if has_guard else " int int JobRecord int"
    expected = {"in the schema acme", "in the schema globex", f"stubborn{ends}"}
    assert expected <= set(shop.output.splitlines()), shop.output


ON_THE_LOOP = """# shop/jobs.py
from django_tenants.utils import schema_context

left_behind, next_job_runs = [], asyncio.Event()

async def look_later():
    await next_job_runs.wait()
    print("left behind in", connection.schema_name, await Product.objects.acount())

class Switch(Job):
    async def perform(self):
        left_behind.append(asyncio.create_task(look_later()))
        with schema_context("globex"):
            await Where().aenqueue()

class Stray(Job):
    async def perform(self):
        connection.set_schema("globex")
        await Product.objects.acount()

    def on_failure(self, error):
        print("failure hook in", connection.schema_name)

class Next(Job):
    async def perform(self):
        next_job_runs.set()
        await left_behind[0]
"""


@pytest.mark.parametrize("way", ["carriers"])
def test_async_code_is_never_in_two_schemas_at_once(shop):
    shop.run("python -m django startapp customers")
    shop.follow([("python", text) for text in (DJANGO_TENANTS, CUSTOMERS, ON_THE_LOOP)])
    shop.follow(blocks(PAGE, "A schema for each tenant"))
    shop.run("python manage.py makemigrations customers shop; python manage.py migrate")
    shell(
        shop,
        """
        from customers.models import Customer

        Customer.objects.create(schema_name="acme")
        with schema_context("acme"):
            Product.objects.create()
            Switch().enqueue(priority=1)
            Stray().enqueue()
        Next().enqueue()
        """,
    )
    shop.run("python manage.py jobworker --burst --async-jobs 1")
    assert "in the schema 'globex', but its sync calls would run in 'acme'" in shop.output
    assert {"left behind in acme 1", "failure hook in acme"} <= set(shop.output.splitlines())
    assert not re.search("^in the schema", shop.output, re.M)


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
    recipe = [] if way == "carriers" else blocks(page, "Language and time zone")
    shop.follow([*recipe, ("python", LOCALE_JOBS)])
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
        switch_to_the_carrier(shop, "Tenants")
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
    shop.run("python manage.py makemigrations shop; python manage.py migrate")
    shell(
        shop,
        """
        for name in ("acme", "leaver"):
            with acting_for(Organization.objects.create(name=name)):
                Greet().enqueue(unique_key="greeting")
        Organization.objects.filter(name="leaver").delete()
        """,
    )
    shop.run("python manage.py jobworker --burst")
    assert re.findall("hello .*", shop.output) == ["hello acme"]
    assert "The carrier 'tenant' found nothing for 2." in shop.output
