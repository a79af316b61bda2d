"""The admin pages for groups and jobs."""

from typing import Any

from django.contrib import admin

from django_jobgroups.models import JobGroup


def _action(name: str) -> Any:
    @admin.action(permissions=[name], description=name.replace("_", " ").capitalize())
    def apply(self: Any, request: Any, queryset: Any) -> None:
        for group in queryset:
            if getattr(group, name)():
                self.log_change(request, group, name)

    return apply


def _permission(name: str) -> Any:
    return lambda self, request: request.user.has_perm(f"django_jobgroups.{name}_jobgroup")


@admin.register(JobGroup)
class JobGroupAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ("__str__", "state", "blocked")
    actions = ("block", "unblock", "cancel", "retry_failed")
    block, unblock, cancel, retry_failed = map(_action, actions)
    has_block_permission = _permission("block")
    has_unblock_permission = _permission("unblock")
    has_cancel_permission = _permission("cancel")
    has_retry_failed_permission = _permission("retry_failed")

    def has_add_permission(self, request: Any) -> bool:
        return False

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        return False
