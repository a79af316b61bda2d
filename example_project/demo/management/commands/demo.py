import secrets
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.core.servers import basehttp
from django.core.wsgi import get_wsgi_application
from django.db import OperationalError

from example_project.catalog.importing import start_import
from example_project.catalog.models import catalog_size
from example_project.catalog.reader import CatalogError, Row, read_catalog
from example_project.demo.jobs import counting_stock, take_orders
from example_project.demo.progress import watch
from example_project.demo.sample import sample_catalog
from example_project.demo.worker import running_worker
from example_project.tenants.context import tenant
from example_project.tenants.models import Membership, Organization

LOOPBACK = "127.0.0.1"
USERNAME = "demo"


class Command(BaseCommand):
    help = "Import a product catalog in stages, through real jobworker processes."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", nargs="?", type=Path, help="default: a generated catalog")
        parser.add_argument(
            "--admin", action="store_true", help="leave the import blocked and serve the admin"
        )
        parser.add_argument("--port", type=int, default=0, help="for --admin; default: a free one")

    def handle(self, *, file: Path | None, admin: bool, port: int, **options: Any) -> None:
        try:
            rows = read_catalog(file) if file else sample_catalog()
        except CatalogError as error:
            raise CommandError(error) from error

        # Unwind as for Ctrl-C, so that the worker and the database are stopped.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        file = file or Path("Sample furniture.csv")
        try:
            call_command("migrate", verbosity=0)
            organization, _ = Organization.objects.get_or_create(name=file.stem)
            if admin:
                self.serve_blocked_import(organization, file.name, rows, port)
            else:
                self.run_import(organization, file.name, rows)
        except OperationalError as error:
            raise CommandError(f"Cannot use the database: {error}") from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted. The next worker will run what is queued.") from None

    def run_import(self, organization: Organization, file_name: str, rows: list[Row]) -> None:
        with running_worker() as worker:
            watch(start_import(organization, file_name, rows), worker)
        with tenant(organization):
            self.stdout.write(f"In the database: {catalog_size()}.")

    def serve_blocked_import(
        self, organization: Organization, file_name: str, rows: list[Row], port: int
    ) -> None:
        with (
            self.bind(port) as server,
            counting_stock(),
            running_worker(),
            suppress(KeyboardInterrupt),
        ):
            start_import(organization, file_name, rows, blocked=True)
            self.invite(organization, f"http://{LOOPBACK}:{server.server_port}")
            threading.Thread(target=server.serve_forever, daemon=True).start()
            while True:
                take_orders()
                time.sleep(1)

    def bind(self, port: int) -> basehttp.WSGIServer:
        try:
            server = basehttp.ThreadedWSGIServer((LOOPBACK, port), basehttp.WSGIRequestHandler)
        except (OSError, OverflowError) as error:
            raise CommandError(f"Cannot listen on port {port}: {error}") from error
        server.set_app(get_wsgi_application())
        return server

    def invite(self, organization: Organization, address: str) -> None:
        password = secrets.token_urlsafe(12)
        user, _ = User.objects.get_or_create(
            username=USERNAME, defaults={"is_staff": True, "is_superuser": True}
        )
        user.set_password(password)
        user.save()
        Membership.objects.update_or_create(user=user, defaults={"organization": organization})
        self.stdout.write(
            "An import is waiting: unblock the group Import in the admin, and watch it run.\n\n"
            f"  Admin:     {address}/admin/django_jobgroups/jobgroup/\n"
            f"  Charts:    {address}/admin/django_jobgroups/worker/\n"
            f"  Imports:   {address}/\n"
            f"  Username:  {USERNAME}\n"
            f"  Password:  {password}\n\n"
            "Press Ctrl-C to stop."
        )
        self.stdout.flush()
