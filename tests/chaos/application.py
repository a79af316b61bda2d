"""What an application and its operators do meanwhile. Each step may meet an outage."""

import time
from contextlib import suppress
from random import Random

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from django_jobgroups import GroupClosed
from django_jobgroups.models import JobGroup, JobRecord
from tests.chaos.jobs import Call, End, SlowWork, Work
from tests.chaos.jobs.limited import limit_of
from tests.chaos.models import NO_GROUP, Deed, Effect, Pause

POLICIES = ["hold", "cancel", "continue"]

# So many groups in a row share their keys, which keeps each key's backlog short.
GROUPS_PER_KEY = 10
# Each kind of key, with the number of its jobs that come at once outside the groups.
BURSTS = {"turns": 5, "tenant": 25, "quota": 20, "ordered": 12, "snoozing": 6}

AWAITS_RETRY = Q(state="failed", group=None, error_type__endswith=".PermanentError")


def create_group(seed: int, number: int) -> None:
    name = f"{seed}-{number}"
    dice = Random(name)
    max_concurrency = dice.randint(1, 3) if number % 20 == 1 else None
    queue = "limited" if number % 25 == 7 else "default"
    kind = SlowWork if max_concurrency else Work
    earlier = [f"{seed}-{number - dice.randint(1, 10)}" for _ in range(dice.randint(1, 2))]
    with transaction.atomic():
        group = JobGroup.objects.create(
            key=name,
            name=dice.choices(["leave", "block", "cancel"], [75, 20, 5])[0],
            blocked=dice.random() < 0.05,
            failure_policy=POLICIES[number % 3],
            max_concurrency=max_concurrency,
            after=JobGroup.objects.filter(key__in=earlier) if number % 4 == 2 else None,
            on_completion_job=End(state="completed"),
            on_cancellation_job=End(state="cancelled"),
        )
        jobs = (kind(path=f"{name}/{n}", lane=queue) for n in range(dice.randint(0, 62)))
        Deed.objects.create(group_id=group.pk, enqueued=group.enqueue_many(jobs, queue=queue))
        # With the group, so that no ordered job is older than one of an earlier stage.
        if max_concurrency or dice.random() < 0.3:
            kinds = ["ordered"] * 4 if max_concurrency else []
            _add_calls(group, name, number, kinds + dice.choices(list(BURSTS), k=6))
        if number % 10:  # The others stay open for latecomers.
            group.mark_queueing_complete()
    if number % 2 == 0:
        burst = list(BURSTS)[number // 2 % len(BURSTS)]
        _add_calls(None, f"{name}-alone", number, [burst] * BURSTS[burst])


@transaction.atomic
def _add_calls(group: JobGroup | None, name: str, number: int, kinds: list[str]) -> None:
    """A key's jobs are spread over queues and priorities, and so over several lanes."""
    dice = Random(f"{name}/calls")
    for n, kind in enumerate(kinds):
        queue = "limited" if dice.random() < 0.2 else "default"
        snoozes = kind == "snoozing" and dice.random() < 0.3
        job = Call(path=f"{name}/call-{n}", lane=queue, snoozes=snoozes)
        limit = limit_of(kind, number // GROUPS_PER_KEY)
        priority = dice.choice([0, 2, 2])  # Priority 1 marks a slow claim.
        if group:
            group.enqueue(job, queue=queue, priority=priority, limit=limit)
        else:
            job.enqueue(queue=queue, priority=priority, limit=limit)
    Deed.objects.create(group_id=group.pk if group else NO_GROUP, enqueued=len(kinds))


def add_latecomers(dice: Random) -> None:
    """Add to open groups, and keep the transaction open while the operator closes them."""
    with transaction.atomic():
        for group in _about_to_end():
            with suppress(GroupClosed):
                group.enqueue(Work(path=f"{group.key}/{dice.getrandbits(64)}", lane="default"))
                Deed.objects.create(group_id=group.pk, enqueued=1)
        time.sleep(dice.uniform(0.1, 0.6))


def operate(dice: Random) -> None:
    """Close, block, unblock and cancel groups as their names say, and deal with failures."""
    active = JobGroup.objects.filter(state="active").exclude(name="fault")
    for group in _about_to_end():
        if dice.random() < 0.4:
            group.mark_queueing_complete()
    for group in active.filter(blocked=True):
        if dice.random() < 0.4:
            unblock(group)
    has_begun = Exists(Effect.objects.filter(group_id=OuterRef("pk")))
    for group in active.filter(has_begun, name__in=["block", "cancel"]):
        interrupt(group, cause=group.name)
        JobGroup.objects.filter(pk=group.pk).update(name="leave")
    failed = JobRecord.objects.filter(state="failed")
    for group in active.filter(failure_policy="hold", pk__in=failed.values("group")):
        _mend(group) if dice.random() < 0.5 else _discard_failed(group)
    JobRecord.objects.filter(AWAITS_RETRY).retry()
    time.sleep(0.2)


@transaction.atomic
def interrupt(group: JobGroup, cause: str) -> None:
    # Before the group's own callbacks, so that the pause begins right after the commit.
    transaction.on_commit(lambda: Pause.objects.create(group_id=group.pk, cause=cause))
    has_changed = group.block() if cause == "block" else group.cancel("The operator's wish.")
    transaction.set_rollback(not has_changed)


def unblock(group: JobGroup) -> None:
    Pause.objects.filter(group_id=group.pk, cause="block", until=None).update(until=Now())
    group.unblock()


def _about_to_end() -> QuerySet[JobGroup]:
    """The groups that wait only to be marked queueing complete."""
    members = JobRecord.objects.filter(group=OuterRef("pk"), state__in=["ready", "held", "running"])
    return JobGroup.objects.filter(~Exists(members), state="active", queueing_complete=False)


@transaction.atomic
def _mend(group: JobGroup) -> None:
    Deed.objects.create(group_id=group.pk, is_mended=True)
    group.retry_failed()


@transaction.atomic
def _discard_failed(group: JobGroup) -> None:
    Deed.objects.create(group_id=group.pk, discarded=group.discard_failed())
