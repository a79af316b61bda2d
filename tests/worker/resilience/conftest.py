from contextlib import ExitStack

import pytest

from tests.support.servers import pgbouncer

# These tests start many processes, which start sooner without the admin.
LEAN = {"INSTALLED_APPS": ["django_jobgroups", "tests.testapp"], "ROOT_URLCONF": None}


@pytest.fixture
def jobworker(jobworker):
    def start(*args, database=None, settings=None, **options):
        databases = {"DATABASES": {"default": database}} if database else {}
        return jobworker(*args, settings={**LEAN, **databases, **(settings or {})}, **options)

    return start


@pytest.fixture(params=["direct", "pooled"])
def route(request, transactional_db):
    """The workers' `database`: as it is, then through Django's pool and PgBouncer at once."""
    with ExitStack() as stack:
        if request.param == "direct":
            yield None
        else:
            entry = stack.enter_context(pgbouncer())
            yield {**entry, "OPTIONS": {"pool": {"min_size": 1, "max_size": 2}}}
