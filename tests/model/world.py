"""The real groups and their model, side by side."""

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import count
from operator import attrgetter
from random import Random

import pytest
from django.db import connection, transaction
from django.db.models import F

from django_jobgroups import GroupClosed
from django_jobgroups.exceptions import ClaimLost
from django_jobgroups.models import JobGroup, JobRecord, KeyBucket
from tests.model import groups as model
from tests.model.groups import PENDING, WAITING
from tests.model.limits import Rules
from tests.support.internals import (
    SUCCEEDED,
    UNSTARTED,
    Cancelled,
    Committed,
    Errored,
    Host,
    JobContext,
    enqueuing_job,
    ledger,
    queries,
    receipts,
    settle_fully,
    waiting,
)
from tests.support.queue import FAILED, OOPS, RELEASED, counts, finish

MOST_GROUPS = 9

LATER = timedelta(days=100)
MOMENT = timedelta(seconds=1)  # A refund can fall short by as long as the claim took.
EXPIRY = timedelta(hours=1)
PASS_TIME = """
    UPDATE jobgroups_job
    SET run_after = run_after - interval '2 hours', expires_at = expires_at - interval '2 hours';
    UPDATE jobgroups_group SET cancel_at = cancel_at - interval '2 hours';
    UPDATE jobgroups_pause SET until = until - interval '2 hours'
"""
REFILL_BUCKETS = """
    UPDATE jobgroups_job SET started_at = started_at - interval '2 hours';
    UPDATE jobgroups_key_bucket
    SET spent_at = spent_at - interval '2 hours', until = until - interval '2 hours'
"""

STATES = {"ready": "due", "held": "due", "scheduled": "later"}


class NothingToDo(Exception):
    pass


def label_in(arguments):
    return json.loads(arguments)["label"]


class World:
    """Each operation acts on the database and on the model. A subclass draws and claims jobs."""

    def __init__(self, seed, seen):
        self.dice, self.seen, self.host = Random(seed), seen, Host()
        self.groups = []
        self.real = {}  # The instance of each of the model's groups.
        self.claims = {}
        self.lost_claims = []
        self.ungrouped = model.Group(None, None, "continue", None)
        self.rules = Rules(self.jobs)
        self.numbers = count(1)

    def jobs(self, *states):
        return [job for group in [*self.groups, self.ungrouped] for job in group.members(*states)]

    def pick(self, choices):
        if not choices:
            raise NothingToDo
        print("   ", choice := self.dice.choice(choices))
        return choice

    def pick_group(self, is_apt=lambda group: True):
        """Now and then one on which the operation should do nothing."""
        apt = [group for group in self.groups if not group.has_ended and is_apt(group)]
        group = self.pick(apt if self.chance(0.9) else self.groups)
        return group, self.real[group]

    def chance(self, odds):
        return self.dice.random() < odds

    def note(self, event, has_happened=True):
        self.seen[event] += bool(has_happened)

    @contextmanager
    def adding(self):
        """Yield a group and whether it should admit the caller, who may be a running job."""
        caller = self.pick([*self.claims, None])
        is_member = caller and caller.group.id
        group = self.pick(caller.group.line) if is_member and self.chance(0.5) else None
        # Leaning to the newest makes trees deep.
        group = group or (self.pick(self.groups[-1:]) if self.chance(0.4) else self.pick_group()[0])
        claim = self.claims.get(caller)
        if not caller and self.lost_claims:
            claim = self.dice.choice([None, self.lost_claims[-1]])
        is_admitted = group.admits(caller)
        self.note("an addition by a running job", is_admitted and group.is_complete)
        token = enqueuing_job.set(claim)
        try:
            yield group, is_admitted
        except GroupClosed:
            assert not is_admitted
        finally:
            enqueuing_job.reset(token)

    def enqueue(self):
        with self.adding() as (group, is_admitted):
            self._fill(group, 2)
            assert is_admitted

    def _fill(self, group, size):
        is_later, can_expire = self.chance(0.1), self.chance(0.25)
        timing = {"run_after": LATER} if is_later else {}
        timing |= {"expires_after": EXPIRY} if can_expire else {}
        for _ in range(size):
            job, options, facts = self.draw_job(f"job {next(self.numbers)} of {group}")
            print(f"    {job.label} {facts} {timing}")
            self.real[group].enqueue_many([job], **options, **timing)
            group.add(
                job.label, state="later" if is_later else "due", can_expire=can_expire, **facts
            )
        if not size:
            self.real[group].enqueue_many([])

    def create(self):
        if len(self.groups) >= MOST_GROUPS:
            raise NothingToDo
        if not self.groups or self.chance(0.15):
            self._create(None)
            return
        with self.adding() as (parent, is_admitted):
            if is_admitted and not parent.is_active:
                return  # The child would be cancelled before a second step could fill it.
            if child := self._create(parent):
                assert is_admitted
                self.note("a great-grandchild", len(child.line) > 3)

    def _create(self, parent):
        dice = self.dice
        others = parent.children if parent and self.chance(0.6) else self.groups
        after = dice.sample(others, min(len(others), dice.choice([0, 0, 0, 0, 1, 1, 2])))
        policy = dice.choice([None, "hold", "cancel", "continue"])
        limit, blocked = dice.choice([None, None, 1, 2]), self.chance(0.1)
        has_callbacks, callbacks_expire = self.chance(0.7), bool(parent) and self.chance(0.15)
        print(f"    {after=} {policy=} {limit=} {blocked=} {has_callbacks=} {callbacks_expire=}")
        options = {"failure_policy": policy} if policy else {}
        name = f"number {next(self.numbers)}"
        callback, callback_options, facts = self.draw_job("")
        callback_options |= {"expires_after": EXPIRY} if callbacks_expire else {}
        for event, state in [("completion", "completed"), ("cancellation", "cancelled")]:
            if has_callbacks:
                options[f"on_{event}_job"] = type(callback)(label=f"{name} {state}")
                options[f"on_{event}_job_options"] = callback_options
        options |= {"cancel_after": EXPIRY} if self.chance(0.15) else {}

        def is_endless(among):
            return any(earlier.cannot_end_before(parent, among) for earlier in after)

        try:
            real = JobGroup.objects.create(
                parent=self.real[parent] if parent else None,
                after=[self.real[earlier] for earlier in after],
                max_concurrency=limit,
                blocked=blocked,
                **options,
            )
        except ValueError:
            if not parent:
                raise
            assert is_endless(self.groups)
            self.note("an endless wait")
            return None
        assert not is_endless([group for group in self.groups if group.is_active])
        policy = policy or (parent.policy if parent else "hold")
        group = model.Group(real.pk, parent, policy, limit, after, blocked)
        group.name, group.has_deadline = name, "cancel_after" in options
        group.callbacks = {**facts, "can_expire": callbacks_expire} if has_callbacks else None
        self.groups.append(group)
        self.real[group] = real
        self._fill(group, dice.randint(0, 3))
        if self.chance(0.5):
            group.is_complete = real.mark_queueing_complete()
        return group

    def _leave(self, outcome, state, job=None):
        job = job or self.pick([*self.claims])
        self.lost_claims.append(claim := self.claims.pop(job))
        assert finish([claim], outcome) == 1
        job.state = "cancelled" if job.is_cancelled and state != "succeeded" else state
        job.is_snoozing = False
        if outcome is not UNSTARTED:
            job.can_expire, job.is_overdue, job.unique_key = False, False, None
        elif job.took_tokens_lately:
            self.note("a refund", self.rules.rated_keys(job))
            self.rules.spent -= self.rules.rated_keys(job)
            KeyBucket.objects.update(spent_at=F("spent_at") - MOMENT, until=F("until") - MOMENT)

    def succeed(self, job=None):
        self._leave(SUCCEEDED, "succeeded", job)

    def succeed_atomically(self):
        job = self.pick([*self.claims])
        with transaction.atomic():
            has_succeeded = receipts.write(
                self.claims[job], None, self.host.role_and_path, commit=False
            )
            transaction.set_rollback(not has_succeeded)
        assert has_succeeded == (not job.is_cancelled)
        if has_succeeded:
            self._leave(Committed(), "succeeded", job)

    def fail(self):
        self._leave(FAILED, "failed")

    def retry_later(self):
        self._leave(Errored(OOPS, LATER), "later")

    def hand_back(self):
        self._leave(RELEASED, "due")

    def hand_back_unstarted(self):
        self._leave(UNSTARTED, "due")

    def stop(self):
        job = self.pick([job for job in self.claims if job.is_unwanted])
        self._leave(Cancelled(), "cancelled", job)
        self.note("an interrupted job", job.is_interrupted)

    def save_checkpoint(self):
        job, value, is_kept = self.pick([*self.claims]), next(self.numbers), self.chance(0.8)
        with transaction.atomic():
            JobContext(self.claims[job], self.host).save_checkpoint(value)
            transaction.set_rollback(not is_kept)
        job.checkpoint = value if is_kept else job.checkpoint
        for claim in self.lost_claims[-2:]:
            with pytest.raises(ClaimLost):
                JobContext(claim, self.host).save_checkpoint(-1)
        if self.chance(0.5):
            self._leave(RELEASED, "due", job)

    def come_due(self):
        self._hurry(self.pick(self.jobs("later")).group)

    def _hurry(self, group):
        assert JobRecord.objects.filter(group=group.id).run_now() == len(group.members("later"))
        for job in group.members("later"):
            job.state = "due"

    def pass_time(self):
        with connection.cursor() as cursor:
            cursor.execute(PASS_TIME)
        self.refill_buckets()
        self.rules.snoozing.clear()
        for job in self.jobs("due", "running"):
            job.is_overdue = job.can_expire
            self.note("an expired job", job.is_overdue and job.state == "due")
        for job in self.jobs("later"):
            job.state = "due" if job.is_snoozing else "later"
        for group in self.groups:
            if group.has_deadline and group.state == "active":
                group.state = "cancelling"
                self.note("an overdue group")
        self.settle()

    def refill_buckets(self):
        with connection.cursor() as cursor:
            cursor.execute(REFILL_BUCKETS)
        self.rules.spent.clear()
        for job in self.claims:
            job.took_tokens_lately = False

    def mark_queueing_complete(self):
        group, real = self.pick_group(lambda group: not group.is_complete)
        assert real.mark_queueing_complete() == (group.is_active and not group.is_complete)
        group.is_complete = True

    def block(self):
        group, real = self.pick_group()
        assert real.block() == (group.is_active and not group.blocked)
        group.blocked = True

    def unblock(self):
        group, real = self.pick_group(lambda group: group.blocked)
        assert real.unblock() == (group.is_active and group.blocked)
        group.blocked = False

    def cancel(self):
        (group, real), interrupts = self.pick_group(), self.chance(0.5)
        real.cancel(interrupt=interrupts)
        if not group.has_ended:
            group.state = "cancelling"
            group.interrupts |= interrupts

    def cancel_job(self):
        job = self.pick([*self.claims] if self.chance(0.5) else self.jobs(*PENDING, "failed"))
        has_changed = JobRecord(pk=job.id).cancel()
        assert has_changed == (job.state != "failed" and not job.is_cancelled)
        job.is_cancelled = job.state == "running"
        job.state = "cancelled" if job.state in WAITING else job.state
        self.note("a cancel of a running job", job.is_cancelled)

    def _pick_above_failure(self):
        top = self.pick(self.pick([job for job in self.jobs("failed") if job.group.id]).group.line)
        return top, [job for group in top.tree for job in group.members("failed")]

    def retry_failed(self):
        top, failures = self._pick_above_failure()
        real = self.real[top]
        assert {job.pk for job in real.failures()} == {job.id for job in failures}
        returned = real.retry_failed()
        assert bool(returned) == (not top.is_active)
        successors = {}
        for job in failures:
            if job.group.is_active:
                job.state = "due"
                continue
            old = job.group if top.is_active else top
            if old not in successors:
                new = returned or JobRecord.objects.get(pk=job.id).group
                parent = next((group for group in old.line if group.is_active), None)
                successors[old] = model.Group(new.pk, parent, old.policy, old.limit)
                self.real[successors[old]] = new
                successors[old].is_complete = True
                self.note("a successor inside a tree", parent)
            successors[old].jobs.append(replace(job, group=successors[old], state="due"))
            job.state = "cancelled"
        self.groups += successors.values()

    def discard_failed(self):
        top, failures = self._pick_above_failure()
        assert self.real[top].discard_failed() == len(failures)
        for job in failures:
            job.state = "cancelled"

    def step(self, operation):
        print(operation)
        getattr(self, operation)()
        # These promises hold before settling has caught up.
        if self.chance(0.3):
            self.claim()
            self.check_counts()
            self.check_running()
        self.settle()

    def settle(self):
        waiting.catch_up()
        assert settle_fully(ledger.unsettled())
        model.settle(self.groups, self.ungrouped)
        for group, real in self.check_counts().items():
            place = group.parent and group.parent.id, group.policy
            assert (real.state, real.parent_id, real.failure_policy) == (group.state, *place), group
        self.check_jobs()
        self.check_running()

    def check_counts(self):
        rows = JobGroup.objects.with_progress().in_bulk()
        expected = {group.id: group.counts() for group in self.groups}
        assert {pk: counts(real) for pk, real in rows.items()} == expected
        return {group: rows[group.id] for group in self.groups}

    def check_jobs(self):
        expected = [
            (j.label, j.group.id, j.state, j.queue, j.priority)
            for j in self.jobs(*PENDING, "failed")
        ]
        rows = JobRecord.objects.values_list("arguments", "group", "state", "queue", "priority")
        found = [(label_in(text), pk, STATES.get(s, s), *rest) for text, pk, s, *rest in rows]
        assert Counter(found) == Counter(expected)
        self.read_ids()

    def read_ids(self):
        ids = {label_in(text): pk for text, pk in JobRecord.objects.values_list("arguments", "pk")}
        for job in self.jobs(*PENDING, "failed"):
            job.id = ids[job.label]

    def check_running(self):
        if not (claims := [*self.claims.values()]):
            return
        for question, fact in [
            (queries.is_cancelled, attrgetter("is_unwanted")),
            (queries.is_to_be_interrupted, attrgetter("is_interrupted")),
            (queries.may_still_start, self.rules.is_eligible),
        ]:
            expected = {claim.id: fact(job) for job, claim in self.claims.items()}
            assert question(claims) == expected, fact

    def check_yielding(self):
        """No stage gives up its jobs' places in an order unless that would be a deadlock."""
        ids = set(JobGroup.objects.filter(yields_order=True).values_list("pk", flat=True))
        for group in self.groups:
            if group.id in ids and not group.yields_order:
                assert self.rules.waits_for_itself(group)
                group.yields_order = True
                self.note("a broken deadlock")
