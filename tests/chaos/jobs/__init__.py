from django.dispatch import receiver

from django_jobgroups.signals import worker_started
from tests.chaos import pulse
from tests.chaos.jobs.limited import Call, LoneCall
from tests.chaos.jobs.long import AsyncResume, Dawdle, Resume
from tests.chaos.jobs.members import End, SlowWork, Work
from tests.chaos.jobs.quick import AsyncQuick, Quick, QuickWithInstance
from tests.chaos.jobs.single import Debounced, Once, Tick, WriteAsTenant
from tests.chaos.jobs.trees import Branch, Leaf
from tests.chaos.jobs.ungrouped import Keyed, Linger, Overrun, Probe

__all__ = [
    "AsyncQuick",
    "AsyncResume",
    "Branch",
    "Call",
    "Dawdle",
    "Debounced",
    "End",
    "Keyed",
    "Leaf",
    "Linger",
    "LoneCall",
    "Once",
    "Overrun",
    "Probe",
    "Quick",
    "QuickWithInstance",
    "Resume",
    "SlowWork",
    "Tick",
    "Work",
    "WriteAsTenant",
]


@receiver(worker_started)
def _start_pulse(**kwargs: object) -> None:
    pulse.start()
