"""docs/recipes.md"""

import json
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import uuid4

import celery
import pytest
from django.core import mail
from django.db import transaction

from django_jobgroups.backend import task
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.backend.framework import tasks_setting
from tests.manual.conftest import job_class
from tests.testapp.models import Account, note, notes


@pytest.fixture
def recipes(page, settings):
    settings.TASKS = tasks_setting()
    return page("recipes")


def test_a_progress_page(recipes, model):
    recipes.run("A progress page", User=Account)
    seen = []

    def start(count):
        order = Mock(export=lambda: seen.append(poll(tokens[-1])))
        user = model(orders=lambda self: [order] * count)
        tokens.append(json.loads(recipes.start_export(SimpleNamespace(user=user)).content)["token"])
        drain(raise_errors=False)
        return poll(tokens[-1])

    def poll(token):
        return json.loads(recipes.poll(None, token).content)

    tokens = []
    assert start(2)["result"] == "/downloads/orders.csv"
    assert [seen[1][name] for name in ("state", "done", "total")] == ["running", 1, 2]
    assert start(0)["error"] == "You have no orders to export."


@pytest.mark.parametrize(("days", "is_refunded"), [(2, True), (4, False)])
def test_an_approval_with_a_deadline(recipes, model, days, is_refunded):
    refund, tell = job_class("Refund", order=Account), job_class("Tell", order=Account)
    recipes.run("An approval with a deadline", Refund=refund, TellCustomer=tell)
    recipes.request_refund(order := model())
    drain(advance=timedelta(days))
    assert recipes.approve(order) == is_refunded
    drain(advance=timedelta(9))
    assert (refund.ran.called, tell.ran.called) == (is_refunded, not is_refunded)


@celery.shared_task(bind=True, max_retries=2)
def deliver(self, text):
    note(f"{text} {self.request.retries}")
    raise self.retry(countdown=60, exc=ConnectionError("down"))


@celery.shared_task(autoretry_for=(KeyError,), max_retries=1, default_retry_delay=5)
def look_up():
    note("looked")
    raise KeyError


def test_packages_that_ship_celery_tasks(recipes):
    recipes.run("Packages that ship Celery tasks")
    deliver.delay("mail")
    look_up.apply_async(countdown=100)
    drain(advance=timedelta(seconds=90))
    assert notes() == ["mail 0", "mail 1"]
    drain(raise_errors=False, advance=timedelta(hours=1))
    assert notes()[2:] == ["looked", "looked", "mail 2"]
    errors = sorted(JobRecord.objects.values_list("error_type", flat=True))
    assert errors == ["builtins.ConnectionError", "builtins.KeyError"]


def welcome(pk):
    mail.send_mail("Hello", "", None, [Account.objects.get(pk=pk).name])


@pytest.mark.usefixtures("mail_in_memory")
def test_porting_mocked_and_eager_tests(recipes):
    send_welcome = task(welcome)

    @transaction.atomic
    def sign_up(address):
        user = Account.objects.create(pk=str(uuid4()), name=address)
        send_welcome.enqueue(user.pk)
        return user

    recipes.run("Porting mocked and eager tests", send_welcome=send_welcome, sign_up=sign_up)
    tests = recipes.SignUpTests()
    tests.test_it_is_enqueued()
    tests.test_it_goes_out()
    assert mail.outbox[0].to == ["ada@example.com"]
