"""The examples on the manual's pages do what the text around them says."""

import re
import sys
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from unittest.mock import AsyncMock, MagicMock, Mock

from django.core import mail
from django.utils import timezone, translation

from django_jobgroups import PermanentError, current_job, stats, status
from django_jobgroups.backend import as_job
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Override, Pause, Schedule
from django_jobgroups.schedule import upcoming
from django_jobgroups.testing import drain, enqueued, run
from tests.manual.conftest import Page, job_class
from tests.support.internals import Codec, conf, operating
from tests.support.manual import blocks
from tests.testapp.jobs import Fail, Noop
from tests.testapp.models import Account, Event


@dataclass
class Row:
    sku: str


def outcomes():
    return list(JobAttempt.objects.order_by("pk").values_list("outcome", flat=True))


def test_jobs(page, model):
    jobs, order = page("jobs"), model(mail_invoice=Mock(), geocode=Mock())
    jobs.run("Jobs", Order=Account, order=order)
    assert (drain(), drain(include_scheduled=True)) == (0, 1)
    order.mail_invoice.assert_called_once_with(copy_to="")
    jobs.run("Enqueueing")
    assert drain() == 3

    recount = job_class("Recount", shop=Account)
    recount(shop=order).enqueue(unique_key=f"shop:{order.pk}")
    jobs.run("Unique jobs", Recount=recount, shop=order)
    assert (jobs.first, drain()) == (jobs.second, 1)
    assert JobRecord.objects.get(name="shop.jobs.Recount").state == "scheduled"

    jobs.run("Results")
    drain()
    assert jobs.record.result() == 2
    jobs.run("Inside a job")
    run(jobs.Geocode(order=order))
    order.geocode.assert_called_once_with(roughly=False)
    jobs.run("How often a job runs")
    jobs.Charge(order=model(charge=Mock(side_effect=ConnectionError))).enqueue()
    drain(raise_errors=False)
    assert outcomes()[-1] == "failed"


def test_arguments(page, model):
    arguments, product = page("arguments"), model(reprice=Mock())
    arguments.run("Arguments", Product=Account)
    drain()
    product.reprice.assert_called_once_with(Decimal("1.1"))
    arguments.run("Other classes")
    assert Codec("share", Fraction).dump(Fraction(1, 3)) == '"1/3"'
    arguments.run("Deleted instances")
    arguments.Recount(product=product).enqueue()
    product.delete()
    assert (drain(raise_errors=False), JobRecord.objects.count()) == (1, 0)
    arguments.run("Changing fields", Row=Row)
    stored = '{"notify": true, "rows": [{"sku": "a", "legacy_id": 1}]}'
    assert arguments.ImportRows._definition.load(stored).rows[0].sku == "a"


def test_errors(page, model):
    errors, broken = page("errors"), Mock(side_effect=ConnectionError)
    errors.run("Errors and retries", Order=Account)
    for address, is_paid in [("", True), ("Elm St", False), ("Elm St", True)]:
        last = errors.Ship(order=model(address=address, is_paid=is_paid, ship=broken)).enqueue()
        drain(raise_errors=False)
    drain(raise_errors=False, advance=timedelta(minutes=2, seconds=1))
    assert outcomes() == ["failed", "snoozed", "errored", "errored", "failed"]
    errors.run("Failed jobs")
    assert JobRecord.objects.get(state="ready") == last
    JobRecord.objects.all().delete()
    errors.run("Expected errors", CardDeclined=KeyError)
    errors.Pay(order=model(pay=Mock(side_effect=KeyError))).enqueue()
    assert (drain(), JobRecord.objects.count()) == (1, 0)


def test_async(page, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", MagicMock())
    jobs = page("async")
    jobs.run("Async jobs", Event=Account, Delivery=AsyncMock())
    jobs.client.post = AsyncMock(return_value=Mock(status_code=204))
    run(jobs.Deliver(event=(event := model(url="/hook", payload={}))))
    jobs.Delivery.objects.acreate.assert_awaited_once_with(event=event, status=204)
    jobs.run("Blocking calls", bucket=Mock())
    run(jobs.Upload(path="a.csv"))
    jobs.bucket.upload.assert_called_once_with("a.csv", timeout=60)


def groups_page(page, model):
    """After its first example, whose names the others use."""
    groups, user = page("groups"), model()
    notify, import_rows = job_class("Notify", user=Account), job_class("ImportRows", rows=list[int])
    names = {"Notify": notify, "ImportRows": import_rows, "user": user, "chunks": [[1], [2], [3]]}
    groups.run("Groups", **names)
    assert (drain(), notify.ran.call_count) == (4, 1)
    return groups, user


def test_groups_sharing_and_life(page, model):
    groups, _ = groups_page(page, model)
    groups.run("Sharing workers")
    assert stats()["queues"]["default"]["runnable"] == 2
    groups.run("Blocking and cancelling")
    assert (drain(), groups.group.progress().cancelled) == (0, 3)


def test_groups_progress_and_failures(page, model, capsys):
    groups, user = groups_page(page, model)
    with JobGroup.objects.open(name="Rows", key=f"tenant:{user.pk}") as group:
        group.enqueue(Fail())
    drain(raise_errors=False, include_scheduled=True)
    groups.run("Progress", tenant=user)
    groups.run("Failures", group=group)
    assert "Rows 100.0\ntests.testapp.jobs.Fail " in capsys.readouterr().out
    assert group.progress().pending == 1


def test_stages(page):
    stages = page("stages")
    stages.run("Stages", product_jobs=[Noop()], link_jobs=[Noop()])
    assert (drain(), stages.root.progress().percent) == (2, 100)
    classes = {
        "Reindex": job_class("Reindex"),
        "ImportRows": job_class("ImportRows", rows=list[int]),
    }
    stages.run("Filling a later stage", read_chunks=lambda _: [[1]], path="books.csv", **classes)
    drain()
    ran = JobAttempt.objects.order_by("pk").values_list("name", flat=True)[2:]
    assert [name.split(".")[-1] for name in ran] == ["SplitFile", "ImportRows", "Reindex"]


def test_groups_results(page, model, capsys):
    groups, _ = groups_page(page, model)
    groups.run("Results")
    with JobGroup.objects.open(on_completion_job=groups.Total()) as group:
        group.enqueue_many([job_class("Count", result=21)()] * 2)
    drain()
    assert capsys.readouterr().out == "42\n"


def test_nesting(page, model):
    nesting = page("nesting")
    classes = {
        "Attach": job_class("Attach", image=Account),
        "Thumbnail": job_class("Thumbnail", image=Account, size=int),
        "Notify": job_class("Notify"),
    }
    nesting.run("Groups inside groups", Image=Account, images=[model()] * 2, **classes)
    nesting.run("Acting on a tree")
    assert drain() == 2 * (1 + 3 + 1) + 1
    assert JobAttempt.objects.latest("pk").name == "shop.jobs.Notify"
    nesting.Thumbnail.ran.side_effect = PermanentError
    nesting.run("Failures")
    drain(raise_errors=False)
    assert (nesting.root.wait(0), nesting.root.progress().failed) == (True, 6)


def test_hooks(page, model):
    hooks, tenant = page("hooks"), model(add_products=Mock(side_effect=ValueError))
    hooks.run("Hooks", Organization=Account, Row=Row, alert_tenant=Mock())
    signals = page("signals")
    signals.run("Signals", error_tracker=Mock())
    signals.run("Wrapping a step", metrics=Mock())
    seen = []
    hooks.alert_tenant.side_effect = lambda who, _: seen.append(who)
    record = hooks.ImportRows(organization=tenant, rows=[Row("a")]).enqueue(unique_key="rows")
    assert record.unique_key == f"{tenant.pk}/rows"
    drain(raise_errors=False, include_scheduled=True)
    assert seen == [tenant]
    assert signals.error_tracker.capture.call_count == signals.metrics.timing.call_count == 10

    hooks.run("Around an attempt")

    class Greet(hooks.Translated):
        def perform(self):
            seen.append(translation.gettext("Yes"))

    run(Greet(language="de"))
    assert seen[-1] == "Ja"


def test_long_jobs_progress(page, model, capsys):
    long_jobs = page("long-jobs")
    Event.objects.bulk_create(Event() for _ in range(1200))
    reindex = Mock(side_effect=[None, ConnectionError, None, None])
    long_jobs.run("Long and late jobs", Product=Event, reindex=reindex)
    record = long_jobs.Reindex().enqueue()
    drain(raise_errors=False)
    long_jobs.run("Progress", record=record)
    assert capsys.readouterr().out == "500 1200 \n"
    drain(include_scheduled=True)
    assert [len(call.args[0]) for call in reindex.call_args_list] == [500, 500, 500, 200]


def test_long_jobs_cancelling_and_expiry(page, model):
    long_jobs = page("long-jobs")
    long_jobs.run("Long and late jobs", Product=Event)
    group = JobGroup.objects.create()
    group.enqueue(Noop())
    long_jobs.run("Cancelling", record=Noop().enqueue(), group=group)
    assert drain() == 0
    long_jobs.run("Expiry", Refresh=job_class("Refresh", feed=Account), feed=model())
    assert JobRecord.objects.get().expires_at > timezone.now()


def test_limits(page, model):
    limits, account = page("limits"), model(max_jobs=3, endpoints=lambda self: [self])
    limits.run("Limits", Organization=Account)
    assert limits.MultitenantJob(organization=account).limited_by().concurrency == 3

    crm = Mock(**{"put.return_value": Mock(status_code=429, headers={"Retry-After": "60"})})
    limits.run("An API's quota, with 429s", Account=Account, Contact=Account, crm=crm)
    for _ in range(2):
        limits.SyncContact(account=account, contact=account).enqueue()
    assert (drain(), outcomes()) == (1, ["snoozed"])

    limits.run("Several limits", Organization=Account)
    assert [limit.shared for limit in limits.CrmJob(organization=account).limited_by()] == [0, 1]

    limits.run("Webhooks in order", Deliver=job_class("Deliver", endpoint=Account, event=Account))
    limits.publish(account)
    assert JobRecord.objects.latest("pk").limit_ordered
    limits.run("A queue's rate")
    assert conf().rate_limits["mail"] == "50/s"


def test_pausing(page):
    pausing = page("pausing")
    pausing.run("Pausing and overriding", SendInvoice=job_class("SendInvoice"))
    pausing.run("Overriding a limit")
    pausing.run("On the command line")
    paused = Pause.objects.exclude(scope="snooze").values_list("target", flat=True)
    assert set(paused) == {"tenant:42", "shop.jobs.SendInvoice"}
    assert Override.objects.get().target == "mail"


def test_schedules(page, model):
    schedules, feed = page("schedules"), model()
    job_class("Reindex", "catalog.jobs.Reindex", full=bool)
    sync = job_class("SyncFeed", "catalog.jobs.SyncFeed", feed=Account)
    schedules.run("Schedules")
    schedules.run("In the database", feed=feed)
    assert {entry.name for entry in upcoming()} == {"nightly", f"sync {feed.pk}"}
    operating.run_now(Schedule.objects.get().entry())
    assert enqueued(sync) == [sync(feed=feed)]


def test_django_tasks(capsys, page, model):
    tasks = page("django-tasks")
    tasks.run("Tasks")
    drain()
    tasks.result.refresh()
    assert tasks.result.return_value == 5
    tasks.run("Options")
    assert JobRecord.objects.values_list("name", "limit_key").get() == (
        "search.reindex",
        "tenant:42",
    )
    tasks.run("Mixins")
    tasks.charge.enqueue(7)
    drain(raise_errors=False)
    assert "Gave up on [7]: no card" in capsys.readouterr().out
    tasks.run("Defaults for all tasks")
    assert as_job(tasks.add, 1, 2)._definition.options.max_attempts == 3

    exec("@task\ndef send_summary(user): pass", vars(tasks))
    exec("@task\ndef resize(photo, width): return photo * width", vars(tasks))
    tasks.run("Tasks in groups", user=Mock(pk=1), photos=[Mock(pk=1), Mock(pk=2)])
    assert (drain(), list(tasks.group.results())) == (3, [800, 1600])


def test_switching(page, model):
    switching, seen = page("switching"), []
    switching.run("Celery", skip=1, Feed=Account)  # The first is Celery's.
    result = switching.sync_feed.enqueue(str(model(is_busy=True).pk))
    assert drain(advance=timedelta(minutes=3)) == 4
    model(is_busy=False, sync=lambda self: seen.append(current_job().attempt) or 7)
    drain(advance=timedelta(minutes=1))
    assert (status(result.id).state, seen) == ("succeeded", [5])


def test_testing(page, mail_in_memory):
    testing, welcome = page("testing"), job_class("SendWelcome", user=Account)
    welcome.ran.side_effect = lambda job: mail.send_mail("Hello", "", None, [job.user.name])

    def sign_up(address):
        welcome(user=(user := Account.objects.create(name=address))).enqueue()
        return user

    testing.run("Testing", SendWelcome=welcome, sign_up=sign_up)
    testing.SignUpTests().test_a_welcome_mail_goes_out()
    assert mail.outbox[0].to == ["ada@example.com"]
    testing.run("Letting time pass", user=Account.objects.get())
    (ship := job_class("Ship", order=Account)).ran.side_effect = ConnectionError
    testing.run("Failures", Ship=ship, order=Account.objects.get())
    testing.run("Eager mode")
    assert conf().eager


def test_history(page, capsys):
    record = Noop().enqueue()
    drain()
    history = page("history")
    history.run("History", record=record)
    assert capsys.readouterr().out.startswith("1 succeeded 0:00:")
    history.run("How much is kept")
    assert conf().history_limit == 200_000


def test_best_practices(page, model):
    practices, shop = page("best-practices"), model(add_products=Mock())
    practices.run("Best practices", Shop=Account)
    run(practices.ImportRows(shop=shop, rows=[{"sku": "a"}]))
    shop.add_products.assert_called_once_with([{"sku": "a"}])


def test_scaling(page, monkeypatch):
    scaling = page("scaling")
    scaling.run("Scaling")
    assert not scaling.is_behind("default")
    Noop().enqueue(run_after=timezone.now() - timedelta(minutes=2))
    assert scaling.is_behind("default")
    monkeypatch.setenv("SHARD", "eu")
    scaling.run("Past one primary", SHARDS={"eu": {"NAME": "shop_eu"}})
    assert scaling.DATABASES["default"]["NAME"] == "shop_eu"


def test_troubleshooting_and_the_admins_commands(page, capsys):
    JobGroup.objects.bulk_create([group := JobGroup(pk=1, queueing_complete=False)])
    group.enqueue(Fail())
    group.mark_queueing_complete()
    drain(raise_errors=False)
    page("troubleshooting").run("Troubleshooting")
    assert "1 failed job holds it" in capsys.readouterr().out
    page("admin").run("In a terminal")
    assert "Retried 1 failed job" in capsys.readouterr().out


def test_secrets(page, capsys):
    page("secrets").run("Secrets")
    assert capsys.readouterr().out == blocks("docs/secrets.md", "Secrets")[1][1]


def test_reference(page):
    page("reference").run("Settings")
    assert conf().keep_finished == timedelta(days=30)


def test_every_example_of_these_pages_is_run():
    source = Path(__file__).read_text()
    headings = set(re.findall(r'\.run\(\s*"(.+?)"', source))
    for name in set(re.findall(r'page\("(.+?)"\)', source)):
        assert Page(name, None).unread.keys() - {"`stats()`"} <= headings  # That one shows output.
