import os
from importlib import import_module

from django.apps import AppConfig


class TestappConfig(AppConfig):
    name = "tests.testapp"

    def ready(self):
        # This is how a worker learns the jobs and receivers of the test that started it.
        for module in os.environ.get("TEST_JOB_MODULES", "").split():
            import_module(module)
