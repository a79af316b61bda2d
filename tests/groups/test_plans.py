"""What the server really reads for a claim, with fresh and with misleading statistics."""

import json
from datetime import timedelta

import pytest
from django.db import connection

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.claiming import lanes
from django_jobgroups.claiming.statements import claim
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.execution import finishing
from django_jobgroups.execution.finishing import Transition
from django_jobgroups.groups import members, settling
from django_jobgroups.limits import keys
from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry
from tests.testapp.jobs import Noop


def nodes(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes(child)


@pytest.fixture
def reads(monkeypatch):
    """Run a store function's first statement under EXPLAIN ANALYZE; give its reads of jobs."""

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


@pytest.mark.parametrize("statistics", ["of an empty table", "fresh"])
def test_the_hot_statements_read_only_the_rows_they_need(reads, statistics):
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
        if statistics == "fresh":
            cursor.execute("ANALYZE jobgroups_job")
        cursor.execute("SELECT indexdef FROM pg_indexes WHERE indexname = 'jobgroups_job_lanes'")
        assert cursor.fetchone()[0].endswith("(state = 'ready'::text))")

    assert reads(lanes.survey, None, quarantined=False) == (
        {"jobgroups_job_lanes", "jobgroups_job_key_lanes"},
        pytest.approx(6, abs=2),
    )
    portions = [(lanes.survey(None, quarantined=False)[1], 10)]
    assert reads(claim, portions, None, quarantined=False) == (
        {"jobgroups_job_lanes", "Tid Scan"},
        20,
    )
    claims = claim(portions, None, quarantined=False).claims
    assert reads(database.execute_all, [finishing.success_of(claims, {})]) == (
        {"jobgroups_job_pkey", "Tid Scan"},
        20,
    )
    claims = claim(portions, None, quarantined=False).claims
    transitions = {claim.id: Transition() for claim in claims}
    assert reads(database.execute_all, [finishing.transitions_of(claims, transitions)]) == (
        {"jobgroups_job_pkey", "Tid Scan"},
        20,
    )
    assert reads(members.hold, {group.pk: 10}) == ({"jobgroups_job_members", "Tid Scan"}, 20)
    indexes, rows = reads(settling._next_steps, [group.pk])
    assert indexes == {"jobgroups_job_members"}
    assert rows < 5

    keyed = [(lane, 20) for lane in lanes.survey(None, quarantined=False) if lane.key]
    indexes, rows = reads(keys.heads, [lane for lane, _ in keyed], quarantined=False)
    assert indexes == {f"jobgroups_job_key_{name}" for name in ("lanes", "order", "running")}
    assert rows < 10
    assert len(claim(keyed, None, quarantined=False).claims) == 11


def test_progress_beside_a_wide_tree_is_not_compiled(db):
    root = JobGroup.objects.create()
    LedgerEntry.objects.bulk_create(LedgerEntry(group_id=-n, root=root) for n in range(20_000))
    JobGroup.objects.bulk_create(JobGroup() for _ in range(2_000))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE jobgroups_ledger, jobgroups_group")
        [(threshold,)] = cursor.execute("SHOW jit_above_cost")

    [plan] = json.loads(JobGroup.objects.filter(pk=root.pk).with_progress().explain(format="json"))

    assert plan["Plan"]["Total Cost"] < float(threshold) / 10
