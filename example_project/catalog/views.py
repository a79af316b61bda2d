from collections import defaultdict

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from django_jobgroups.models import JobGroup
from example_project.catalog.models import CatalogImport, Notification
from example_project.tenants.context import current_organization
from example_project.tenants.decorators import tenant_required


@require_safe
@tenant_required
def list_imports(request: HttpRequest) -> HttpResponse:
    imports = CatalogImport.objects.order_by("-pk")[:20]
    keys = [each.group_key for each in imports]
    stages = defaultdict(list)
    for group in JobGroup.objects.with_progress().filter(key__in=keys).order_by("pk"):
        stages[group.key].append(group)

    context = {
        "organization": current_organization(),
        "imports": [(each, stages[each.group_key]) for each in imports],
        "any_unfinished": any(each.is_unfinished for each in imports),
        "notifications": Notification.objects.order_by("-pk")[:3],
    }
    return render(request, "catalog/imports.html", context)


@require_POST
@tenant_required
def cancel_import(request: HttpRequest, pk: int) -> HttpResponse:
    catalog_import = get_object_or_404(CatalogImport.objects, pk=pk)
    catalog_import.cancel(reason=f"Cancelled by {request.user}")
    return redirect("imports")
