"""Recurring jobs."""

from django_jobgroups.schedule.entries import upcoming

__all__ = ["upcoming"]
