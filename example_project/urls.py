from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.contrib.staticfiles.views import serve
from django.urls import path

from example_project.catalog import views

urlpatterns = [
    path("", views.list_imports, name="imports"),
    path("imports/<int:pk>/cancel/", views.cancel_import, name="cancel-import"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
    # The example has no web server in front of it, and DEBUG is off.
    path("static/<path:path>", serve, {"insecure": True}),
]
