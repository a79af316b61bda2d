"""Jobs that are careless with a secret."""

import sentry_sdk
from django.db import connection

from django_jobgroups import Job
from tests.backend.framework import task

# In two parts, since error reports quote the source.
SECRET = "-".join(["hunter2", "s3cr3t"])


class Refused(Exception):
    def __init__(self, credential):
        self.credential = credential

    def __str__(self):
        return f"{self.credential} was refused"


class Charge(Job):
    api_token: str
    padding: str = ""

    class Meta:
        max_attempts = 1

    def perform(self):
        copied = ["kept", self.api_token]
        sentry_sdk.add_breadcrumb(message=f"Trying {self.api_token}", data={"with": copied})
        sentry_sdk.set_extra("last", Refused(self.api_token))
        try:
            raise KeyError(self.api_token)
        except KeyError as error:
            raise Refused(self.api_token) from error


class Query(Job):
    api_token: str

    class Meta:
        max_attempts = 1

    def perform(self):
        start = sentry_sdk.start_span
        with start(name="Signing in"), start(name=f"Checking {self.api_token}"):
            if sentry_sdk.VERSION >= "3":
                attributes = {"urls": [f"/?q={self.api_token}"]}
                sentry_sdk.get_current_span().set_attributes(attributes)
                sentry_sdk.logger.info("Sending {what}", what=self.api_token)
                sentry_sdk.metrics.count("checks", 1, attributes={"of": self.api_token})
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT '{self.api_token}'")
        copied = self.api_token
        sentry_sdk.capture_message(f"It has {len(copied)} characters.")
        raise ValueError("No such account.")


@task
def sign_in(user, password):
    raise ValueError(f"{user} cannot use {password}")
