"""What all the tables share: they live in ``JOBGROUPS["DATABASE"]``, whatever routers say."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

from django.db import models
from django.db.models.functions import Now

from django_jobgroups.conf import conf

M = TypeVar("M", bound=models.Model)
Method = TypeVar("Method")


def alters_data(method: Method) -> Method:
    """Keep a template that names the method from calling it."""
    vars(method)["alters_data"] = True
    return method


class PinnedQuerySet(models.QuerySet[M]):
    _db: str | None

    @property
    def db(self) -> str:
        return self._db or conf().database


class PinnedManager(models.Manager[M]):
    _queryset_class = PinnedQuerySet


class Table(models.Model):
    # The columns that save() may write to an existing row. Empty means all.
    editable_fields: ClassVar[tuple[str, ...]] = ()

    _loaded: Mapping[str, Any] = {}

    objects: ClassVar[models.Manager[Self]] = PinnedManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions: ClassVar[Sequence[str]] = ()
        required_db_vendor = "postgresql"

    def save(self, **options: Any) -> None:
        options["using"] = options.get("using") or conf().database
        if self.editable_fields and not self._state.adding:
            # Workers own the rest, and a stale instance must not undo what they did.
            asked = options.get("update_fields")
            changed = (n for n, value in self._loaded.items() if getattr(self, n) != value)
            if refused := set(asked or changed).difference(self.editable_fields):
                raise ValueError(f"save() cannot change {', '.join(sorted(refused))}.")
            options["update_fields"] = self.editable_fields if asked is None else asked
        super().save(**options)
        self._note_loaded()

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().from_db(*args, **kwargs)
        instance._note_loaded()
        return instance

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        super().refresh_from_db(*args, **kwargs)
        self._note_loaded()

    def _note_loaded(self) -> None:
        columns = (field.attname for field in self._meta.concrete_fields)
        self._loaded = {name: vars(self)[name] for name in columns if name in vars(self)}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Build an instance from a row that hand-written SQL returned."""
        names = [field.attname for field in cls._meta.concrete_fields]
        return cls.from_db(conf().database, names, [row[name] for name in names])


def loose_group_key(**options: Any) -> Any:
    """A reference to a group with no constraint, which would lock the group for each row."""
    return models.ForeignKey(
        "JobGroup",
        models.DO_NOTHING,
        db_constraint=False,
        db_index=False,
        related_name="+",
        **options,
    )


class StoredJob(Table):
    """The columns that a job's kept result takes over from it."""

    name = models.TextField()
    # Bytewise order makes the claim's index cheaper to search.
    queue = models.TextField(db_collation="C")
    priority = models.SmallIntegerField()
    group = loose_group_key(null=True, blank=True)
    # JSON as text, because jsonb reorders keys and refuses NUL.
    arguments = models.TextField()
    run_after = models.DateTimeField()
    enqueued_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True, blank=True)
    attempts = models.IntegerField(db_default=0, help_text="Attempts that ended in an error.")
    # The latest attempts that raised: type, traceback, worker_id and started_at of each.
    errors = models.JSONField(null=True, blank=True)
    worker_id = models.BigIntegerField(null=True, blank=True)

    class Meta(Table.Meta):
        abstract = True
