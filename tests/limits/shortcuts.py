from datetime import timedelta

from django_jobgroups import Job, Limit, Snooze, current_job, enqueue_many
from django_jobgroups.models import JobRecord
from tests.support.internals import statements, surveys
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes

ORDERED = Limit("a", ordered=True)


def add(limit, *labels, **options):
    enqueue_many((Note(label=str(label)) for label in labels), limit=limit, **options)


def claim_all(size=100):
    """What an eager worker would get just now."""
    return [
        claim
        for lane in surveys.survey(None, quarantined=False)
        for claim in statements.claim([(lane, size)], None, quarantined=False)
    ]


def labels_of(claims):
    return sorted(Note._definition.arguments.load(claim.arguments).label for claim in claims)


def states():
    return list(JobRecord.objects.order_by("pk").values_list("state", flat=True))


class Throttled(Job):
    """Its first start meets a 429."""

    class Meta:
        atomic = True

    def on_before(self):
        note("asked")

    def perform(self):
        if len(notes("asked")) == 1:
            raise Snooze(timedelta(hours=1), whole_key=True)
        note(f"answered {current_job().attempt}")
