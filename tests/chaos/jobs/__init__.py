from django.dispatch import receiver

from django_jobgroups.signals import worker_started
from tests.chaos import pulse
from tests.chaos.jobs.limited import Call, LoneCall
from tests.chaos.jobs.long import AsyncResume, Dawdle, Resume
from tests.chaos.jobs.members import End, SlowWork, Work
from tests.chaos.jobs.trees import Branch, Leaf
from tests.chaos.jobs.ungrouped import Keyed, Linger, Overrun, Probe

__all__ = [
    "AsyncResume",
    "Branch",
    "Call",
    "Dawdle",
    "End",
    "Keyed",
    "Leaf",
    "Linger",
    "LoneCall",
    "Overrun",
    "Probe",
    "Resume",
    "SlowWork",
    "Work",
]


@receiver(worker_started)
def _start_pulse(**kwargs: object) -> None:
    pulse.start()
