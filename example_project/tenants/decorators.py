from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from example_project.tenants.context import tenant
from example_project.tenants.models import Organization

View = Callable[..., HttpResponse]


def tenant_required(view: View) -> View:
    """Ask for a login, and run the view as the user's organization."""

    @wraps(view)
    def view_as_tenant(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        organization = Organization.objects.filter(membership__user=request.user.pk).first()
        if organization is None:
            return render(request, "tenants/no_organization.html", status=403)
        with tenant(organization):
            return view(request, **kwargs)

    return login_required(view_as_tenant)
