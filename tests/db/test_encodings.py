"""Databases whose encoding is not UTF8."""

from contextlib import contextmanager
from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import connection

from django_jobgroups import Job, Limit, controls, current_job, enqueue_many
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Pause, Schedule
from django_jobgroups.testing import drain
from tests.db.entries import TOMORROW, AtomicEcho, Echo, use_every_entry
from tests.support.internals import CODECS, has
from tests.support.servers import query
from tests.testapp.jobs import Flaky, Noop
from tests.testapp.models import notes

pytestmark = pytest.mark.slow

QUOTE = "\N{RIGHT SINGLE QUOTATION MARK}"
TEXT = f"Zoë{QUOTE}s \N{GRINNING FACE}"
ESCAPED = r"Zoë\u2019s \U0001f600"


@contextmanager
def database_in(encoding):
    usual = connection.settings_dict["NAME"]
    name = f"{usual}_{encoding.lower()}"
    query(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    try:
        connection.close()
        connection.settings_dict["NAME"] = name
        call_command("migrate", verbosity=0)
        yield
    finally:
        connection.close()
        connection.settings_dict["NAME"] = usual
        query(f"DROP DATABASE {name} WITH (FORCE)")


class Awaiting(Job):
    async def perform(self):
        await current_job().asave_checkpoint(TEXT)


class Named(Awaiting):
    class Meta:
        name = TEXT


class Stumbling(Flaky):
    def perform(self):
        if current_job().attempt < 3:
            raise type(f"Fehler{QUOTE}", (Exception,), {})(TEXT)
        super().perform()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII", "WIN1251"])
def test_a_worker_runs_jobs_whatever_their_text(jobworker, encoding):
    with database_in(encoding):
        options = {"failure_policy": "continue", "on_completion_job": Echo(text=TEXT)}
        with JobGroup.objects.open(**options) as group:
            group.enqueue(Echo(text=TEXT), limit=Limit("key", ordered=True))
            group.enqueue_many([AtomicEcho(text=TEXT)] * 101)
            group.enqueue(Echo(text=TEXT, fails=True))
        enqueue_many([Stumbling(), Awaiting()])

        worker = jobworker(
            "--burst", SCHEDULE={TEXT: {"job": "tests.testapp.jobs.Noop", "cron": "@yearly"}}
        )

        assert (worker.wait(), notes()) == (0, ["flaky"])
        assert "trying again" not in worker.output
        assert list(group.results()) == [[TEXT, TEXT]] * 102
        failure = JobRecord.objects.get()
        shown = {"LATIN1": ESCAPED, "SQL_ASCII": TEXT, "WIN1251": rf"Zo\xeb{QUOTE}s \U0001f600"}
        assert failure.progress.message == shown[encoding]
        assert shown[encoding] in failure.last_error
        assert JobAttempt.objects.filter(outcome="errored").count() == 2


class Login(Job):
    password: str
    user: str

    def perform(self):
        raise ValueError(f"{self.password} was refused")


def test_on_latin1_a_name_is_refused_and_other_text_escaped(transactional_db, client, manage):
    with database_in("LATIN1"):
        use_every_entry("Zoë")
        refused = [
            lambda: Noop().enqueue(queue=TEXT),
            lambda: Noop().enqueue(unique_key=TEXT),
            lambda: enqueue_many([Noop()], limit=Limit(TEXT)),
            lambda: Named().enqueue(),
            lambda: JobGroup.objects.create(name=TEXT),
            lambda: JobGroup.objects.create(key=TEXT),
            lambda: controls.pause(key=TEXT),
            lambda: controls.set_limit(queue=TEXT, rate="1/s"),
        ]
        for attempt in refused:
            with pytest.raises(ValueError, match="the database's encoding, LATIN1, does not have"):
                attempt()
        entry = {"name": "a", "job": Echo._definition.options.name, "arguments": {"text": ""}}
        for changes in ({"name": TEXT}, {"arguments": {"text": TEXT}}):
            with pytest.raises(ValidationError, match="LATIN1"):
                Schedule.objects.create(every=TOMORROW, **{**entry, **changes})
        worker = manage("jobworker", f"--queues={TEXT}")
        assert (worker.wait(), "--queues holds" in worker.output) == (1, True)

        group = JobGroup.objects.create()
        group.cancel(TEXT)
        controls.pause(key="key", reason=TEXT, duration=timedelta(hours=1))
        assert group.cancel_reason == Pause.objects.get().reason == ESCAPED

        record = Login(password=f"sécret{QUOTE}ÿ", user=f"d{QUOTE}Arcÿ").enqueue()
        drain(raise_errors=False)
        client.force_login(User.objects.create_superuser("admin"))

        def page(path, **parameters):
            response = client.get(f"/admin/django_jobgroups/{path}/", parameters)
            assert response.status_code == 200
            return response.content.decode()

        assert "******** was refused" in page(f"jobrecord/{record.pk}/change")
        assert f"jobrecord/{record.pk}/" in page("jobattempt", q=f"d{QUOTE}arcÿ")
        for path in ("jobrecord", "jobgroup", "jobattempt", "schedule", "pause"):
            page(path, q=TEXT)
        for name in ("queue", "name", "error_type"):
            page("jobrecord", **{name: TEXT})
            page("jobattempt", **{name: TEXT})
        page("jobgroup", name=TEXT)
        page("pause", key=TEXT)
        order = {"action": "pause", "scope": "queue", "target": "mail", "reason": TEXT}
        assert client.post("/admin/django_jobgroups/pause/", order).status_code == 302
        for arguments in (["list", "--key"], ["list", "--search"], ["history", "--search"]):
            call_command("jobgroups", *arguments, TEXT, stdout=StringIO())


CONVERTIBLE = """
    CREATE FUNCTION pg_temp.converts(letter text, encoding name) RETURNS boolean AS $$ BEGIN
        RETURN convert_to(letter, encoding) IS NOT NULL;
    EXCEPTION WHEN untranslatable_character THEN RETURN false;
    END $$ LANGUAGE plpgsql
"""


def test_the_server_can_store_all_that_pythons_codecs_let_through(db):
    query(CONVERTIBLE)
    everything = "".join(map(chr, [*range(128, 0xD800), *range(0xE000, 0x10000)]))
    lacking = {}
    for encoding, codec in CODECS.items():
        if codec != "utf-8":
            letters = [letter for letter in everything if has(codec, letter)]
            sql = "SELECT l FROM unnest(%s::text[]) AS l WHERE NOT pg_temp.converts(l, %s)"
            lacking[encoding] = "".join(letter for (letter,) in query(sql, letters, encoding))
    assert {encoding: letters[:20] for encoding, letters in lacking.items() if letters} == {}
