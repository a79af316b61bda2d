from django_jobgroups.claiming import statements, surveys
from django_jobgroups.execution.completer import complete
from django_jobgroups.execution.outcomes import SUCCEEDED, ErrorReport, Failed, Released
from django_jobgroups.models import JobGroup
from tests.testapp.jobs import Note


def filled(*jobs, name="group", **options):
    """A group with these jobs and callbacks that note its end, marked queueing complete."""
    with JobGroup.objects.open(name=name, **callbacks(name), **options) as group:
        group.enqueue_many(jobs)
    return group


def callbacks(name="group"):
    return {
        "on_completion_job": Note(label=f"{name} completed"),
        "on_cancellation_job": Note(label=f"{name} cancelled"),
    }


def state(group):
    return JobGroup.objects.get(pk=group.pk).state


def counts(group):
    """Total, succeeded, failed, cancelled and pending."""
    progress = group.progress()
    return progress.total, progress.succeeded, progress.failed, progress.cancelled, progress.pending


def claim_members(group, size=100):
    """Claim as a worker does, for tests that must choose the moment of each finish."""
    own = [lane for lane in surveys.survey(None, quarantined=False) if lane.group_id == group.pk]
    return [c for lane in own for c in statements.claim([(lane, size)], None, quarantined=False)]


OOPS = ErrorReport("Oops", "")
FAILED = Failed(OOPS)
RELEASED = Released(has_started=True)


def finish(claims, outcome=SUCCEEDED):
    """Write outcomes as a worker does, and return how many took effect."""
    return complete((claim, outcome) for claim in claims)
