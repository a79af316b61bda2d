"""The admin's pages for groups, jobs, and the overview of queues and workers."""

from django.contrib import admin

from django_jobgroups.admin.groups import JobGroupAdmin
from django_jobgroups.admin.jobs import JobRecordAdmin
from django_jobgroups.admin.overview import OverviewAdmin
from django_jobgroups.models import JobGroup, JobRecord, Worker

__all__ = ["JobGroupAdmin", "JobRecordAdmin", "OverviewAdmin"]

admin.site.register(JobGroup, JobGroupAdmin)
admin.site.register(JobRecord, JobRecordAdmin)
admin.site.register(Worker, OverviewAdmin)
