"""A slot that is a task on the event loop."""

import asyncio
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from django_jobgroups.context import running_job
from django_jobgroups.definition import registry
from django_jobgroups.execution.attempt import attempt
from django_jobgroups.execution.event_loop import Call, send_sync_calls_to
from django_jobgroups.execution.outcomes import Outcome
from django_jobgroups.execution.runner import LoopRunner
from django_jobgroups.store.jobs.running import Query
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.awaiting import Captured, release
from django_jobgroups.worker.process.slot import Services, Slot
from django_jobgroups.worker.process.sync_threads import SyncCalls, SyncThreads
from django_jobgroups.worker.process.timer import TaskTimer

T = TypeVar("T")

GroupRow = dict[str, Any] | None


class TaskSlot(Slot):
    connections: SyncCalls
    timer: TaskTimer

    def __init__(self, number: int, services: Services, threads: SyncThreads) -> None:
        super().__init__(services)
        self.connections = SyncCalls(threads)
        self.timer = TaskTimer(services.shared, number)
        self._threads = threads
        self._runner = LoopRunner(self)
        self._group_row: Future[Captured] | None = None

    async def run(self, claim: Claim, now: float, group_row: Future[Captured] | None) -> Outcome:
        self.claim, self._group_row = claim, group_row
        self.timer.occupy(claim.id, now)
        send_sync_calls_to(self._submit)
        try:
            outcome, _ = await attempt(claim, registry.find(claim.name), self._runner)
        except BaseException as error:
            outcome = self._after_own_error(claim, error)
        self.claim = None
        if self.programs.any_were_started:
            self._clear_programs(outcome)
        if self.connections.may_be_in_use:
            # A cancelled sync call runs on, and must not do so beside the job's next start.
            await self.connections.close()
        self.timer.vacate()
        return outcome

    async def ask_without_blocking(self, query: Query[T], claim: Claim) -> T:
        future: Future[Captured] = Future()
        future.set_running_or_notify_cancel()
        self._requests.put(query, claim, future.set_result)
        answer = asyncio.wrap_future(future)
        while not (await asyncio.wait([answer], timeout=1))[0]:
            self._allow_for_outage()
        return cast(T, release(answer.result()))

    def group_row(self, claim: Claim) -> GroupRow:
        """It was asked for with the job's batch, so this seldom blocks the loop."""
        if self._group_row and claim is self.claim:
            return cast(GroupRow, release(self._group_row.result()))
        return super().group_row(claim)

    def watch(self, database_is_in_doubt: bool) -> None:
        if self.timer.is_overdue():
            self.timer.cancel_soon()
        elif claim := self._is_to_be_stopped():
            self.timer.task.get_loop().call_soon_threadsafe(self._stop, claim)
        if borrowed := self.connections.borrowed:
            if self.timer.is_stuck():
                borrowed.cut()
            elif database_is_in_doubt:
                borrowed.give_up_if_unacknowledged()
        if self.timer.has_just_cancelled():
            self.connections.cancel_queries()
            self.programs.kill()

    def _stop(self, claim: Claim) -> None:
        if claim is self._is_to_be_stopped() and self.timer.is_armed:
            claim.was_told_to_stop = True
            self.timer.cancel_task()

    def _submit(self, call: Call) -> None:
        context = running_job.get()
        if context and context._claim is self.claim:
            self.connections.submit(call)
        else:  # From a task that has outlived the attempt which created it.
            SyncCalls(self._threads, is_single=True).submit(call)
