"""Enqueueing goes on throughout, and an interrupted run can be repeated."""

from typing import Any

from django.db import migrations, models
from django.db.models import Q
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from django_jobgroups.migrations._deploying import (
    AddField,
    AddIndex,
    RemoveIndex,
    RunPythonAsSQL,
    is_migrated_here,
)

GATES_HASH = RawSQL(
    "hashtextextended(coalesce(further_limits, ''), "
    "CASE WHEN group_has_limit THEN group_id ELSE 0 END)",
    (),
)
OWNERS: dict[str, Any] = {"tree": Coalesce("root", "group", 0), "key": "limit_key"}

# Earlier releases kept max_concurrency by releasing a few members at a time. Now claims do.
# Either way, settling releases the members anew.
HOLD_LIMITED_MEMBERS = """
    WITH listed AS (
        INSERT INTO jobgroups_ledger (group_id)
        SELECT id FROM jobgroups_group WHERE max_concurrency IS NOT NULL AND finished_at IS NULL
        RETURNING group_id
    )
    UPDATE jobgroups_job SET state = 'held'
    WHERE state = 'ready' AND group_id IN (SELECT group_id FROM listed)
"""


def hold_limited_members(apps: Any, editor: Any) -> None:
    if is_migrated_here(apps.get_model("django_jobgroups", "jobrecord"), editor):
        editor.execute(HOLD_LIMITED_MEMBERS)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobgroups", "0015_new_tables")]

    operations = [
        AddField("jobgroup", "metadata", models.TextField(db_default="", editable=False)),
        AddField("callback", "further_limits", models.TextField(blank=True, null=True)),
        AddField("checkpoint", "crashes", models.IntegerField(db_default=0)),
        AddField("checkpoint", "value_at_crash", models.TextField(null=True)),
        AddField(
            "jobgroup",
            "cancel_at",
            models.DateTimeField(blank=True, null=True, verbose_name="deadline"),
        ),
        AddField("jobgroup", "yields_order", models.BooleanField(db_default=False)),
        AddField("jobrecord", "further_limits", models.TextField(blank=True, null=True)),
        AddField("jobrecord", "group_has_limit", models.BooleanField(db_default=False)),
        AddField("override", "shown_as", models.TextField(null=True)),
        AddField("pause", "shown_as", models.TextField(null=True)),
        AddField("schedule", "earlier_job_ids", models.JSONField(editable=False, null=True)),
        AddField("scheduleslot", "earlier_job_ids", models.JSONField(editable=False, null=True)),
        AddField("schedule", "run_by_hand_at", models.DateTimeField(editable=False, null=True)),
        AddField("scheduleslot", "run_by_hand_at", models.DateTimeField(editable=False, null=True)),
        AddField("scheduleslot", "rule_rank", models.BigIntegerField(null=True)),
        AddField("scheduleslot", "rule_set_by", models.TextField(null=True)),
        AddIndex(
            "jobgroup",
            models.Index(
                name="jobgroups_group_deadline",
                fields=["cancel_at"],
                condition=Q(state="active", cancel_at__isnull=False),
            ),
        ),
        AddIndex(
            "jobgroup",
            models.Index(
                name="jobgroups_group_yielding",
                fields=["waiting"],
                condition=Q(yields_order=True, waiting=True),
            ),
        ),
        *(
            AddIndex(
                "jobrecord",
                models.Index(
                    *("quarantined", "queue", "priority", owner, GATES_HASH, "id"),
                    name=f"jobgroups_job_lanes_by_{kind}",
                    condition=Q(state="ready", parked=False, limit_key__isnull=kind == "tree"),
                ),
            )
            for kind, owner in OWNERS.items()
        ),
        *(
            AddIndex(
                "jobrecord",
                models.Index(
                    RawSQL(f"((further_limits::jsonb -> {position} ->> 'key') COLLATE \"C\")", ()),
                    name=f"jobgroups_job_key_{position + 2}_running",
                    condition=Q(state="running", further_limits__isnull=False),
                ),
            )
            for position in range(3)
        ),
        RemoveIndex("jobrecord", "jobgroups_job_lanes"),
        RemoveIndex("jobrecord", "jobgroups_job_key_lanes"),
        RunPythonAsSQL(hold_limited_members, hold_limited_members),
    ]
