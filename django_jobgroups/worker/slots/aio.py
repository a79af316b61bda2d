"""The slots that are tasks on the event loop, each with a context of its own."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from queue import Empty
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from django_jobgroups.execution import queries
from django_jobgroups.execution.attempt import attempt
from django_jobgroups.execution.calls import BlockingThreads, Permits
from django_jobgroups.execution.event_loop import event_loop
from django_jobgroups.execution.outcomes import Outcome
from django_jobgroups.execution.queries import ClaimQuery
from django_jobgroups.execution.runner import LoopRunner
from django_jobgroups.job import registry
from django_jobgroups.job.context import running_job
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.awaiting import Captured, release
from django_jobgroups.worker.connections.own import WATCH_EVERY_SECONDS, cut
from django_jobgroups.worker.slots.attempt_thread import AttemptThread
from django_jobgroups.worker.slots.base import (
    AFTERMATH_SECONDS,
    Reporter,
    Services,
    Slot,
    SlotPool,
    SlotTimer,
)

T = TypeVar("T")
TICK_SECONDS = 0.1
KEPT_AFTER_SECONDS = 2.0


class AsyncTimer(SlotTimer):
    task: "asyncio.Task[None]"

    _is_cancelling = _cancel_is_news = _has_cancelled = False

    def disarm(self) -> None:
        if self.is_armed:
            # A job that blocks the loop past its timeout returns before any cancel can reach it.
            self.has_expired = self.is_overdue()
            self.is_armed = False
            self._deadlines[self._slot] += AFTERMATH_SECONDS
            if self.has_expired:
                self.extend()
        elif self.has_expired:
            self.extend()
        if self._has_cancelled:
            self._has_cancelled = False
            self.task.uncancel()

    def cancel_task(self) -> None:
        self._has_cancelled = self._cancel_is_news = True
        self.task.cancel()

    def vacate(self) -> None:
        self._cancel_is_news = False
        super().vacate()

    def add_time(self, seconds: float) -> None:
        self._deadlines[self._slot] += seconds

    def cancel_soon(self) -> None:
        """From the watchdog's thread, have the loop cancel the task if it is still overdue."""
        if not self._is_cancelling:
            self._is_cancelling = True
            self.task.get_loop().call_soon_threadsafe(self._cancel_if_overdue)

    def has_just_cancelled(self) -> bool:
        is_news, self._cancel_is_news = self._cancel_is_news, False
        return is_news

    def _cancel_if_overdue(self) -> None:
        self._is_cancelling = False
        if self.is_overdue():
            self.is_armed, self.has_expired = False, True
            self.cancel_task()


GroupRow = dict[str, Any] | None


class AsyncSlot(Slot):
    connections: AttemptThread
    timer: AsyncTimer

    def __init__(self, number: int, services: Services, permits: Permits) -> None:
        super().__init__(services)
        self._new_thread = partial(AttemptThread, services.connections, permits)
        self.connections = self._new_thread()
        self.timer = AsyncTimer(services.shared, number)
        self._group_row: Future[Captured] | None = None

    async def run(self, claim: Claim, now: float, group_row: Future[Captured] | None) -> Outcome:
        self._group_row = group_row
        self.timer.occupy(claim.id, now)
        thread = self.connections = self._new_thread()
        thread.make_current()
        try:
            outcome, _ = await attempt(claim, registry.find(claim.name), LoopRunner(self, thread))
        except BaseException as error:
            outcome = self._after_own_error(claim, error)
        self.claim = self.carried = None
        if self.subprocesses.any_were_started:
            self._clear_subprocesses(outcome)
        await thread.close()
        self.timer.vacate()
        return outcome

    async def ask_without_blocking(self, query: ClaimQuery[T], claim: Claim) -> T:
        future: Future[Captured] = Future()
        future.set_running_or_notify_cancel()
        self._job_queries.put(query, claim, future.set_result)
        answer = asyncio.wrap_future(future)
        while not (await asyncio.wait([answer], timeout=1))[0]:
            self._allow_for_outage()
        return cast(T, release(answer.result()))

    def group_row(self, claim: Claim) -> GroupRow:
        """The job's group. It was asked for with the batch, so this seldom blocks the loop."""
        if self._group_row and claim is self.claim:
            return cast(GroupRow, release(self._group_row.result()))
        return super().group_row(claim)

    def watch(self, database_is_in_doubt: bool) -> None:
        thread = self.connections
        if thread.permit and thread.permit.is_awaited:
            self.timer.add_time(WATCH_EVERY_SECONDS)  # It is waiting for other jobs, not working.
        if self.timer.is_overdue():
            self.timer.cancel_soon()
        elif claim := self._is_to_be_stopped():
            self.timer.task.get_loop().call_soon_threadsafe(self._stop, claim)
        if self.timer.is_stuck():
            thread.abandon(cut)
        elif database_is_in_doubt and thread.connections:
            thread.connections.give_up_if_unacknowledged()
        if self.timer.has_just_cancelled():
            thread.cancel_queries()
            self.subprocesses.kill()

    def _stop(self, claim: Claim) -> None:
        if claim is self._is_to_be_stopped() and self.timer.is_armed:
            claim.notes.was_told_to_stop = True
            self.timer.cancel_task()


class AsyncPool(SlotPool):
    """The slots on the event loop. They cost nothing until the first async job."""

    def __init__(self, slots: range, threads: int, report: Reporter) -> None:
        super().__init__(len(slots), report)
        self.is_blocked = False
        self.ticks = 0  # Rises while the loop turns.
        self._numbers = slots
        self._threads = threads
        self._loop: asyncio.AbstractEventLoop | None = None
        self._permits = Permits(threads)
        self._slots: list[AsyncSlot] = []
        self._free: list[AsyncSlot] = []
        self._group_rows: dict[int, Future[Captured]] = {}  # By job id, until the job starts.
        self._parents: WeakKeyDictionary[asyncio.Task[Any], Claim] = WeakKeyDictionary()

    def start(self, services: Services) -> None:
        self._services = services
        BlockingThreads.permits = Permits(self._threads)

    def in_service(self) -> int:
        return 0 if self.is_blocked else self._size

    def submit(self, claims: Sequence[Claim]) -> None:
        loop = self._loop or self._open()
        self._ask_for_groups(claims)
        self.inbox.put(claims)
        loop.call_soon_threadsafe(self._fill_slots)

    def forget(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            self._group_rows.pop(claim.id, None)

    def watch(self, database_is_in_doubt: bool) -> None:
        """From the watchdog's thread, enforce timeouts and cancels."""
        is_idle = len(self._free) == len(self._slots)
        self._watch([] if is_idle else self._slots, database_is_in_doubt)

    def blocker(self) -> Claim | None:
        """The job whose code the loop is running just now."""
        task = asyncio.current_task(self._loop) if self._loop else None
        own = (slot.claim for slot in self._slots if slot.claim and slot.timer.task is task)
        return next(own, None) or (self._parents.get(task) if task else None)

    def lacks_connections(self) -> bool:
        both = self._permits, BlockingThreads.permits
        return any(permits.are_all_kept(KEPT_AFTER_SECONDS) for permits in both)

    def running(self) -> set[int]:
        return {claim.id for slot in self._slots if (claim := slot.claim)}

    def _open(self) -> asyncio.AbstractEventLoop:
        self._slots = [AsyncSlot(number, self._services, self._permits) for number in self._numbers]
        self._free = self._slots[::-1]
        loop = self._loop = event_loop()
        if not loop.get_task_factory():
            loop.set_task_factory(self._create_subtask)
        loop.call_soon_threadsafe(self._tick, loop)
        return loop

    def _ask_for_groups(self, claims: Sequence[Claim]) -> None:
        """Fetch the jobs' groups ahead, since ``current_job().group`` cannot await its row."""
        futures: dict[int, Future[Captured]] = {}
        for claim in claims:
            if group_id := claim.ended_group_id or claim.group_id:
                if group_id not in futures:
                    future = futures[group_id] = Future()
                    self._services.job_queries.put(queries.group_row, claim, future.set_result)
                self._group_rows[claim.id] = futures[group_id]

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self.ticks += 1
        for slot in self._slots:
            # A job may cancel all the loop's tasks, and one that had not begun reports nothing.
            if slot.claim and slot.timer.task.done():
                self._begin(slot, slot.claim)
        loop.call_later(TICK_SECONDS, self._tick, loop)

    def _fill_slots(self) -> None:
        while self._free:
            try:
                claim = self.inbox.claims.get_nowait()
            except Empty:
                return
            self._begin(self._free.pop(), claim)

    def _begin(self, slot: AsyncSlot, claim: Claim) -> None:
        slot.timer.task = asyncio.Task(self._run(slot, claim), context=Context())
        slot.claim = claim

    async def _run(self, slot: AsyncSlot, claim: Claim) -> None:
        started_at = time.monotonic()
        outcome = await slot.run(claim, started_at, self._group_rows.pop(claim.id, None))
        self._report((claim, outcome, time.monotonic() - started_at))
        self._free.append(slot)
        self._fill_slots()

    def _create_subtask(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
    ) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if context := running_job.get():
            self._parents[task] = context._claim
        return task
