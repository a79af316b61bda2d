import sys

import pytest

from django_jobgroups.backend import api
from tests.backend.framework import tasks_setting


@pytest.fixture(autouse=True)
def _use_our_backend(settings):
    settings.TASKS = tasks_setting()


@pytest.fixture
def heard(connect):
    """The task signals as they are sent: name, status, and the exception being handled."""
    heard = []
    for name in ("enqueued", "started", "finished"):

        def receiver(task_result, name=name, **kwargs):
            heard.append((name, task_result.status, sys.exc_info()[0]))

        connect(getattr(api.signals, f"task_{name}"), receiver)
    return heard
