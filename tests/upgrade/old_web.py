"""A web process of an older release. It enqueues until it is told to stop, and says how much."""

import itertools
import os
import time
from pathlib import Path

from django.db import connection

import django_jobgroups
from django_jobgroups.models import JobGroup
from tests.upgrade.jobs import AtomicStep, double

assert django_jobgroups.__file__.startswith(os.environ["PYTHONPATH"].split(os.pathsep)[0])
connection.cursor().execute("SET lock_timeout = '2500ms'")  # A longer wait is an error.

for number in itertools.count():
    single = AtomicStep(label=f"single {number}")
    single.enqueue(unique_key=single.label)
    with JobGroup.objects.open(on_completion_job=AtomicStep(label=f"end {number}")) as group:
        group.enqueue(AtomicStep(label=f"member {number}"))
        group.enqueue_many([AtomicStep(label=f"bulk {number}")])
    print("round", number, double.enqueue(number).id, flush=True)
    if Path(os.environ["TEST_MARKS"], "stop").exists():
        break
    time.sleep(0.1)
