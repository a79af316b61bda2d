from datetime import timedelta

import sentry_sdk

from django_jobgroups import Job, PermanentError, Snooze
from django_jobgroups.models import JobRecord


class Succeeds(Job):
    def perform(self):
        pass


class Snoozes(Job):
    def perform(self):
        raise Snooze(timedelta(hours=1))


class AlwaysRaises(Job):
    class Meta:
        max_attempts = 2

    def perform(self):
        sentry_sdk.set_tag("customer", "one job's own")
        JobRecord.objects.exists()  # Sentry would name the event after a query outside any span.
        raise ValueError("again")

    def retry_delay(self, attempt):
        return timedelta(0)


class RaisesAsynchronously(Job):
    async def perform(self):
        await JobRecord.objects.aexists()
        raise PermanentError


class HasABrokenHook(Job):
    def perform(self):
        raise PermanentError

    def on_error(self, error):
        raise KeyError
