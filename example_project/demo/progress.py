import time
from subprocess import Popen

from django.core.management.base import CommandError
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from example_project.catalog.models import CatalogImport

REFRESH_SECONDS = 0.1


def watch(catalog_import: CatalogImport, worker: Popen[bytes]) -> None:
    """Show a bar for each stage until the import has completed, or cannot."""
    root = catalog_import.group()
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "jobs", TimeElapsedColumn())
    with Progress(*columns) as display:
        bars = {stage.pk: display.add_task(stage.name, total=None) for stage in root.children()}
        while catalog_import.is_unfinished:
            time.sleep(REFRESH_SECONDS)
            catalog_import.refresh_from_db()
            for stage in root.children().with_progress():
                progress = stage.progress()
                display.update(bars[stage.pk], total=progress.total, completed=progress.succeeded)
                if progress.failed:
                    raise CommandError(f"Failed jobs hold the stage {stage.name}.")
            if worker.poll() is not None:
                raise CommandError(f"The worker exited with status {worker.returncode}.")
    if catalog_import.status == CatalogImport.Status.CANCELLED:
        raise CommandError("The import was cancelled.")
