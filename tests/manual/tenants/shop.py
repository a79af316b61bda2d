"""A new project with tenants, which the tests of docs/tenants.md share."""

from textwrap import dedent

from tests.support.manual import blocks

PAGE = "docs/tenants.md", "docs/django-tenants.md", "docs/row-level-security.md"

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

class Recount(Where):
    pass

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


def switch_to_the_carrier(shop, heading):
    (shop.folder / "shop/tenancy.py").write_text("")
    shop.follow(
        block
        for block in blocks(PAGE, heading)
        if block[1].startswith(("# shop/tenancy.py", "# mysite/settings.py"))
        and "SCHEDULE" not in block[1]
    )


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
