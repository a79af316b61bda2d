"""Settings for the tests and for the workers that they start."""

import json
import os
from datetime import timedelta

from psycopg import IsolationLevel

SECRET_KEY = "only-for-tests"
USE_TZ = True
TIME_ZONE = "UTC"
ROOT_URLCONF = "tests.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_jobgroups",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# In the test process, conftest.py fills in the server. A worker gets it from its test.
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": "unset", "HOST": os.devnull}
}
JOBGROUPS = {}


def _revive(value):
    if value.keys() == {"IsolationLevel"}:
        return IsolationLevel[value["IsolationLevel"]]
    return timedelta(seconds=value["seconds"]) if value.keys() == {"seconds"} else value


globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}"), object_hook=_revive))
