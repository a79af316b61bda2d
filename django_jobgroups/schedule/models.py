"""Schedule entries in the database, and how far those and the settings' have fired."""

from collections.abc import Collection, Iterable
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from django_jobgroups.carriers import carrying
from django_jobgroups.db import database
from django_jobgroups.db.models import PinnedQuerySet, Table
from django_jobgroups.job import enqueueing
from django_jobgroups.schedule import checking
from django_jobgroups.schedule.entries import KEYS, Entry
from django_jobgroups.utils import validation

EDITABLE = ("name", *KEYS, "enabled")


class Firing(Table):
    """The time up to which an entry has been dealt with."""

    enabled = models.BooleanField(_("enabled"), default=True, db_default=True)
    rule = models.TextField(db_default="", editable=False, help_text="When it fires.")
    fired_until = models.DateTimeField(db_default=Now(), editable=False)
    last_job_id = models.BigIntegerField(null=True, editable=False)
    # The jobs that were unfinished when somebody last ran the entry by hand.
    earlier_job_ids = models.JSONField(null=True, editable=False)
    run_by_hand_at = models.DateTimeField(null=True, editable=False)
    error = models.TextField(db_default="", editable=False)  # Why it has last failed to fire.

    class Meta(Table.Meta):
        abstract = True


class ScheduleSlot(Firing):
    """How far an entry in the settings has fired."""

    name = models.TextField(primary_key=True)
    # The host and pid of the supervisor whose worker has set the rule, and its rank.
    rule_set_by = models.TextField(null=True)  # noqa: DJ001
    rule_rank = models.BigIntegerField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_schedule"


class ScheduleQuerySet(PinnedQuerySet["Schedule"]):
    def update(self, **values: Any) -> int:
        """Have a worker look at the entries again. One that was off has no past to make up for."""
        if values.keys() & EDITABLE:
            self._refuse_other_tenants()
            values = {
                "due_at": Now(),
                "rule": Case(
                    When(enabled=True, then=F("rule")),
                    default=Value(""),
                    output_field=models.TextField(),
                ),
                **values,
            }
        return super().update(**values)

    def bulk_create(
        self, objs: Iterable["Schedule"], *args: Any, **options: Any
    ) -> list["Schedule"]:
        schedules = list(objs)
        metadata = carrying.as_stored(carrying.capture())
        for schedule in schedules:
            schedule.metadata = schedule.metadata or metadata
        with database.atomic():
            if options.get("update_conflicts"):
                names, ids = [each.name for each in schedules], [each.pk for each in schedules]
                self.filter(Q(name__in=names) | Q(pk__in=ids))._begin_edit()
            return super().bulk_create(schedules, *args, **options)

    def get_or_create(self, defaults: Any = None, **lookups: Any) -> tuple["Schedule", bool]:
        """Refuse to take another tenant's entry for the one that the caller wants to have."""
        schedule, created = super().get_or_create(defaults, **lookups)
        Schedule.objects.filter(pk=schedule.pk)._refuse_other_tenants()
        return schedule, created

    def delete(self) -> tuple[int, dict[str, int]]:
        self._refuse_other_tenants()
        return super().delete()

    delete.queryset_only = True  # type: ignore[attr-defined]

    def _begin_edit(self) -> None:
        """Do what ``update()`` does, for a write in this transaction that goes around it."""
        self.update(name=F("name"))

    def _refuse_other_tenants(self) -> None:
        """Raise if a tenant is current, and one of the entries would fire as somebody else."""
        if (tenant := carrying.current_tenant()) is None:
            return
        for name, metadata in self.values_list("name", "metadata"):
            if carrying.tenant_in_stored(metadata) != tenant:
                message = _("The schedule %r is not this tenant's. Put the tenant in each name.")
                raise ValidationError(message % name)


ScheduleManager = models.Manager.from_queryset(ScheduleQuerySet)


class Schedule(Firing):
    name = models.CharField(_("name"), max_length=validation.MAX_LABEL_LENGTH, unique=True)
    job = models.CharField(
        _("job"),
        max_length=validation.MAX_LABEL_LENGTH,
        help_text=_("A job's name, or a task's dotted path."),
    )
    cron = models.CharField(
        _("cron"), max_length=255, blank=True, help_text=_("Such as 30 2 * * MON-FRI, or @daily.")
    )
    every = models.DurationField(
        _("every"), null=True, blank=True, help_text=_("In place of cron, such as 00:15:00.")
    )
    timezone = models.CharField(
        _("time zone"),
        max_length=100,
        blank=True,
        help_text=_("Of cron. By default the project's."),
    )
    arguments = models.JSONField(
        _("arguments"),
        default=dict,
        blank=True,
        help_text=_("A JSON object. Give a model instance as its primary key."),
    )
    queue = models.CharField(_("queue"), max_length=validation.MAX_LABEL_LENGTH, blank=True)
    priority = models.SmallIntegerField(_("priority"), null=True, blank=True)
    expires_after = models.DurationField(_("expires after"), null=True, blank=True)
    overlap = models.BooleanField(
        _("overlap"),
        default=True,
        help_text=_("Whether to fire while the last job still waits or runs."),
    )
    # What carriers and receivers noted where it was created, such as the tenant.
    metadata = models.TextField(db_default="", default="", editable=False)
    # When a worker next has to look at it: its next time, or the moment of a change.
    due_at = models.DateTimeField(db_default=Now(), editable=False)

    objects: ClassVar["ScheduleManager[Schedule]"] = ScheduleManager()

    class Meta(Table.Meta):
        db_table = "jobgroups_stored_schedule"
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("add", "change", "delete", "view")
        permissions = [("run_schedule", "Can run schedule now")]
        indexes = [
            models.Index(
                name="jobgroups_schedule_due", fields=["due_at"], condition=Q(enabled=True)
            )
        ]

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        self._check(changed=options.get("update_fields"))
        with database.atomic():
            if self._state.adding:
                self.metadata = enqueueing.metadata_for(self.entry().build_job())
            else:
                # Workers own the rest, and a stale instance must not undo what they did.
                asked = options.get("update_fields")
                options["update_fields"] = EDITABLE if asked is None else asked
                Schedule.objects.filter(pk=self.pk)._begin_edit()
            super().save(**options)

    def delete(self, *args: Any, **options: Any) -> tuple[int, dict[str, int]]:
        Schedule.objects.filter(pk=self.pk)._refuse_other_tenants()
        return super().delete(*args, **options)

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        """Unlike ``clean()``, this is told which fields a form could not fill in."""
        errors: dict[str, Any] = {}
        try:
            super().clean_fields(exclude)
        except ValidationError as error:
            error.update_error_dict(errors)
        try:
            self._check(unknown={*errors, *(exclude or ())} & {*EDITABLE})
        except ValidationError as error:
            error.update_error_dict(errors)
        if errors:
            raise ValidationError(errors)

    def _check(self, changed: Collection[str] | None = None, unknown: Collection[str] = ()) -> None:
        is_edited = self._state.adding or {*KEYS, "name"} & {*(changed or self._changed_columns())}
        Schedule.objects.filter(pk=self.pk)._refuse_other_tenants()
        # One that has gone bad can still be switched off.
        if (self.enabled or is_edited) and (problems := checking.problems_of(self, unknown)):
            raise ValidationError(problems)

    def entry(self) -> Entry:
        given = {key: value for key in KEYS if (value := getattr(self, key)) not in (None, "")}
        metadata = None if self._state.adding else self.metadata
        return Entry(self.name, given, is_stored=True, metadata=metadata)
