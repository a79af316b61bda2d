import pytest
from django.core.management import call_command

from tests.backend.framework import tasks_setting


@pytest.fixture(autouse=True)
def _migrated_in_the_end(transactional_db, settings):
    settings.TASKS = tasks_setting()
    yield
    call_command("migrate", verbosity=0)
