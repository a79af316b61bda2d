"""A project that imports Sentry only when a worker has started."""

from importlib import import_module

from django.dispatch import receiver

from django_jobgroups import signals


@receiver(signals.worker_started)
def start_sentry(**kwargs):
    import_module("tests.reports.sentry_project")
