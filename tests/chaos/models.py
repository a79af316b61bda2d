"""The run's own record. It has no foreign keys, whose locks could hide a race in the queue."""

from django.db import models
from django.db.models.functions import Now

NO_GROUP = 0


class Record(models.Model):
    group_id = models.BigIntegerField(db_index=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{type(self).__name__} of group {self.group_id}"


class Deed(Record):
    """Something that the application did to a group, written in the same transaction."""

    enqueued = models.IntegerField(default=0)
    discarded = models.IntegerField(default=0)


class Effect(Record):
    """The write of a job, which must happen exactly once."""

    path = models.TextField()
    tenant = models.TextField(null=True)  # noqa: DJ001
    queue = models.TextField()
    job_id = models.BigIntegerField()
    enqueued = models.IntegerField()
    attempt = models.IntegerField()
    expected_attempt = models.IntegerField(null=True)
    crashes = models.IntegerField(null=True)
    claimed_at = models.DateTimeField(null=True)
    at = models.DateTimeField()


class Ending(Record):
    """The write of a completion or cancellation job."""

    state = models.TextField()
    effects_seen = models.IntegerField()  # In the group and its descendants.
    at = models.DateTimeField(db_default=Now())


class Callback(Record):
    """The enqueueing of the group's completion or cancellation job."""

    job_id = models.BigIntegerField(db_index=True)
    member_of = models.BigIntegerField(null=True, db_index=True)


class Step(Record):
    """The write of one step of a job, which commits with its checkpoint."""

    job_id = models.BigIntegerField(db_index=True)
    number = models.IntegerField()
    resumed_from = models.IntegerField()
    at = models.DateTimeField(db_default=Now())


class Exit(Record):
    """A reason for a job to be gone from its group without a success."""

    job_id = models.BigIntegerField(db_index=True)
    cause = models.TextField()  # "cancelled", "expired", "discarded" or "moved".
    at = models.DateTimeField(db_default=Now())


class Pause(Record):
    """A time in which the group was certainly blocked or cancelled."""

    cause = models.TextField()
    since = models.DateTimeField(db_default=Now())
    until = models.DateTimeField(null=True)


class Control(models.Model):
    """A time in which a pause or an override certainly held."""

    scope = models.TextField()  # As pause() names its target, or "override".
    target = models.TextField()
    concurrency = models.IntegerField(null=True)
    rate = models.TextField(null=True)  # noqa: DJ001
    since = models.DateTimeField(null=True)
    until = models.DateTimeField(null=True)
    is_set = models.BooleanField()  # It has yet to be lifted.

    def __str__(self) -> str:
        return f"{self.scope} {self.target}"


class Run(models.Model):
    """A claim, whatever came of it."""

    job_id = models.BigIntegerField(db_index=True)
    group_id = models.BigIntegerField(null=True)
    name = models.TextField()
    queue = models.TextField()
    key = models.TextField(null=True, db_index=True)  # noqa: DJ001
    concurrency = models.IntegerField(null=True)
    rate = models.TextField(null=True)  # noqa: DJ001
    is_ordered = models.BooleanField()
    further_limits = models.TextField(null=True)  # noqa: DJ001
    asked_at = models.DateTimeField(db_index=True)
    claimed_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    has_failed = models.BooleanField(null=True)
    used_attempt = models.BooleanField(null=True)
    has_crashed = models.BooleanField(null=True)
    was_handed_back = models.BooleanField(null=True)
    snoozed_until = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"A run of job {self.job_id}"


class Mark(models.Model):
    """Something about a job outside the groups. The number is its id or a version."""

    kind = models.TextField()
    name = models.TextField(default="")
    number = models.BigIntegerField(db_index=True)
    slot = models.DateTimeField(null=True)
    at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"


class Note(models.Model):
    """A line of the journal."""

    kind = models.TextField(db_index=True)
    at = models.DateTimeField(db_index=True)
    pid = models.IntegerField()
    group_id = models.BigIntegerField(null=True)
    job_id = models.BigIntegerField(null=True, db_index=True)
    seconds = models.FloatField(null=True)
    text = models.TextField(default="")

    def __str__(self) -> str:
        return f"{self.kind} in process {self.pid}"
