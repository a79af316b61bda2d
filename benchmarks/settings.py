"""Django's defaults, but for what a measure or django-tasks-db asks for."""

import json
import os
from datetime import timedelta
from typing import Any

from psycopg.conninfo import conninfo_to_dict

_connection = conninfo_to_dict(os.environ.get("BENCHMARK_DATABASE_URL", ""))

SECRET_KEY = "benchmarks"
INSTALLED_APPS = ["django_jobgroups", "benchmarks"]
DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _connection.pop("dbname", ""),
        "OPTIONS": _connection,
    }
}

globals().update(json.loads(os.environ.get("BENCHMARK_SETTINGS", "{}")))

if "BENCHMARK_WITHOUT_HISTORY" in os.environ:
    JOBGROUPS = {"KEEP_HISTORY": timedelta(0)}

if os.environ.get("BENCHMARK_CONTENDER") == "django-tasks-db":
    INSTALLED_APPS += ["django_tasks_db"]
    TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
    # Its worker would otherwise connect anew for each task.
    DATABASES["default"]["CONN_MAX_AGE"] = None
