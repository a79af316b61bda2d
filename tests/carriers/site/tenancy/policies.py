"""Row-level security. The test writes the manual's recipe and policy beside this project."""

from pathlib import Path

from django.db import connection
from recipe import acting_for  # noqa: F401
from recipe import tenant as carrier  # noqa: F401

from tenancy import base


def set_up(names):
    base.set_up(names)
    with connection.cursor() as cursor:
        cursor.execute(Path("policy.sql").read_text())


def signs():
    return list(base.own_rows().iterator())  # A server-side cursor, where that is possible.
