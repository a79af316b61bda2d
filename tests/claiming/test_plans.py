"""What the server really reads for a claim, with fresh and with misleading statistics."""

import json
from datetime import timedelta

import pytest
from django.db import connection

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.claiming import surveys
from django_jobgroups.claiming.statements import claim
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.execution import finishing
from django_jobgroups.execution.finishing import Transition
from django_jobgroups.groups import members, settling
from django_jobgroups.limits import heads
from django_jobgroups.models import JobGroup, JobRecord
from tests.testapp.jobs import Noop

pytestmark = pytest.mark.usefixtures("transactional_db")


class Keyed(Noop):
    key: str

    def limited_by(self):
        return Limit(self.key)


def nodes(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes(child)


@pytest.fixture
def reads(monkeypatch):
    """Run a function's first statement under EXPLAIN ANALYZE; give its reads of jobs."""

    class Explained(Exception):
        pass

    def explain(statements, settings, rows_as):
        monkeypatch.undo()
        sql, values = statements[-1]
        sql = f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}"
        [(plans,)] = database.execute(sql, INDEXES_ONLY, **values)
        raise Explained(plans if isinstance(plans, list) else json.loads(plans))

    def reads(function, *args, **kwargs):
        monkeypatch.setattr(database, "_execute", explain)
        with pytest.raises(Explained) as explained:
            function(*args, **kwargs)
        scans = [
            node
            for node in nodes(explained.value.args[0][0]["Plan"])
            if node.get("Relation Name") == "jobgroups_job" and "Scan" in node["Node Type"]
        ]
        rows = sum(
            (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
            for node in scans
        )
        return {node.get("Index Name", node["Node Type"]) for node in scans}, rows

    return reads


@pytest.fixture(params=["of an empty table", "fresh"])
def group(request):
    """A group of ready jobs, among others that are of no use to a claim, under such statistics."""
    with connection.cursor() as cursor:
        # Pages with no rows make every scan look free.
        enqueue_many([Noop()] * 2000)
        JobRecord.objects.all().delete()
        cursor.execute("VACUUM (ANALYZE, TRUNCATE false) jobgroups_job")

        JobGroup.objects.create(blocked=True).enqueue_many([Noop()] * 2000, priority=9)
        enqueue_many([Noop()] * 2000, priority=9, run_after=timedelta(days=1))
        enqueue_many([Noop()] * 2000, priority=8)
        JobRecord.objects.filter(priority=8).update(state="failed")
        JobGroup.objects.create().enqueue_many([Noop()] * 2000)
        group = JobGroup.objects.create()
        group.enqueue_many([Noop()] * 2000)
        for key, options in [("later", {"run_after": timedelta(days=1)}), ("now", {})] * 2:
            enqueue_many([Noop()] * 1000, limit=Limit(key, concurrency=10), **options)
        enqueue_many([Noop()] * 1000, limit=Limit("in order", ordered=True, rate="1/s"))
        if request.param == "fresh":
            cursor.execute("ANALYZE jobgroups_job")
        cursor.execute(
            "SELECT indexdef FROM pg_indexes WHERE indexname = 'jobgroups_job_lanes_by_tree'"
        )
        assert cursor.fetchone()[0].endswith("(state = 'ready'::text))")
    return group


def ten_of_a_lane():
    return [(surveys.survey(None, quarantined=False)[1], 10)]


@pytest.mark.slow
class TestOnlyTheRowsThatAreNeededAreRead:
    def test_by_a_survey(self, group, reads):
        assert reads(surveys.survey, None, quarantined=False) == (
            {"jobgroups_job_lanes_by_tree", "jobgroups_job_lanes_by_key"},
            pytest.approx(6, abs=2),
        )

    def test_by_a_claim(self, group, reads):
        found = reads(claim, ten_of_a_lane(), None, quarantined=False)
        assert found == ({"jobgroups_job_lanes_by_tree", "Tid Scan"}, 20)

    def test_by_successes(self, group, reads):
        claims = claim(ten_of_a_lane(), None, quarantined=False)
        found = reads(database.execute_all, [finishing.success_of(claims, {})])
        assert found == ({"jobgroups_job_pkey", "Tid Scan"}, 20)

    def test_by_other_outcomes(self, group, reads):
        claims = claim(ten_of_a_lane(), None, quarantined=False)
        statement = finishing.transitions_of(claims, {each.id: Transition() for each in claims})
        assert reads(database.execute_all, [statement]) == ({"jobgroups_job_pkey", "Tid Scan"}, 20)

    def test_by_holding_members(self, group, reads):
        assert reads(members.hold, {group.pk: 10}) == ({"jobgroups_job_members", "Tid Scan"}, 20)

    def test_by_the_look_at_a_groups_next_step(self, group, reads):
        indexes, rows = reads(settling.next_steps, [group.pk])
        assert indexes == {"jobgroups_job_members"}
        assert rows < 5

    def test_by_the_look_at_keys(self, group, reads):
        keyed = [lane for lane in surveys.survey(None, quarantined=False) if lane.key]
        indexes, rows = reads(heads.of_lanes, keyed, INDEXES_ONLY, quarantined=False)
        assert {name.removeprefix("jobgroups_job_") for name in indexes} == {
            *("lanes_by_key", "lanes_by_tree", "key_order", "pkey", "members"),
            *(f"key_{place}running" for place in ("", "2_", "3_", "4_")),
        }
        assert rows < 10
        assert len(claim([(lane, 20) for lane in keyed], None, quarantined=False)) == 11


def test_a_page_of_one_keys_many_lanes_reads_a_row_for_each(reads):
    for number in range(20):
        enqueue_many([Noop()] * 50, limit=[Limit("large"), Limit(f"further {number}")])
    with JobGroup.objects.open(max_concurrency=1) as group:
        group.enqueue_many(Keyed(key=f"key {number}") for number in range(1000))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE jobgroups_job")
    *_, first = surveys.survey(None, quarantined=False)[:1001]
    found = reads(surveys.page, first.track, first, "z", 10, quarantined=False)
    assert found == ({"jobgroups_job_lanes_by_key"}, 10)


def test_progress_beside_a_wide_tree_is_not_compiled(db):
    root = JobGroup.objects.create()
    JobGroup.objects.bulk_create(JobGroup() for _ in range(2_000))
    with connection.cursor() as cursor:
        entries = "SELECT -n, %s FROM generate_series(1, 20000) AS n"
        cursor.execute(f"INSERT INTO jobgroups_ledger (group_id, root_id) {entries}", [root.pk])
        cursor.execute("ANALYZE jobgroups_ledger, jobgroups_group")
        [(threshold,)] = cursor.execute("SHOW jit_above_cost")

    [plan] = json.loads(JobGroup.objects.filter(pk=root.pk).with_progress().explain(format="json"))

    assert plan["Plan"]["Total Cost"] < float(threshold) / 10
