import time
from subprocess import Popen

from django.core.management.base import CommandError
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from example_project.catalog.models import CatalogImport

REFRESH_SECONDS = 0.1


def watch(catalog_import: CatalogImport, worker: Popen[bytes]) -> None:
    """Show a bar for each stage until the import has completed, or cannot."""
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "jobs", TimeElapsedColumn())
    with Progress(*columns) as display:
        bars = {
            stage.pk: display.add_task(stage.name, total=None) for stage in catalog_import.stages()
        }
        while True:
            catalog_import.refresh_from_db()
            stages = catalog_import.stages()
            for stage in stages:
                progress = stage.progress()
                display.update(bars[stage.pk], total=progress.total, completed=progress.succeeded)
                if stage.state == "cancelled":
                    raise CommandError(f"The stage {stage.name} was cancelled.")
                if progress.failed:
                    raise CommandError(f"Failed jobs hold the stage {stage.name}.")
            if stages[-1].state == "completed" and not catalog_import.is_unfinished:
                return
            if worker.poll() is not None:
                raise CommandError(f"The worker exited with status {worker.returncode}.")
            time.sleep(REFRESH_SECONDS)
