"""The small tables beside a group's row, and the progress that is read from its ledger."""

from dataclasses import dataclass

from django.db import models
from django.db.models import Q

from django_jobgroups.db.models import MomentField, Table, loose_group_key
from django_jobgroups.groups.stages import LinkState
from django_jobgroups.limits.models import LimitColumns


class LedgerEntry(Table):
    """A change to a group. Its progress is the sum of its entries."""

    group = loose_group_key()
    root = loose_group_key(null=True)  # Only while the counts have yet to be passed up.
    settled = models.BooleanField(db_default=False)
    added = models.BigIntegerField(db_default=0)
    succeeded = models.BigIntegerField(db_default=0)
    failed = models.BigIntegerField(db_default=0)
    cancelled = models.BigIntegerField(db_default=0)
    first_success_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_ledger"
        indexes = [
            models.Index(name="jobgroups_ledger_group", fields=["group"]),
            models.Index(
                name="jobgroups_ledger_unsettled", fields=["group"], condition=Q(settled=False)
            ),
            models.Index(
                name="jobgroups_ledger_root", fields=["root"], condition=Q(root__isnull=False)
            ),
        ]


class Stage(Table):
    """A link between two groups: ``later`` was created with ``after=[earlier]``."""

    earlier = models.ForeignKey("JobGroup", models.CASCADE, related_name="links_to_later")
    later = models.ForeignKey("JobGroup", models.CASCADE, related_name="links_to_earlier")
    state = models.TextField(db_default=LinkState.UNCHECKED.value, db_collation="C")

    class Meta(Table.Meta):
        db_table = "jobgroups_stage"
        indexes = [models.Index(name="jobgroups_stage_state", fields=["later", "state", "earlier"])]


class StageLock(Table):
    """One row, which whoever links stages of different trees writes."""

    id = models.SmallIntegerField(primary_key=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_stage_lock"


class Callback(Table, LimitColumns):
    """A serialised job, to be enqueued if its group ends in the state ``event``."""

    group = models.ForeignKey("JobGroup", models.CASCADE, related_name="callbacks")
    event = models.TextField()
    name = models.TextField()
    queue = models.TextField()
    priority = models.SmallIntegerField()
    arguments = models.TextField()
    metadata = models.TextField()
    run_at = MomentField(null=True)
    delay = models.FloatField()
    expires_after = models.FloatField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_callback"


@dataclass(frozen=True, kw_only=True)
class Progress:
    total: int
    succeeded: int
    failed: int
    cancelled: int
    has_ended: bool = False

    @property
    def pending(self) -> int:
        """Members that wait or run."""
        return self.total - self.succeeded - self.failed - self.cancelled

    @property
    def percent(self) -> float:
        """The share of members that are no longer pending. An empty group has 100 once ended."""
        if not self.total:
            return 100.0 if self.has_ended else 0.0
        return 100 * (self.total - self.pending) / self.total
