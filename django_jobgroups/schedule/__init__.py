"""Recurring jobs, from the settings and from the database."""

from django_jobgroups.schedule.operating import upcoming

__all__ = ["upcoming"]
