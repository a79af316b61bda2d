"""A project with tenants. TENANCY names the module in tenancy/ that keeps them apart."""

import os
from datetime import timedelta

TENANCY = os.environ["TENANCY"]

SECRET_KEY = "only-for-tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django.contrib.contenttypes", "django_jobgroups", "customers", "shop"]
IS_POOLED = "POOLED" in os.environ
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}
DATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = IS_POOLED
JOBGROUPS = {
    "LISTEN_DATABASE": None if IS_POOLED else "default",
    "CARRY": [f"tenancy.{TENANCY}.carrier", "django_jobgroups.carriers.locale"],
    "KEEP_FINISHED": timedelta(days=int(os.environ.get("KEEP_DAYS", "1"))),
}

if TENANCY == "schemas":
    SHARED_APPS, TENANT_APPS = ["django_tenants", *INSTALLED_APPS[:-1]], ["shop"]
    INSTALLED_APPS = SHARED_APPS + TENANT_APPS
    DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
    DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
    TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
    CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
            "KEY_FUNCTION": "django_tenants.cache.make_key",
        }
    }
    STORAGES = {"default": {"BACKEND": "django_tenants.files.storage.TenantFileSystemStorage"}}
    MEDIA_ROOT = "/nowhere"
elif TENANCY == "multitenant":
    DATABASES["default"]["ENGINE"] = "django_multitenant.backends.postgresql"
    TENANT_USE_ASGIREF = "THREAD_BOUND" not in os.environ
elif TENANCY == "databases":
    DATABASE_ROUTERS = ["tenancy.databases.Router"]
elif TENANCY == "history":
    INSTALLED_APPS += ["django.contrib.auth", "pghistory", "pgtrigger"]
