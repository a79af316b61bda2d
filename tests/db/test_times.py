"""Times at the ends of what Python and PostgreSQL can hold."""

from datetime import UTC, datetime, timedelta, timezone
from io import StringIO

import pytest
from django.core.management import call_command

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.support.servers import query
from tests.testapp.jobs import Noop

pytestmark = pytest.mark.django_db

WAYS_IN = {
    "alone": lambda **options: Noop().enqueue(**options),
    "replacing": lambda **options: Noop().enqueue(unique_key="a", replace=True, **options),
    "in bulk": lambda **options: enqueue_many([Noop()] * 101, **options),
    "a member": lambda **options: JobGroup.objects.create().enqueue(Noop(), **options),
    "a callback": lambda **options: JobGroup.objects.create(
        on_completion_job=Noop(), on_completion_job_options=options
    ).mark_queueing_complete(),
}
ZONES = [UTC, timezone(timedelta(hours=14)), timezone(timedelta(hours=-12))]


@pytest.mark.parametrize("enqueue", WAYS_IN.values(), ids=WAYS_IN)
def test_a_time_that_could_not_be_loaded_is_refused_before_anything_is_written(enqueue):
    for moment in (end.replace(tzinfo=z) for end in (datetime.min, datetime.max) for z in ZONES):
        with pytest.raises(ValueError, match="run_after must be between"):
            enqueue(run_after=moment)
    late = datetime(9999, 1, 1, tzinfo=UTC)
    with pytest.raises(ValueError, match="beyond the year 9999"):
        enqueue(run_after=late, expires_after=timedelta(days=365))
    assert not JobRecord.objects.exists()
    enqueue(run_after=late, expires_after=timedelta(days=1))
    drain()
    assert {job.run_after for job in JobRecord.objects.all()} == {late}


def test_so_is_a_naive_one(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Pacific/Honolulu"
    with pytest.raises(ValueError, match="run_after must be between"):
        Noop().enqueue(run_after=datetime.max)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Honolulu"])
@pytest.mark.parametrize(
    "stored",
    ["9999-12-31 23:59:59Z", "10000-01-01 11:00Z", "infinity", "0001-12-31 BC", "-infinity"],
)
@pytest.mark.slow
def test_rows_that_are_stored_already_are_shown(admin_client, settings, zone, stored):
    settings.TIME_ZONE = zone
    group = JobGroup.objects.create()
    member, cancelled = (group.enqueue(Noop(), run_after=timedelta(1)) for _ in range(2))
    unique = Noop().enqueue(unique_key="a", run_after=timedelta(1))
    Noop().enqueue(limit=Limit("key", ordered=True))
    query("UPDATE jobgroups_job SET run_after = %s, expires_at = '10000-01-02'", stored)
    cancelled.cancel()

    pages = ["jobrecord", "jobattempt", "worker", "pause", f"jobgroup/{group.pk}/change"]
    pages += [f"jobrecord/{job.pk}/change" for job in (member, cancelled, unique)]
    for page in pages:
        assert admin_client.get(f"/admin/django_jobgroups/{page}/").status_code == 200
    for command in (["show", group.pk], ["history"], ["history", "--json"], ["stats"], ["limits"]):
        call_command("jobgroups", *command, stdout=StringIO())
    if stored not in ("0001-12-31 BC", "-infinity"):
        assert Noop().enqueue(unique_key="a").state == "ready"


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Honolulu"])
@pytest.mark.parametrize("moment", ["0001-01-01T00:00", "9999-12-31T23:59"])
def test_the_history_takes_any_bounds(admin_client, settings, zone, moment):
    settings.TIME_ZONE = zone
    bounds = {"since": moment, "until": moment}
    assert admin_client.get("/admin/django_jobgroups/jobattempt/", bounds).status_code == 200
    call_command("jobgroups", "history", "--since", moment, "--until", moment, stdout=StringIO())
