from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _


class JobGroupsConfig(AppConfig):
    name = "django_jobgroups"
    verbose_name = _("Background jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_jobgroups import checks  # noqa: F401

        autodiscover_modules("jobs")
