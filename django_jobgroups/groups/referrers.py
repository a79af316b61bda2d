"""The project's rows that refer to groups, in whichever schema they are.

A tenant's table may exist only in that tenant's schema, where the ORM cannot reach it from here.
"""

from collections.abc import Iterable
from typing import Any

from django.db import models
from django.db.models import Exists, OuterRef, Q

from django_jobgroups import compat
from django_jobgroups.db import database
from django_jobgroups.db.models import OnRow

# For each table that is not on the search path, those of its name that have a key to our groups.
OUT_OF_SIGHT = """
    SELECT name, ARRAY (
        SELECT DISTINCT conrelid::regclass::text
        FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
        WHERE confrelid = 'jobgroups_group'::regclass AND relname = name
    )
    FROM unnest(%(names)s::text[], %(quoted)s::text[]) AS tables (name, quoted)
    WHERE to_regclass(quoted) IS NULL
"""


def keys_to(group_model: type[models.Model]) -> list["models.ForeignKey[Any, Any]"]:
    return [
        relation.field
        for relation in group_model._meta.get_fields(include_hidden=True)
        if isinstance(relation, models.ManyToOneRel)
        and relation.field.model._meta.app_label != "django_jobgroups"
    ]


def tables_out_of_sight(wanted: Iterable[type[models.Model]]) -> dict[str, list[str]]:
    names = [model._meta.db_table for model in wanted]
    quoted = [database.connection().ops.quote_name(name) for name in names]
    return dict(database.execute(OUT_OF_SIGHT, names=names, quoted=quoted) if names else [])


class Referrers:
    """The project's keys to groups, as this connection finds their tables just now."""

    def __init__(self, group_model: type[models.Model]) -> None:
        self._keys = keys_to(group_model)
        self._elsewhere = tables_out_of_sight(key.model for key in self._keys)

    def keys_in_sight(self) -> list["models.ForeignKey[Any, Any]"]:
        return [key for key in self._keys if key.model._meta.db_table not in self._elsewhere]

    def needs(self) -> list[Q]:
        """The conditions under which a row refers to a group, and might not outlive it."""
        needs = []
        for key in filter(_needs_its_group, self._keys):
            if key.model._meta.db_table not in self._elsewhere:
                rows = key.model._base_manager.filter(**{key.name: OuterRef("pk")})
                needs.append(Q(Exists(rows)))
            elif places := self._places_of(key):
                selects = (f"SELECT FROM {table} WHERE {column} = g.id" for table, column in places)
                sql = f"EXISTS ({' UNION ALL '.join(selects)})"
                needs.append(Q(OnRow(sql, "g", "id", models.BooleanField())))
        return needs

    def delete(self, groups: "models.QuerySet[Any]", ids: list[int]) -> tuple[int, dict[str, int]]:
        """Delete the groups with these ids, and do what the keys' ``on_delete`` says."""
        for key in self._keys:
            if key.remote_field.on_delete is models.SET_NULL:
                for table, column in self._places_of(key):
                    with database.cursor() as cursor:
                        sql = f"UPDATE {table} SET {column} = NULL WHERE {column} = ANY (%s)"
                        cursor.execute(sql, [ids])
        return compat.delete_with_related(groups, skipped_tables=self._elsewhere)

    def _places_of(self, key: "models.ForeignKey[Any, Any]") -> list[tuple[str, str]]:
        """The key's tables in other schemas, each with its column, quoted for Django's cursor."""
        column = database.connection().ops.quote_name(str(key.column))
        tables = self._elsewhere.get(key.model._meta.db_table, ())
        return [(table.replace("%", "%%"), column) for table in tables]


def _needs_its_group(key: "models.ForeignKey[Any, Any]") -> bool:
    on_delete = key.remote_field.on_delete
    if on_delete is models.DO_NOTHING:
        # With a constraint, the database refuses or has a cascade of its own.
        return bool(getattr(key, "db_constraint", False))
    # SET(value) makes a function named set_on_delete. Django 6.1 adds DB_SET_NULL and its kin.
    return "SET_" not in getattr(on_delete, "__name__", "").upper()
