from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from django_jobgroups import status
from django_jobgroups.models import JobGroup
from example_project.catalog.models import CatalogImport, Notification
from example_project.tenants.context import current_organization
from example_project.tenants.decorators import tenant_required

RECENT_IMPORTS = 20


@require_safe
@tenant_required
def list_imports(request: HttpRequest) -> HttpResponse:
    newest_first = CatalogImport.objects.order_by("-pk")
    imports = newest_first.filter(
        Q(pk__in=newest_first[:RECENT_IMPORTS]) | Q(status=CatalogImport.Status.UNFINISHED)
    )
    # The oldest group with a key comes last and wins, as in `CatalogImport.group()`.
    roots = JobGroup.objects.filter(key__in=[each.group_key for each in imports]).order_by("-pk")
    tokens = {root.key: root.token for root in roots}

    context = {
        "organization": current_organization(),
        "imports": [(each, status(tokens.get(each.group_key, ""))) for each in imports],
        "any_unfinished": any(each.is_unfinished for each in imports),
        "notifications": Notification.objects.order_by("-pk")[:3],
    }
    return render(request, "catalog/imports.html", context)


@require_POST
@tenant_required
def cancel_import(request: HttpRequest, pk: int) -> HttpResponse:
    catalog_import = get_object_or_404(CatalogImport.objects, pk=pk)
    catalog_import.cancel(reason=f"Cancelled by {request.user}")
    return redirect(reverse("imports", fragment=f"import-{pk}"))
