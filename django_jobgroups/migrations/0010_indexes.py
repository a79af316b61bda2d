"""Enqueueing and workers go on while these are built, and an interrupted run can be repeated."""

import django.db.models.expressions
import django.db.models.functions.comparison
from django.db import migrations, models

from django_jobgroups.migrations._deploying import (
    AddConstraint,
    AddIndex,
    RemoveConstraint,
    RemoveIndex,
)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("django_jobgroups", "0009_stage"),
    ]

    operations = [
        AddIndex(
            model_name="jobgroup",
            index=models.Index(
                condition=models.Q(("path", ""), _negated=True),
                fields=["path"],
                name="jobgroups_group_path",
            ),
        ),
        AddIndex(
            model_name="jobgroup",
            index=models.Index(
                models.F("parent"),
                models.F("state"),
                models.F("blocked_above"),
                django.db.models.expressions.CombinedExpression(
                    models.F("id"), "+", models.Value(0)
                ),
                condition=models.Q(("parent__isnull", False)),
                name="jobgroups_group_children",
            ),
        ),
        AddIndex(
            model_name="jobgroup",
            index=models.Index(
                models.F("parent"),
                django.db.models.expressions.CombinedExpression(
                    models.F("id"), "+", models.Value(0)
                ),
                condition=models.Q(("fails_parent", True)),
                name="jobgroups_group_failing",
            ),
        ),
        AddIndex(
            model_name="jobgroup",
            index=models.Index(
                condition=models.Q(("predecessor__isnull", False)),
                fields=["predecessor"],
                name="jobgroups_group_successors",
            ),
        ),
        AddIndex(
            model_name="jobrecord",
            index=models.Index(
                models.F("quarantined"),
                models.F("queue"),
                models.F("priority"),
                django.db.models.functions.comparison.Coalesce("root", "group", 0),
                models.F("id"),
                condition=models.Q(
                    ("limit_key__isnull", True), ("parked", False), ("state", "ready")
                ),
                name="jobgroups_job_lanes",
            ),
        ),
        AddIndex(
            model_name="jobrecord",
            index=models.Index(
                condition=models.Q(
                    ("limit_key__isnull", False), ("parked", False), ("state", "ready")
                ),
                fields=["quarantined", "queue", "priority", "limit_key", "id"],
                name="jobgroups_job_key_lanes",
            ),
        ),
        AddIndex(
            model_name="jobrecord",
            index=models.Index(
                models.F("limit_key"),
                django.db.models.expressions.CombinedExpression(
                    models.F("id"), "+", models.Value(0)
                ),
                condition=models.Q(("limit_key__isnull", False)),
                name="jobgroups_job_key_order",
            ),
        ),
        AddIndex(
            model_name="jobrecord",
            index=models.Index(
                condition=models.Q(("limit_key__isnull", False), ("state", "running")),
                fields=["limit_key", "worker_id"],
                name="jobgroups_job_key_running",
            ),
        ),
        AddIndex(
            model_name="jobrecord",
            index=models.Index(
                condition=models.Q(("parked", True)),
                fields=["name", "id"],
                name="jobgroups_job_parked",
            ),
        ),
        AddIndex(
            model_name="jobrecord",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)),
                fields=["expires_at"],
                name="jobgroups_job_expiry",
            ),
        ),
        AddIndex(
            model_name="ledgerentry",
            index=models.Index(
                condition=models.Q(("root__isnull", False)),
                fields=["root"],
                name="jobgroups_ledger_root",
            ),
        ),
        AddIndex(
            model_name="stage",
            index=models.Index(fields=["later", "state", "earlier"], name="jobgroups_stage_state"),
        ),
        AddConstraint(
            model_name="jobrecord",
            constraint=models.UniqueConstraint(
                condition=models.Q(("claim", 0), ("unique_key__isnull", False)),
                fields=("unique_key", "name"),
                name="jobgroups_job_unique",
            ),
        ),
        RemoveConstraint(
            model_name="jobrecord",
            name="jobgroups_job_unique_key",
        ),
        RemoveIndex(
            model_name="jobrecord",
            name="jobgroups_job_ready",
        ),
    ]
