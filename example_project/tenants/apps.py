from django.apps import AppConfig


class TenantsConfig(AppConfig):
    name = "example_project.tenants"

    def ready(self) -> None:
        from example_project.tenants import reporting  # noqa: F401  (connects its receiver)
