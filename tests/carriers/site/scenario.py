"""What the site does. Each function is one step of the test, in a process of its own."""

import json
from contextlib import contextmanager
from datetime import timedelta

import tenancy
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone, translation
from shop import jobs
from shop.witness import LANGUAGES, look, note, write

from django_jobgroups import InvalidArguments, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord, Schedule
from django_jobgroups.testing import drain, run

ROUNDS = 4
ENTRY = {"job": "shop.jobs.Plain", "every": timedelta(hours=1)}


@contextmanager
def as_tenant(name):
    with tenancy.acting_for(name), translation.override(LANGUAGES[name]):
        yield


def other_than(name):
    [other] = LANGUAGES.keys() - {name}
    return other


def set_up():
    tenancy.set_up(LANGUAGES)
    for name in LANGUAGES:
        with as_tenant(name):
            write("own", name)


def jobs_of(name):
    product = tenancy.products().get(name="own", tenant=name)
    for kind in (jobs.Hooked, jobs.AsyncHooked):
        for fails in (False, True):
            loaded = jobs.Loaded("arguments", name)
            yield kind(owner=name, product=product, loaded=loaded, fails=fails)
    yield jobs.WithAsyncHook(owner=name, place="async hook's job")
    yield jobs.Committing(owner=name)


def interleaved():
    for name in [*LANGUAGES] * ROUNDS:
        with as_tenant(name):
            yield from jobs_of(name)
        yield jobs.Untidy(intruder=name)
        yield jobs.AsyncUntidy(intruder=name)


def enqueue():
    enqueue_many(interleaved())
    for name in LANGUAGES:
        with as_tenant(name):
            jobs.Snoozing(owner=name).enqueue()
            jobs.Charging(owner=name).enqueue()
            jobs.Reporting(owner=name).enqueue(unique_key="report")
            ended = jobs.Plain(owner=name, place="completion job")
            with JobGroup.objects.open(key=name, on_completion_job=ended) as group:
                group.enqueue(jobs.Reporting(owner=name))
            tenancy.products().filter(name="own", tenant=name).update(group=group.pk)
            ended = jobs.Plain(owner=name, place="cancellation job")
            doomed = JobGroup.objects.create(key=name, on_cancellation_job=ended)
            arguments = {"owner": name, "place": "schedule"}
            Schedule.objects.create(name=name, arguments=arguments, **ENTRY)
        with as_tenant(other_than(name)):
            doomed.block(), doomed.unblock(), doomed.cancel()
    Schedule.objects.update(rule="every 3600.0", fired_until=timezone.now() - timedelta(hours=1))
    print(
        "printed:",
        json.dumps(sorted(JobRecord.objects.exclude(unique_key=None).values_list("unique_key"))),
    )


def crash():
    with as_tenant("acme"):
        jobs.Crashing(owner="acme").enqueue()


def go_wrong():
    def with_an_invalid_job():
        with as_tenant("globex"):
            yield jobs.Plain(owner="globex", place=object())

    with as_tenant("acme"):
        try:
            enqueue_many(with_an_invalid_job())
        except InvalidArguments:
            look("after a failed enqueue_many", "acme")
        try:
            Schedule.objects.update_or_create(name="globex", defaults={"priority": 1})
        except ValidationError:
            look("after a refused schedule", "acme")


def pass_anothers_product():
    """Print what each way of giving a job globex's product says to acme, globex and nobody."""
    product = tenancy.products().get(name="own", tenant="globex")
    job = jobs.Inspecting(owner="globex", products=[product])
    entry = {**ENTRY, "job": "shop.jobs.Inspecting"}
    arguments = {"owner": "globex", "products": [product.pk]}
    ways = [
        job.enqueue,
        lambda: JobGroup.objects.create(on_completion_job=job),
        lambda: Schedule.objects.create(name="inspect", arguments=arguments, **entry).delete(),
    ]

    def answer(way):
        try:
            way()
        except (InvalidArguments, ValidationError) as error:
            return str(error).count(f"shop.Product {product.pk} belongs to another tenant")
        return "accepted"

    answers = {"nobody": list(map(answer, ways))}
    for name in LANGUAGES:
        with as_tenant(name):
            answers[name] = list(map(answer, ways))
    print("printed:", json.dumps(answers))


def read_results():
    for group in JobGroup.objects.filter(state="completed"):
        with as_tenant(caller := other_than(group.key)):
            [report] = group.results()
            note("result's model", group.key, [report.product.tenant])
            look("after results()", caller)


def run_in_a_test():
    with transaction.atomic():
        with as_tenant("globex"):
            enqueue_many(jobs_of("globex"))
        jobs.Untidy(intruder="globex").enqueue()
        with as_tenant("acme"):
            drain(raise_errors=False)
            look("after drain()", "acme")
            run(jobs.Plain(owner="acme", place="run()"))
            look("after run()", "acme")
        transaction.set_rollback(True)


def print_what_is_left():
    left = {"groups": JobGroup.objects.count()}
    for name in LANGUAGES:
        with as_tenant(name):
            own = tenancy.products().filter(tenant=name)
            left[name] = sorted(set(own.values_list("name", flat=True)))
    failed = JobRecord.objects.filter(state="failed")
    left["errors"] = sorted({job.error_type.rpartition(".")[2] for job in failed})
    print("printed:", json.dumps(left))
