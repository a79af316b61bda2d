"""What all the pages share."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.contrib.admin.helpers import ActionForm
from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import IncorrectLookupParameters, get_content_type_for_model
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth import get_permission_codename
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import router
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from django_jobgroups.admin.confirmation import Act, Confirmation, Describe
from django_jobgroups.admin.consequences import of_all_matching
from django_jobgroups.carriers.schemas import is_in_a_tenants_schema
from django_jobgroups.db import database, encoding
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

REFRESH_HEADER = "X-Jobgroups-Refresh"
# In an action's address, the page that its button was on.
BACK_VAR = "back"
MAX_HISTORY_ENTRIES = 100


def object_id_in(request: HttpRequest) -> str | None:
    """The id in the address of an object's page; None on a list."""
    return request.resolver_match.kwargs.get("object_id") if request.resolver_match else None


def is_on_all_matching(request: HttpRequest) -> bool:
    field = ActionForm.base_fields["select_across"]
    return not object_id_in(request) and bool(field.clean(request.POST.get("select_across")))


def has_permission(request: HttpRequest, codename: str) -> bool:
    """The pages have all tenants' jobs, and in its own schema a tenant grants the permissions."""
    return not is_in_a_tenants_schema() and request.user.has_perm(f"django_jobgroups.{codename}")


class BaseAdmin(ModelAdmin):
    def may(self, request: HttpRequest, verb: str, model: type[Model] | None = None) -> bool:
        opts = (model or self.model)._meta
        return has_permission(request, get_permission_codename(verb, opts))

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view") or self.may(request, "change")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "add")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "change")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "delete")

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

    def keeping_filters(self, request: HttpRequest, url: str) -> str:
        """The URL with the list's filters, so that the way back leads to the list as it was."""
        filters: Any = {"preserved_filters": self.get_preserved_filters(request), "opts": self.opts}
        return add_preserved_filters(filters, url)

    def page_before(self, request: HttpRequest) -> str:
        """The page from which an action was posted, with its filters and tabs."""
        if url_has_allowed_host_and_scheme(back := request.GET.get(BACK_VAR, ""), None):
            return back
        if object_id := object_id_in(request):
            return f"{self.url('change', object_id)}?{request.GET.urlencode()}".removesuffix("?")
        return request.get_full_path()

    def confirm(
        self, request: HttpRequest, action: str, chosen: Any, describe: Describe, act: Act
    ) -> TemplateResponse | None:
        """Ask, on a page that posts the same action again, and act on the answer."""
        context = Confirmation(request, action, chosen, describe, act).respond()
        return None if context is None else self.render_question(request, **context)

    def confirm_if_all(
        self, request: HttpRequest, action: str, chosen: Any, act: Callable[[Any], None]
    ) -> TemplateResponse | None:
        """For an action that destroys nothing, and so asks only when it is on all that match."""
        if not is_on_all_matching(request):
            act(chosen)
            return None
        describe = partial(of_all_matching, getattr(self, action).short_description)
        return self.confirm(request, action, chosen, describe, lambda shown, _jobs: act(shown))

    def render_question(self, request: HttpRequest, **context: Any) -> TemplateResponse:
        back = self.page_before(request)
        return self.render(request, "confirm.html", original=context["title"], back=back, **context)

    def write_history(
        self, request: HttpRequest, entries: Iterable[tuple[object, object, str]], flag: int
    ) -> None:
        """Add an entry for each id, label and message."""
        content_type = get_content_type_for_model(self.model)
        alias = router.db_for_write(LogEntry)
        LogEntry.objects.bulk_create(
            LogEntry(
                user_id=request.user.pk,
                content_type_id=content_type.pk,
                object_id=None if pk is None else str(pk),
                object_repr=encoding.escaped(str(label), alias)[:200],
                action_flag=flag,
                change_message=encoding.escaped(message, alias),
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
            where = _("Chosen at %s") % request.get_full_path()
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

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        return {name: [*map(encoding.escaped, values)] for name, values in given.items()}

    def get_results(self, request: HttpRequest) -> None:
        try:
            super().get_results(request)
        except IncorrectLookupParameters:
            self.page_num = Paginator(self.queryset, self.list_per_page).num_pages
            super().get_results(request)


class ShownAtField(forms.DateTimeField):
    """When a form was shown, so that its order cannot undo or repeat a later one."""

    widget = forms.HiddenInput

    def __init__(self) -> None:
        super().__init__(label="", required=False, initial=shown_at)


def shown_at() -> str:
    return database.now().isoformat()


class SkinnedActionForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # django-unfold shows its Run button only once this has told it of a choice.
        self.fields["action"].widget.attrs.update({"x-model": "action", "class": "jg-action"})


def keep_messages_from_refresh(request: HttpRequest) -> dict[str, Any]:
    """Template context that keeps a background refresh from using up the next page's messages."""
    return {"messages": ()} if REFRESH_HEADER in request.headers else {}
