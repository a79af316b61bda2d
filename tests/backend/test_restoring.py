"""Kept results and new jobs share one range of ids, whatever restarts it."""

import pytest
from django.core.management import call_command
from django.db import connection

from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.backend import examples
from tests.backend.framework import tasks_setting
from tests.testapp.jobs import Note
from tests.testapp.models import notes

pytestmark = pytest.mark.django_db(transaction=True, reset_sequences=True)


def some_results():
    results = [examples.double.enqueue(number) for number in range(3)]
    drain()
    return results


def values_of(results):
    return [examples.double.get_result(result.id).return_value for result in results]


@pytest.mark.parametrize("has_an_older_job", [False, True])
def test_dumpdata_and_loaddata(tmp_path, has_an_older_job):
    group = JobGroup.objects.create(blocked=True, on_completion_job=Note(label="end"))
    if has_an_older_job:
        group.enqueue(Note(label="older"))
    old, dump = some_results(), tmp_path / "dump.json"
    call_command("dumpdata", "django_jobgroups", output=dump, verbosity=0)
    call_command("flush", interactive=False, verbosity=0)
    call_command("loaddata", dump, verbosity=0)

    new = examples.double.enqueue(50)
    group.unblock()
    group.mark_queueing_complete()
    drain()

    assert values_of([*old, new]) == [0, 2, 4, 100]
    assert notes() == ["older"] * has_an_older_job + ["end"]


def test_a_worker_mends_a_sequence_that_was_reset_by_hand(jobworker):
    old = some_results()
    with connection.cursor() as cursor:
        cursor.execute(call_command("sqlsequencereset", "django_jobgroups", no_color=True))

    assert jobworker("--burst", settings={"TASKS": tasks_setting()}).wait() == 0

    assert values_of([*old, *some_results()]) == [0, 2, 4] * 2
    assert not JobRecord.objects.exists()
