"""The admin's pages for groups, jobs, their history, pauses and limits, and the overview."""

from django.contrib import admin

from django_jobgroups.admin.groups import JobGroupAdmin
from django_jobgroups.admin.history import HistoryAdmin
from django_jobgroups.admin.jobs import JobRecordAdmin
from django_jobgroups.admin.limits import ControlsAdmin
from django_jobgroups.admin.overview import OverviewAdmin
from django_jobgroups.admin.schedules import ScheduleAdmin
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Pause, Schedule, Worker

__all__ = [
    "ControlsAdmin",
    "HistoryAdmin",
    "JobGroupAdmin",
    "JobRecordAdmin",
    "OverviewAdmin",
    "ScheduleAdmin",
]

admin.site.register(JobGroup, JobGroupAdmin)
admin.site.register(JobRecord, JobRecordAdmin)
admin.site.register(Worker, OverviewAdmin)
admin.site.register(Pause, ControlsAdmin)
admin.site.register(JobAttempt, HistoryAdmin)
admin.site.register(Schedule, ScheduleAdmin)
