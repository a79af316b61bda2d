"""Every public way in which a user's text reaches the database, each checked for its effect."""

import random
from datetime import timedelta

from django.db import transaction

from django_jobgroups import (
    Job,
    Limit,
    PermanentError,
    controls,
    current_job,
    enqueue_many,
    stats,
)
from django_jobgroups.models import JobGroup, JobRecord, Override, Pause, Schedule

# In each text, so that it can be recognised however it was quoted.
MARKER = "zq9"
PIECES = [
    *("'", "''", '"', "\\", "\\'", ";", "; SELECT 1/0; --", "--", "$$", "$1", "?", "E'"),
    *("%", "%%", "%s", "%(id)s", "%(selection)s", "{", "}", "{selection}", "\n", "\t", "\\N"),
    *("\\u0000", "\\.", "NULL", " x ", "é", "Smith; Sons", "(", ")", "SET ROLE NONE"),
]
TOMORROW = timedelta(days=1)


def awkward_texts(count):
    draw = random.Random(1)
    # Between them, the first few hold every piece.
    hands = [PIECES[start::4] for start in range(4)]
    hands += [draw.choices(PIECES, k=draw.randint(1, 8)) for _ in range(count - 4)]
    return [f"{n}{MARKER}{''.join(hand)}{MARKER}" for n, hand in enumerate(hands)]


class Echo(Job):
    """Passes its text through all that an attempt can store."""

    text: str
    fails: bool = False

    class Meta:
        keep_result = True

    def perform(self) -> list[str]:
        job = current_job()
        job.report_progress(1, 2, self.text)
        job.save_checkpoint({self.text: self.text})
        if self.fails:
            raise PermanentError(self.text)
        with transaction.atomic():
            job.save_checkpoint([*job.checkpoint])
            return [self.text, *job.checkpoint]


class AtomicEcho(Echo):
    class Meta:
        atomic = True


def start_echoes(text):
    """Return a group whose jobs are ready to run."""
    options = {"name": text, "key": text, "failure_policy": "continue"}
    with JobGroup.objects.open(**options, on_completion_job=Echo(text=text)) as group:
        group.enqueue(Echo(text=text), queue=text)
        group.enqueue_many([AtomicEcho(text=text)], limit=Limit(text, rate="100/s"))
        group.enqueue(Echo(text=text, fails=True))
    return group


def check_echoes(group, text):
    group.refresh_from_db()
    assert (group.state, group.name, group.key) == ("completed", text, text)
    assert list(group.results()) == [[text, text]] * 2
    failure = group.failures().get()
    assert (text in failure.last_error, failure.progress.message) == (True, text)
    assert text in failure.history().get().traceback


def use_every_entry(text):
    """None of the jobs gets to run, so a worker can be up."""
    for use in (_single_jobs, _many_jobs, _groups, _controls, _schedules):
        use(text)


def _single_jobs(text):
    options = {"queue": text, "unique_key": text, "run_after": TOMORROW, "limit": Limit(text)}
    first = Echo(text="").enqueue(**options)
    assert Echo(text="").enqueue(**options) == first
    assert Echo(text=text).enqueue(**options, replace=True) == first
    assert stats(exact=True)["queues"][text]["scheduled"] == 1
    assert JobRecord.objects.filter(unique_key=text, queue__contains=text).cancel() == 1


def _many_jobs(text):
    controls.pause(queue=text)
    for count in (2, 101):
        enqueue_many([Echo(text=text)] * count, queue=text, run_after=TOMORROW)
    jobs = JobRecord.objects.filter(queue=text).extra(where=["'%%' <> %s"], params=[text])
    assert (jobs.run_now(), jobs.filter(queue__startswith=text).delete()[0]) == (103, 103)
    assert controls.resume(queue=text)


def _groups(text):
    group = JobGroup.objects.create(name=text, key=text, blocked=True)
    child = JobGroup.objects.create(name=text, parent=group)
    member = child.enqueue(Echo(text=text), limit=Limit(text))
    keyed = JobRecord.objects.filter(limit_key=text, pk=member.pk)
    for retry in (keyed.retry, lambda: group.retry_failed(among=keyed)):
        keyed.update(state="failed")
        retry()
        assert not group.failures()
    assert JobGroup.objects.filter(pk=group.pk, key=text).with_descendants().count() == 2
    assert group.cancel(text)
    assert JobGroup.objects.get(pk=group.pk).cancel_reason == text


def _controls(text):
    for scope in ("queue", "key", "job"):
        controls.pause(**{scope: text}, reason=text, by=text)
        assert Pause.objects.filter(target=text, reason=text, set_by=text).count() == 1
        assert controls.resume(**{scope: text})
    controls.set_limit(key=text, concurrency=1, reason=text, by=text)
    assert Override.objects.get(target=text).reason == text
    assert controls.clear_limit(key=text)


def _schedules(text):
    fields = {"job": Echo._definition.options.name, "arguments": {"text": text}, "queue": text}
    assert Schedule.objects.create(name=text, every=TOMORROW, **fields).delete()[0] == 1
