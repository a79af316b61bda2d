import os
from datetime import timedelta

import environ

SECRET_KEY = "only-for-the-chaos-run"
INSTALLED_APPS = ["django_jobgroups", "tests.chaos"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": environ.Env.db_url_config(os.environ["CHAOS_DATABASE_URL"])}
if "CHAOS_ROUTE" in os.environ:
    DATABASES["default"].setdefault("OPTIONS", {})["assume_role"] = "app"
JOBGROUPS = {
    "WORKER_TIMEOUT": timedelta(seconds=2),
    "RATE_LIMITS": {"limited": "100/s"},
    "CARRY": ["tests.chaos.tenants.carrier"],
    "HISTORY_LIMIT": 10**8,
    "SCHEDULE": {
        "settings": {
            "job": "tests.chaos.jobs.single.Tick",
            "every": timedelta(seconds=2),
            "arguments": {"entry": "settings"},
        }
    },
}
TASKS = {"default": {"BACKEND": "django_jobgroups.backend.JobGroupsBackend"}}
