"""The pages of jobs and groups. These are not edited: everything is done through actions."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.views.main import ERROR_FLAG
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups.admin.base import (
    BACK_VAR,
    REFRESH_HEADER,
    ReadOnlyAdmin,
    SkinnedActionForm,
    keep_messages_from_refresh,
)
from django_jobgroups.utils.formatting import is_id


class OperatorAdmin(ReadOnlyAdmin):
    """A list and its objects' pages, which run the same actions under the same permissions."""

    action_form = SkinnedActionForm
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    detail_template: str

    def detail_context(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        raise NotImplementedError

    def title_of(self, obj: Any) -> str:
        return str(obj)

    def missing_message(self) -> str:
        raise NotImplementedError

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        for name in set(request.POST.getlist("action")).intersection(self.actions or ()):
            self._require_action(request, name)
        if not all(map(is_id, request.POST.getlist(ACTION_CHECKBOX_NAME))):
            raise BadRequest("The selection holds something other than ids.")
        if ERROR_FLAG in request.GET:
            note = _("That filter was not understood, so this list is not filtered.")
            self.message_user(request, note, messages.WARNING)
        context = {
            "title": capfirst(self.opts.verbose_name_plural),
            "allowed": self.get_actions(request),
            **keep_messages_from_refresh(request),
            **(extra_context or {}),
        }
        return super().changelist_view(request, context)

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        obj = self._find(request, object_id)
        if obj is None:
            return self._missing(request)
        if request.method == "POST":
            return self._act_on(request, obj, request.POST.get("action", ""))
        context = {
            "title": self.title_of(obj),
            "original": self.title_of(obj),
            "allowed": self.get_actions(request),
            **self.detail_context(request, obj),
            **(extra_context or {}),
        }
        return self.render(request, self.detail_template, **context)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        obj = self._find(request, object_id)
        if obj is None:
            return self._missing(request)
        return self._act_on(request, obj, "delete_selected")

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return super().get_object(request, object_id) if is_id(object_id) else None

    def applicable(
        self, request: HttpRequest, buttons: Iterable[tuple[str, Any, bool]]
    ) -> list[tuple[str, Any]]:
        """The name and label of each action that applies and that the user may take."""
        allowed = self.get_actions(request)
        return [(name, label) for name, label, applies in buttons if applies and name in allowed]

    def _find(self, request: HttpRequest, object_id: str) -> Any:
        obj = self.get_object(request, object_id)
        if not self.has_view_permission(request, obj):
            raise PermissionDenied
        return obj

    def _missing(self, request: HttpRequest) -> HttpResponse:
        if REFRESH_HEADER in request.headers:
            raise Http404
        self.message_user(request, self.missing_message(), messages.WARNING)
        if BACK_VAR in request.GET:
            return HttpResponseRedirect(self.page_before(request))
        return HttpResponseRedirect(self.keeping_filters(request, self.url("changelist")))

    def _require_action(self, request: HttpRequest, name: str) -> None:
        if name not in self.get_actions(request) or name not in (self.actions or ()):
            raise PermissionDenied

    def _act_on(self, request: HttpRequest, obj: Any, action: str) -> HttpResponse:
        self._require_action(request, action)
        chosen = self.get_queryset(request).filter(pk=obj.pk)
        response: HttpResponse | None = getattr(self, action)(request, chosen)
        if response:
            return response
        if action == "delete_selected" and not chosen.exists():
            return HttpResponseRedirect(self.keeping_filters(request, self.url("changelist")))
        return HttpResponseRedirect(self.page_before(request))
