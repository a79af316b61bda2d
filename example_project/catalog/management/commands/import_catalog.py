from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from example_project.catalog.importing import start_import
from example_project.catalog.reader import CatalogError, read_catalog
from example_project.tenants.models import Organization


class Command(BaseCommand):
    help = "Queue the import of a CSV file, for a jobworker to run."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("organization", help="its name; a new one is created")
        parser.add_argument("file", type=Path)

    def handle(self, *, organization: str, file: Path, **options: Any) -> None:
        try:
            rows = read_catalog(file)
        except CatalogError as error:
            raise CommandError(error) from error
        owner, _ = Organization.objects.get_or_create(name=organization)
        start_import(owner, file.name, rows)
        self.stdout.write(f"Queued {len(rows):,} products.")
