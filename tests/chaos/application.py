"""What an application and its operators do meanwhile. Each step may meet an outage."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from django_jobgroups import GroupClosed, Job
from django_jobgroups.backend import as_job
from django_jobgroups.models import JobGroup, JobRecord
from tests.chaos import tasks, tenants
from tests.chaos.jobs import (
    AsyncQuick,
    AsyncResume,
    Branch,
    Call,
    Dawdle,
    End,
    Leaf,
    Quick,
    QuickWithInstance,
    Resume,
    SlowWork,
    Work,
)
from tests.chaos.jobs.limited import FURTHER_LIMITS, limit_of
from tests.chaos.jobs.trees import open_children
from tests.chaos.models import NO_GROUP, Deed, Effect, Exit, Pause

POLICIES = ["hold", "cancel", "continue"]
MOST_QUICK_JOBS = 420

# So many groups in a row share their keys, which keeps each key's backlog short.
GROUPS_PER_KEY = 10
# Each kind of key, with the number of its jobs that come at once outside the groups.
BURSTS = {"turns": 5, "tenant": 25, "quota": 20, "ordered": 12, "snoozing": 6}

# What the operator does to the root of each tree, in turn.
TREE_FATES = ["block", "interrupt", "leave", "block", "cancel", "leave", "leave"]
LONG_JOBS = [f"{job.__module__}.{job.__name__}" for job in (Dawdle, Resume, AsyncResume)]
LEAF = f"{Leaf.__module__}.{Leaf.__name__}"

AWAITS_RETRY = Q(state="failed", group=None, error_type__endswith=".PermanentError")


def create_group(seed: int, number: int) -> None:
    name = f"{seed}-{number}"
    dice = Random(name)
    max_concurrency = dice.randint(1, 3) if number % 20 == 1 else None
    queue = "limited" if number % 25 == 7 else "default"
    kind = SlowWork if max_concurrency else Work
    earlier = [f"{seed}-{number - dice.randint(1, 10)}" for _ in range(dice.randint(1, 2))]
    fate = dice.choices(["leave", "block", "cancel"], [75, 20, 5])[0]
    is_tree = number % 5 == 3
    with transaction.atomic(), tenants.acting_for(Random(f"{name}/tenant").choice(tenants.TENANTS)):
        group = JobGroup.objects.create(
            key=name,
            name=TREE_FATES[number // 5 % len(TREE_FATES)] if is_tree else fate,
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
        if is_tree:
            branches = (Branch(path=f"{name}/branch-{n}", lane="default") for n in range(2))
            Deed.objects.create(group_id=group.pk, enqueued=group.enqueue_many(branches))
            open_children(group, f"{name}/start", depth=1)
        if not max_concurrency:
            _add_quick_jobs(group, Random(f"{name}/quick"))
        if number % 10:  # The others stay open for latecomers.
            group.mark_queueing_complete()
    if number % 2 == 0:
        burst = list(BURSTS)[number // 2 % len(BURSTS)]
        _add_calls(None, f"{name}-alone", number, [burst] * BURSTS[burst])


def _add_quick_jobs(group: JobGroup, dice: Random) -> None:
    deed = Deed.objects.create(group_id=group.pk, enqueued=dice.randint(0, MOST_QUICK_JOBS))
    kinds: list[Callable[..., Job]] = [
        Quick,
        AsyncQuick,
        lambda number: as_job(tasks.quick, number),
        partial(QuickWithInstance, deed=deed),
    ]
    chosen = dice.choices(kinds, [50, 20, 27, 3], k=deed.enqueued)
    group.enqueue_many(kind(number=number) for number, kind in enumerate(chosen))


@transaction.atomic
def _add_calls(group: JobGroup | None, name: str, number: int, kinds: list[str]) -> None:
    """A key's jobs are spread over queues and priorities, and so over several lanes."""
    dice = Random(f"{name}/calls")
    for n, kind in enumerate(kinds):
        queue = "limited" if dice.random() < 0.2 else "default"
        snoozes = kind == "snoozing" and dice.random() < 0.3
        job = Call(path=f"{name}/call-{n}", lane=queue, snoozes=snoozes)
        limit = [limit_of(kind, number // GROUPS_PER_KEY), *dice.choice(FURTHER_LIMITS)]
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
            owner = json.loads(group.metadata or "{}").get("tenant")
            with suppress(GroupClosed), tenants.acting_for(owner):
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
    # A tree's turn comes when a long job runs in it, so that there is something to interrupt.
    is_flat = ~Exists(JobGroup.objects.filter(parent=OuterRef("pk"))) & Q(parent=None)
    long_jobs = JobRecord.objects.filter(state="running", name__in=LONG_JOBS)
    is_due = (is_flat & has_begun) | Q(pk__in=_groups_above(long_jobs))
    for group in active.filter(is_due).exclude(name="leave"):
        interrupt(group, cause=group.name)
        JobGroup.objects.filter(pk=group.pk).update(name="leave")
    failed = JobRecord.objects.filter(state="failed")
    for group in active.filter(failure_policy="hold", pk__in=_groups_above(failed)):
        group.retry_failed() if dice.random() < 0.5 else _discard_failed(group)
    JobRecord.objects.filter(AWAITS_RETRY).retry()
    time.sleep(0.2)


def cancel_jobs(dice: Random) -> None:
    """Cancel a share of the trees' jobs. A quick one may be just about to commit."""
    jobs = JobRecord.objects.annotate(lot=F("pk") % 20).filter(is_cancelled=False)
    long_ones = Q(name__in=LONG_JOBS, state="running", lot__lt=5)
    for job in jobs.filter(long_ones | Q(name=LEAF, lot=0) | Q(name=LEAF, state="running")):
        with transaction.atomic():
            # A retry of its group may have moved the job to a successor meanwhile.
            current = (
                JobRecord.objects.select_for_update(skip_locked=True).filter(pk=job.pk).first()
            )
            if current and current.cancel():
                Exit.objects.create(
                    group_id=current.group_id or 0, job_id=job.pk, cause="cancelled"
                )
    time.sleep(dice.uniform(0.1, 0.4))


@transaction.atomic
def interrupt(group: JobGroup, cause: str) -> None:
    # Before the group's own callbacks, so that the pause begins right after the commit.
    transaction.on_commit(lambda: Pause.objects.create(group_id=group.pk, cause=cause))
    if cause == "block":
        has_changed = group.block()
    else:
        has_changed = group.cancel("The operator's wish.", interrupt=cause == "interrupt")
    transaction.set_rollback(not has_changed)


def unblock(group: JobGroup) -> None:
    Pause.objects.filter(group_id=group.pk, cause="block", until=None).update(until=Now())
    group.unblock()


def _about_to_end() -> QuerySet[JobGroup]:
    """The groups that wait only to be marked queueing complete."""
    members = JobRecord.objects.filter(group=OuterRef("pk"), state__in=["ready", "held", "running"])
    return JobGroup.objects.filter(~Exists(members), state="active", queueing_complete=False)


def _groups_above(jobs: QuerySet[JobRecord]) -> set[int]:
    """The jobs' groups, and their ancestors."""
    places = jobs.filter(group__isnull=False).values_list("group__path", "group")
    return {int(pk) for path, own in places for pk in f"{path}{own}".split("/")}


@transaction.atomic
def _discard_failed(group: JobGroup) -> None:
    Deed.objects.create(group_id=group.pk, discarded=group.discard_failed())
