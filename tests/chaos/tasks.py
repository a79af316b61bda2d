from typing import TYPE_CHECKING

from tests.chaos.jobs.quick import note_start

if TYPE_CHECKING:
    from django.tasks import task
else:
    from tests.backend.framework import task


@task
def quick(number: int) -> int:
    note_start()
    return number
