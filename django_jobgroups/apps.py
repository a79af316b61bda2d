"""The app: what it installs before any model loads, and the modules that it discovers."""

from django.apps import AppConfig
from django.conf import settings
from django.core.signals import request_started
from django.utils.module_loading import autodiscover_modules, import_string
from django.utils.translation import gettext_lazy as _

from django_jobgroups.job import eager
from django_jobgroups.reports import log_records, sentry
from django_jobgroups.worker import config

# Before any app's models load, since a project's log format may rely on the attributes.
log_records.install()
config.before_apps_load()


class JobGroupsConfig(AppConfig):
    name = "django_jobgroups"
    verbose_name = _("Background jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_jobgroups import checks  # noqa: F401

        eager.watch_atomic_blocks()
        autodiscover_modules("jobs")
        if _runs_tasks():
            autodiscover_modules("tasks")
        sentry.install()
        request_started.connect(sentry.install)  # For an SDK that wsgi.py imports after the setup.


def _runs_tasks() -> bool:
    backends = [
        import_string(entry["BACKEND"]) for entry in getattr(settings, "TASKS", {}).values()
    ]
    return any(getattr(backend, "runs_on_jobworker", False) for backend in backends)
