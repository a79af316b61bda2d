"""A user's value is a parameter, and never part of a statement's text."""

import asyncio
import os
import threading
from datetime import timedelta

import psycopg
import pytest
from asgiref.sync import sync_to_async
from django.core.management import call_command
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from django_jobgroups import Job, hooks, signals
from django_jobgroups.models import JobGroup, JobRecord, Schedule
from django_jobgroups.testing import drain
from tests.db.entries import (
    MARKER,
    PIECES,
    TOMORROW,
    Echo,
    awkward_texts,
    check_echoes,
    start_echoes,
    use_every_entry,
)
from tests.support.waiting import eventually
from tests.testapp.models import note, notes

TEXTS = awkward_texts(8)
leaks = []


def watching(execute):
    """The driver's cursor sees a statement last, and is where OpenTelemetry reads it."""

    def watch(cursor, query, *args, **kwargs):
        if MARKER in str(query):
            leaks.append(query)
            print("LEAKED", query)
        return execute(cursor, query, *args, **kwargs)

    return watch


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(psycopg.Cursor, "execute", watching(psycopg.Cursor.execute))
    leaks.clear()


@settings(max_examples=12)
@given(st.lists(st.sampled_from(PIECES) | st.text("'%s;\\{}$ab", max_size=4), max_size=10))
@pytest.mark.slow
def test_in_a_transaction(db, watched, pieces):
    text = f"{MARKER}{''.join(pieces)}{MARKER}"
    with transaction.atomic():
        use_every_entry(text)
        group = start_echoes(text)
        drain(raise_errors=False)
        check_echoes(group, text)
        transaction.set_rollback(True)
    assert leaks == []


@pytest.mark.parametrize("text", TEXTS[:4], ids=range(4))
@pytest.mark.slow
def test_in_a_view_the_admin_and_the_command(transactional_db, watched, admin_client, text):
    use_every_entry(text)
    group = start_echoes(text)
    drain(raise_errors=False)
    check_echoes(group, text)
    for page in ("jobrecord", "jobgroup", "jobattempt", "schedule", "pause"):
        assert admin_client.get(f"/admin/django_jobgroups/{page}/", {"q": text}).status_code == 200
    for name in ("queue", "name", "error_type"):
        for page in ("jobrecord", "jobattempt"):
            response = admin_client.get(f"/admin/django_jobgroups/{page}/", {name: text})
            assert response.status_code == 200
    call_command("jobgroups", "pause", f"--key={text}", f"--reason={text}")
    call_command("jobgroups", "history", f"--queue={text}")
    assert leaks == []


def use_entries(place):
    for text in TEXTS:
        use_every_entry(f"{place} {text}")
    note(f"used {place} {threading.current_thread().name.partition('-')[0].partition('_')[0]}")


class OnJobThread(Job):
    def perform(self):
        use_entries("job")


class InTransaction(Job):
    class Meta:
        atomic = True

    def perform(self):
        use_entries("atomic")


class OnTheLoop(Job):
    async def perform(self):
        await sync_to_async(use_entries)("sync_to_async")
        await asyncio.to_thread(use_entries, "to_thread")


class Scheduled(Echo):
    @hooks.before_job_enqueue
    def use_them(self):
        if "WATCHED_WORKER" in os.environ and not notes("used schedule"):
            use_entries("schedule")


def on_tick(**kwargs):
    if not notes("used tick"):
        use_entries("tick")


def on_completion(group, **kwargs):
    if group.name == "with a receiver":
        use_entries("group")
    elif group.key:
        JobRecord.objects.filter(unique_key=group.key).cancel()


if "WATCHED_WORKER" in os.environ:
    psycopg.Cursor.execute = watching(psycopg.Cursor.execute)
    signals.worker_tick.connect(on_tick)
    signals.group_completed.connect(on_completion)


def test_on_each_of_a_workers_threads(jobworker):
    for kind in (OnJobThread, InTransaction, OnTheLoop):
        kind().enqueue()
    with JobGroup.objects.open(name="with a receiver") as group:
        group.enqueue(Echo(text=""))
    entry = {"job": Scheduled._definition.options.name, "arguments": {"text": TEXTS[0]}}
    Schedule.objects.create(name=TEXTS[0], every=timedelta(seconds=1), queue=TEXTS[0], **entry)
    groups = {text: start_echoes(text) for text in TEXTS}
    reminders = [Echo(text="").enqueue(unique_key=text, run_after=TOMORROW).pk for text in TEXTS]

    worker = jobworker(env={"WATCHED_WORKER": "1"}, WORKER_TIMEOUT=timedelta(minutes=5))
    eventually(lambda: len(notes("used")) == 7 or "AssertionError" in worker.output, 100)
    assert sorted(notes("used")) == [
        "used atomic job",
        "used group maintenance",
        "used job job",
        "used schedule maintenance",
        "used sync_to_async async",
        "used tick MainThread",
        "used to_thread blocking",
    ]
    eventually(lambda: not JobRecord.objects.filter(pk__in=reminders))
    assert worker.stop() == 0
    for text, group in groups.items():
        check_echoes(group, text)
    assert "LEAKED" not in worker.output
