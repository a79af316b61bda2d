"""System checks: mistakes that would otherwise show only when a job is enqueued or run."""

from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, router
from psycopg import IsolationLevel

from django_jobgroups.carriers.carrier import configured, tenant_carrier
from django_jobgroups.conf import conf
from django_jobgroups.exceptions import InvalidArguments
from django_jobgroups.job import registry
from django_jobgroups.models import JobRecord
from django_jobgroups.schedule.entries import Entry

PSYCOPG2_LEVELS = {
    1: "READ_COMMITTED",
    2: "REPEATABLE_READ",
    3: "SERIALIZABLE",
    4: "READ_UNCOMMITTED",
}


@checks.register("jobgroups")
def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        aliases = {conf().database, conf().listen_database or conf().database}
        configured()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="django_jobgroups.E001")]
    return [
        checks.Error(
            f"django_jobgroups needs PostgreSQL, but the database {alias!r} is "
            f"{connections[alias].display_name}.",
            hint=f'Set DATABASES["{alias}"]["ENGINE"] to "django.db.backends.postgresql". Or keep '
            'the jobs in a second database, and name that in JOBGROUPS["DATABASE"].',
            id="django_jobgroups.E002",
        )
        for alias in sorted(aliases)
        if connections[alias].vendor != "postgresql"
    ]


@checks.register("jobgroups")
def check_routers(**kwargs: Any) -> list[checks.CheckMessage]:
    with suppress(ImproperlyConfigured):  # check_settings reports it.
        # For the default database, django-tenants' router answers by the schema of the moment.
        alias = conf().database
        if alias != DEFAULT_DB_ALIAS and not router.allow_migrate_model(alias, JobRecord):
            return [
                checks.Error(
                    f"A router keeps `migrate` from creating the jobs' tables in {alias!r}.",
                    hint="Have allow_migrate() return True for the app django_jobgroups there. If "
                    "you have migrated already, run `migrate django_jobgroups zero --fake "
                    f"--database {alias}` first.",
                    id="django_jobgroups.E007",
                )
            ]
    return []


@checks.register("jobgroups")
def check_isolation_levels(**kwargs: Any) -> list[checks.CheckMessage]:
    """Refuse a level given as a number, which psycopg 3 reads differently from psycopg2."""
    return [
        checks.Error(
            f"DATABASES[{connection.alias!r}] gives its isolation_level as the number {level}, "
            f"which is {PSYCOPG2_LEVELS[level]} in psycopg2 and {IsolationLevel(level).name} in "
            "psycopg 3, the driver that Django now uses.",
            hint="Import IsolationLevel from django.db.backends.postgresql.psycopg_any, and write "
            f"IsolationLevel.{PSYCOPG2_LEVELS[level]} to keep psycopg2's meaning.",
            id="django_jobgroups.E006",
        )
        for connection in connections.all()
        if connection.vendor == "postgresql"
        and type(level := connection.settings_dict["OPTIONS"].get("isolation_level")) is int
        and level in PSYCOPG2_LEVELS
    ]


def _has_models_from(package: str) -> bool:
    """django-multitenant works without being in ``INSTALLED_APPS``."""
    bases = {base for model in apps.get_models() for base in model.__mro__}
    return any(base.__module__.partition(".")[0] == package for base in bases)


@checks.register("jobgroups")
def check_tenants(**kwargs: Any) -> list[checks.CheckMessage]:
    with suppress(ImproperlyConfigured):  # check_settings reports it.
        if not tenant_carrier():
            return [
                checks.Warning(
                    f"{package} is in use, but no carrier takes the tenant along to its jobs.",
                    hint=f'Add "django_jobgroups.carriers.{package}" to JOBGROUPS["CARRY"]. '
                    "If your own receivers or hooks do that, silence this check.",
                    id="django_jobgroups.W001",
                )
                for package in ("django_tenants", "django_multitenant")
                if apps.is_installed(package) or _has_models_from(package)
            ]
    return []


@checks.register("jobgroups")
def check_tenant_apps(**kwargs: Any) -> list[checks.CheckMessage]:
    return [
        checks.Error(
            "django_jobgroups is in TENANT_APPS, so each tenant's jobs would go to tables of its "
            "own, where no worker looks.",
            hint="List it in SHARED_APPS alone. If you have migrated already, drop the jobgroups_ "
            "tables in the tenants' schemas.",
            id="django_jobgroups.E008",
        )
        for entry in getattr(settings, "TENANT_APPS", ())
        if entry.partition(".")[0] == "django_jobgroups"
    ]


@checks.register("jobgroups")
def check_job_classes(**kwargs: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = []
    for definition in dict.fromkeys(registry.definitions.values()):
        try:
            definition.arguments.check()
            if definition.options.keep_result:
                definition.result.check()
        except InvalidArguments as error:
            errors.append(
                checks.Error(
                    str(error),
                    hint="Import annotated types at run time, not under TYPE_CHECKING.",
                    obj=definition.job_class,
                    id="django_jobgroups.E003",
                )
            )
    return errors


@checks.register("jobgroups")
def check_schedule(**kwargs: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = []
    with suppress(ImproperlyConfigured):  # check_settings reports it.
        if conf().schedule and (urls := getattr(settings, "ROOT_URLCONF", None)):
            import_module(urls)  # As a worker does, for the jobs that only views import.
        for name, setting in conf().schedule.items():
            try:
                Entry(name, setting).check()
                for carrier in filter(attrgetter("required"), configured()):
                    raise ValueError(
                        f"It has no value for the required carrier {carrier.name!r}. "
                        "Create a Schedule as each tenant instead."
                    )
            except (TypeError, ValueError) as error:
                message = f"JOBGROUPS['SCHEDULE'][{name!r}]: {error}"
                errors.append(checks.Error(message, id="django_jobgroups.E005"))
    return errors


@checks.register("jobgroups", checks.Tags.models)
def check_references_to_jobs(**kwargs: Any) -> list[checks.CheckMessage]:
    return [
        checks.Error(
            "A foreign key constraint on a job would keep workers from deleting it.",
            hint="Add db_constraint=False, or store the job's id in a BigIntegerField.",
            obj=field,
            id="django_jobgroups.E004",
        )
        for model in apps.get_models(include_auto_created=True)
        for field in model._meta.local_fields
        if field.related_model is JobRecord and getattr(field, "db_constraint", False)
    ]
