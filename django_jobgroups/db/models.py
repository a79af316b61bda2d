"""What all the tables share: they live in ``JOBGROUPS["DATABASE"]``, whatever routers say."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import models

from django_jobgroups import compat
from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.db.sql import Query, loadable

M = TypeVar("M", bound=models.Model)
Method = TypeVar("Method")


def alters_data(method: Method) -> Method:
    """Keep a template that names the method from calling it."""
    vars(method)["alters_data"] = True
    return method


class PinnedQuerySet(models.QuerySet[M]):
    @property
    def db(self) -> str:
        return compat.chosen_database(self) or conf().database

    def as_id_query(self) -> Query:
        """The query for these rows' ids."""
        unordered = self if self.query.is_sliced else self.order_by()
        try:
            return Query(*unordered.values("pk").query.get_compiler(self.db).as_sql())
        except EmptyResultSet:
            return Query("SELECT 0 WHERE false")


PinnedManager = models.Manager.from_queryset(PinnedQuerySet)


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
            if refused := set(asked or self._changed_columns()).difference(self.editable_fields):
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

    def _refresh_after_change(self) -> None:
        with database.after_the_fact(f"Could not refresh {self!r}"), suppress(self.DoesNotExist):
            self.refresh_from_db()

    def _refresh_from_row(self, row: dict[str, Any]) -> None:
        vars(self).update({name: row[name] for name in _defaults_of(type(self))})
        self._note_loaded()

    def _note_loaded(self) -> None:
        self._loaded = {**vars(self), "_loaded": None}

    def _changed_columns(self) -> list[str]:
        loaded = self._loaded.keys() & _defaults_of(type(self))
        return [name for name in loaded if getattr(self, name) != self._loaded[name]]

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Build an instance from what hand-written SQL returned. Other columns are as inserted."""
        defaults = _defaults_of(cls)
        values = {**defaults, **{name: row[name] for name in row.keys() & defaults.keys()}}
        instance = compat.loaded_instance(cls, conf().database, values)
        instance._loaded = values
        return instance


@cache
def _defaults_of(table: type[Table]) -> dict[str, Any]:
    return {
        field.attname: field.db_default if field.has_db_default() else None
        for field in table._meta.concrete_fields
    }


class MomentField(models.DateTimeField):
    """A time that users give. A stored one beyond Python's range loads as the nearest within it."""

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        # A column has no parameters, which the repeats would have to repeat.
        return (sql if params else loadable(sql)), params

    def deconstruct(self) -> Any:
        """To migrations it is an ordinary column."""
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.DateTimeField", args, kwargs


class OnRow(models.Func):
    """Hand-written SQL about one row, which it knows by a name, as an expression of the ORM's."""

    def __init__(self, sql: str, row: str, columns: str, output_field: Any) -> None:
        super().__init__(*map(models.F, columns.split(", ")), output_field=output_field)
        self._parts = sql, row, columns

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        sql, row, columns = self._parts
        values = ", ".join(compiler.compile(column)[0] for column in self.get_source_expressions())
        return f"(SELECT {sql} FROM (SELECT {values}) AS {row} ({columns}))", ()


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
