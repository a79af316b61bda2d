"""What the pages share. Jobs and groups are not edited: everything is done through actions."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import IncorrectLookupParameters, get_content_type_for_model
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.admin.views.main import ERROR_FLAG, ChangeList
from django.contrib.auth import get_permission_codename
from django.core.exceptions import BadRequest, PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups.admin.confirmation import Act, Confirmation, Describe
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord
from django_jobgroups.monitoring.formatting import is_id
from django_jobgroups.utils.validation import storable

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

REFRESH_HEADER = "X-Jobgroups-Refresh"
MAX_HISTORY_ENTRIES = 100


def object_id_in(request: HttpRequest) -> str | None:
    """The id in the address of an object's page; None on a list."""
    return request.resolver_match.kwargs.get("object_id") if request.resolver_match else None


class BaseAdmin(ModelAdmin):
    def may(self, request: HttpRequest, verb: str, model: type[Model] | None = None) -> bool:
        opts = (model or self.model)._meta
        return request.user.has_perm(f"{opts.app_label}.{get_permission_codename(verb, opts)}")

    def job_permissions(self, request: HttpRequest) -> dict[str, bool]:
        may_view = self.may(request, "view", JobRecord)
        may_cancel = may_view and self.may(request, "cancel", JobRecord)
        return {
            "may_view_jobs": may_view,
            "may_cancel_jobs": may_cancel,
            "may_view_history": self.may(request, "view", JobAttempt)
            and self.admin_site.is_registered(JobAttempt),
        }

    def url(self, page: str, *args: object, model: type[Model] | None = None) -> str:
        opts = (model or self.model)._meta
        name = f"admin:{opts.app_label}_{opts.model_name}_{page}"
        return reverse(name, args=args, current_app=self.admin_site.name)

    def render(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        context = {
            **self.admin_site.each_context(request),
            **keep_messages_from_refresh(request),
            "opts": self.opts,
            "preserved_filters": self.get_preserved_filters(request),
            "subtitle": None,
            "has_view_permission": True,
            **context,
        }
        return TemplateResponse(request, f"admin/django_jobgroups/{template}", context)

    def write_history(
        self, request: HttpRequest, entries: Iterable[tuple[object, object, str]], flag: int
    ) -> None:
        """Add an entry for each id, label and message."""
        content_type = get_content_type_for_model(self.model)
        LogEntry.objects.bulk_create(
            LogEntry(
                user_id=request.user.pk,
                content_type_id=content_type.pk,
                object_id=None if pk is None else str(pk),
                object_repr=str(label)[:200],
                action_flag=flag,
                change_message=message,
            )
            for pk, label, message in entries
        )

    def write_bulk_history(
        self, request: HttpRequest, sample: Sequence[Any], label: str, message: str, flag: int
    ) -> None:
        """An entry for each object or, if there are very many, one under ``label`` for all."""
        if len(sample) <= MAX_HISTORY_ENTRIES:
            self.write_history(request, [(obj.pk, obj, message) for obj in sample], flag)
        else:
            where = _("Chosen at %s") % storable(request.get_full_path())
            self.write_history(request, [(None, label, f"{message} {where}")], flag)

    def history_sample(self, chosen: QuerySet[Any]) -> list[Any]:
        return list(chosen.order_by().only("name")[: MAX_HISTORY_ENTRIES + 1])


class ReadOnlyAdmin(BaseAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class PageAdmin(ReadOnlyAdmin):
    """One page, in the place of its model's list."""

    def show(self, request: HttpRequest, **context: Any) -> HttpResponse:
        raise NotImplementedError

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view", JobRecord) or self.may(request, "view", JobGroup)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if str(url.name).endswith("_changelist")]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.show(request, **(extra_context or {}))


class SteadyList(ChangeList):
    """A page that an action has emptied gives way to the last. Django would drop the filters."""

    def get_results(self, request: HttpRequest) -> None:
        try:
            super().get_results(request)
        except IncorrectLookupParameters:
            self.page_num = Paginator(self.queryset, self.list_per_page).num_pages
            super().get_results(request)


class SkinnedActionForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # django-unfold shows its Run button only once this has told it of a choice.
        self.fields["action"].widget.attrs.update({"x-model": "action", "class": "jg-action"})


class OperatorAdmin(ReadOnlyAdmin):
    """An object's page runs the same actions as the list, under the same permissions."""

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

    def keeping_filters(self, request: HttpRequest, url: str) -> str:
        """So that the way back leads to the list as it was."""
        filters: Any = {"preserved_filters": self.get_preserved_filters(request), "opts": self.opts}
        return add_preserved_filters(filters, url)

    def page_after_action(self, request: HttpRequest, obj: Any) -> str:
        """The object's page if it is still there, else the list."""
        if self.get_queryset(request).filter(pk=obj.pk).exists():
            return self.url("change", obj.pk)
        return self.url("changelist")

    def confirm(
        self, request: HttpRequest, action: str, chosen: Any, describe: Describe, act: Act
    ) -> TemplateResponse | None:
        """Ask, on a page that posts the same action again, and act on the answer."""
        context = Confirmation(request, action, chosen, describe, act).respond()
        if context is None:
            return None
        object_id = object_id_in(request)
        back = request.get_full_path()
        if object_id:
            back = self.keeping_filters(request, self.url("change", object_id))
        return self.render(request, "confirm.html", original=context["title"], back=back, **context)

    def _find(self, request: HttpRequest, object_id: str) -> Any:
        obj = self.get_object(request, object_id)
        if not self.has_view_permission(request, obj):
            raise PermissionDenied
        return obj

    def _missing(self, request: HttpRequest) -> HttpResponse:
        if REFRESH_HEADER in request.headers:
            raise Http404
        self.message_user(request, self.missing_message(), messages.WARNING)
        return HttpResponseRedirect(self.keeping_filters(request, self.url("changelist")))

    def _require_action(self, request: HttpRequest, name: str) -> None:
        if name not in self.get_actions(request) or name not in (self.actions or ()):
            raise PermissionDenied

    def _act_on(self, request: HttpRequest, obj: Any, action: str) -> HttpResponse:
        self._require_action(request, action)
        chosen = self.get_queryset(request).filter(pk=obj.pk)
        response: HttpResponse | None = getattr(self, action)(request, chosen)
        return response or HttpResponseRedirect(
            self.keeping_filters(request, self.page_after_action(request, obj))
        )


def keep_messages_from_refresh(request: HttpRequest) -> dict[str, Any]:
    """A refresh in the background must not use up the messages meant for the next page."""
    return {"messages": ()} if REFRESH_HEADER in request.headers else {}
