"""The same words find a job in the list of jobs and in the history."""

import json
from urllib.parse import quote

import pytest

from django_jobgroups import Job, enqueue_many
from django_jobgroups.backend import as_job, task
from django_jobgroups.reports import job_search
from django_jobgroups.testing import drain
from tests.admin.pages import HISTORY, JOBS
from tests.admin.scenes import Raise, group_of
from tests.backend.framework import tasks_setting
from tests.history.test_pages import listed
from tests.management.test_command import run
from tests.support.internals import search
from tests.testapp.jobs import Note
from tests.testapp.models import Account


class ShipParcel(Job):
    order: int
    city: str = "São Paulo"
    password: str = "hunter2222"

    class Meta:
        max_attempts = 1

    def perform(self):
        raise ConnectionError


def bill(invoice):
    raise KeyError


def found(visit, term):
    return visit(f"{JOBS}?q={quote(term)}").rows, listed(visit(f"{HISTORY}?q={quote(term)}"))


def test_what_people_type(visit, settings):
    settings.TASKS = tasks_setting()
    group = group_of(ShipParcel(order=948213))
    parcel, invoice = group.members().get().pk, as_job(task(bill), 948214).enqueue().pk
    Raise(extra={"order": 9482130, "other": 7}).enqueue()
    drain(raise_errors=False)
    for terms, expected in [
        (["948213", "order=948213", "order 948213", "ORDER: 948213"], [parcel]),
        (['order=948213, city="São Paulo"', "são paulo", '"paulo"'], [parcel]),
        (["ShipParcel", "shipparcel", "parcel 948213"], [parcel]),
        (["connectionerror", "builtins.CONNECTIONERROR"], [parcel]),
        ([f"products #{group.pk}", f"shipparcel #{parcel}", f"Job {parcel}"], [parcel]),
        (["invoice=948214", "invoice 948214", "bill"], [invoice]),
        (["city=948213", "hunter2222", "password=hunter2222", "94821"], []),
    ]:
        for term in terms:
            assert found(visit, term) == (expected, expected), term


class CloseAccount(ShipParcel):
    account: Account


def test_a_model_argument_is_found_by_its_name_and_its_primary_key(visit):
    account = Account.objects.create()
    wanted = [CloseAccount(order=7, account=account).enqueue().pk]
    drain(raise_errors=False)
    for term in (f"account={account.pk}", f"pk={account.pk}", str(account.pk)):
        assert found(visit, term) == (wanted, wanted), term
    assert found(visit, f"order={account.pk}") == found(visit, "account=7") == ([], [])


def test_a_match_by_id_is_set_apart(visit):
    unrelated = Raise().enqueue()
    wanted = ShipParcel(order=unrelated.pk).enqueue()
    drain(raise_errors=False)
    jobs, history = (visit(f"{url}?q={unrelated.pk}") for url in (JOBS, HISTORY))
    assert (jobs.rows, f"only its id matches: {unrelated}" in jobs.text) == ([wanted.pk], True)
    assert listed(history) == [wanted.pk, unrelated.pk]
    assert f"The job whose id is {unrelated.pk}" in history.text
    assert "where the history begins. Not searched: error messages" in history.text


@pytest.fixture
def old_job(transactional_db, monkeypatch):
    monkeypatch.setattr(search, "SEARCHED_AT_ONCE", 3)
    monkeypatch.setattr(job_search, "SEARCHED_AT_ONCE", 3)
    record = ShipParcel(order=948213).enqueue()
    drain(raise_errors=False)
    enqueue_many([Raise(), Raise(), Raise(), Note(label="x")])
    drain(raise_errors=False)
    return record.pk


@pytest.mark.parametrize(("url", "ids_in"), [(JOBS, lambda page: page.rows), (HISTORY, listed)])
def test_a_search_says_how_far_it_went_and_leads_on(visit, old_job, url, ids_in):
    page = visit(f"{url}?q=948213")
    assert (ids_in(page), "earched back to" in page.text) == ([], True)
    [older] = [link for link in page.links if "before=" in link]
    assert ids_in(visit(url + older)) == [old_job]


@pytest.mark.parametrize("term", ["shipparcel", "connectionerror"])
def test_a_class_or_an_exception_is_found_however_old(visit, old_job, term):
    assert found(visit, term) == ([old_job], [old_job])


def test_the_command_searches_old_arguments_beside_old_names(old_job):
    mention = Note(label="shipparcel").enqueue()
    drain()
    enqueue_many([Note(label="x")] * 4)
    drain()
    printed = json.loads(run("history", "--json", "--search", "shipparcel"))
    assert [attempt["job_id"] for attempt in printed] == [mention.pk, old_job]
