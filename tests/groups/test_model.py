"""Random operations on real groups, held against a simple model of the promises."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from django_jobgroups import GroupClosed
from django_jobgroups.execution.outcomes import Retry
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.models.settling import settle
from django_jobgroups.store.groups import ledger
from tests.groups.shortcuts import FAILED, OOPS, RELEASED, callbacks, claim_members, counts, finish
from tests.testapp.jobs import Noop


@dataclass
class Model:
    real: JobGroup
    policy: str
    limit: int | None
    after: list["Model"]
    blocked: bool
    state: str = "active"
    is_complete: bool = False
    jobs: Counter = field(default_factory=Counter)
    running: list = field(default_factory=list)

    @property
    def is_open(self):
        ready = all(earlier.state == "completed" for earlier in self.after)
        return self.state == "active" and not self.blocked and ready

    def move(self, source, target, count=1):
        self.jobs[source] -= count
        self.jobs[target] += count

    def settle(self):
        fails = self.policy == "cancel" and self.jobs["failed"]
        if self.state == "active" and (fails or any(e.state == "cancelled" for e in self.after)):
            self.state = "cancelling"
        if self.state == "cancelling":
            for kind in ("waiting", "later"):
                self.move(kind, "cancelled", self.jobs[kind])
            if not self.running:
                self.state = "cancelled"
        is_held = self.jobs["failed"] and self.policy == "hold"
        if self.is_open and self.is_complete and not self.pending and not is_held:
            self.state = "completed"

    @property
    def pending(self):
        return self.jobs["waiting"] + self.jobs["later"] + self.jobs["running"]

    def enqueue(self):
        try:
            self.real.enqueue_many([Noop()] * 2)
        except GroupClosed:
            assert self.state != "active" or self.is_complete
        else:
            assert self.state == "active"
            assert not self.is_complete
            self.jobs["waiting"] += 2

    def claim(self):
        slots = (self.limit or 99) - len(self.running) if self.is_open else 0
        claims = claim_members(self.real, 3)
        assert len(claims) == min(3, slots, self.jobs["waiting"])
        self.running += claims
        self.move("waiting", "running", len(claims))

    def leave(self, write, target):
        if self.running:
            write(self.running.pop(0))
            self.move("running", target)

    def succeed(self):
        self.leave(lambda claim: finish([claim]), "succeeded")

    def fail(self):
        self.leave(lambda claim: finish([claim], FAILED), "failed")

    def retry_later(self):
        self.leave(lambda claim: finish([claim], Retry(OOPS, timedelta(1))), "later")

    def hand_back(self):
        self.leave(lambda claim: finish([claim], RELEASED), "waiting")

    def come_due(self):
        self.real.members().run_now()
        self.move("later", "waiting", self.jobs["later"])

    def mark_queueing_complete(self):
        self.real.mark_queueing_complete()
        self.is_complete = True

    def block(self):
        self.real.block()
        self.blocked = True

    def unblock(self):
        self.real.unblock()
        self.blocked = False

    def cancel(self):
        self.real.cancel()
        self.state = "cancelling" if self.state == "active" else self.state

    def retry_failed(self):
        successor = self.real.retry_failed()
        assert bool(successor) == bool(self.state != "active" and self.jobs["failed"])
        self.move("failed", "cancelled" if successor else "waiting", self.jobs["failed"])

    def discard_failed(self):
        self.real.discard_failed()
        self.move("failed", "cancelled", self.jobs["failed"])

    def check(self):
        jobs = self.jobs
        self.real.refresh_from_db()
        assert self.real.state == self.state
        expected = (
            jobs.total(),
            jobs["succeeded"],
            jobs["failed"],
            jobs["cancelled"],
            self.pending,
        )
        assert counts(self.real) == expected
        assert self.real.members().count() == self.pending + jobs["failed"]
        fired = [job.arguments for job in JobRecord.objects.filter(ended_group=self.real)]
        has_ended = self.state in ("completed", "cancelled")
        assert fired == [f'{{"label":"group {self.state}"}}'] * has_ended


OPERATIONS = [
    *["claim", "succeed"] * 4,
    *["enqueue", "fail", "mark_queueing_complete", "unblock"] * 2,
    *["retry_later", "hand_back", "come_due", "block", "cancel", "retry_failed", "discard_failed"],
]
GROUP = st.tuples(
    st.sampled_from(["hold", "cancel", "continue"]),
    st.sampled_from([None, 1, 2]),
    st.sets(st.integers(0, 1)),
    st.booleans(),
)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(GROUP, min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from(OPERATIONS)), min_size=25, max_size=40),
)
def test_groups_behave_like_the_model(specifications, steps):
    with transaction.atomic():
        models = []
        for policy, limit, earlier, blocked in specifications:
            after = [model for index, model in enumerate(models) if index in earlier]
            real = JobGroup.objects.create(
                failure_policy=policy,
                max_concurrency=limit,
                after=[model.real for model in after],
                blocked=blocked,
                **callbacks(),
            )
            models.append(Model(real, policy, limit, after, blocked))
        for index, operation in [*((i, "enqueue") for i in range(len(models))), *steps]:
            getattr(models[index % len(models)], operation)()
            while settle(ledger.unsettled()).unfinished:
                pass
            for model in models:
                model.settle()
                model.check()
        transaction.set_rollback(True)
