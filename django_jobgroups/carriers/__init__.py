"""Carrying the tenant, and other surroundings, from where a job is enqueued to where it runs."""

from django_jobgroups.carriers.carrier import Carrier
from django_jobgroups.carriers.locales import locale
from django_jobgroups.carriers.multitenant import django_multitenant
from django_jobgroups.carriers.schemas import django_tenants

__all__ = ["Carrier", "django_multitenant", "django_tenants", "locale"]
