"""Jobs that are careless with a secret."""

import sentry_sdk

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


@task
def sign_in(user, password):
    raise ValueError(f"{user} cannot use {password}")
