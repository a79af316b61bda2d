"""The async jobs that run on the event loop, each as a task with a context of its own."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import Context
from queue import Empty
from typing import Any
from weakref import WeakKeyDictionary

from django_jobgroups.context import running_job
from django_jobgroups.execution.event_loop import event_loop, limit_blocking_connections
from django_jobgroups.store.jobs import running
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.awaiting import Captured
from django_jobgroups.worker.process.slot import Services
from django_jobgroups.worker.process.slot_pool import Reporter, SlotPool
from django_jobgroups.worker.process.sync_threads import SyncThreads
from django_jobgroups.worker.process.task_slot import TaskSlot

TICK_SECONDS = 0.1


class TaskPool(SlotPool):
    """It costs nothing until its first job."""

    def __init__(self, slots: range, threads: int, report: Reporter) -> None:
        super().__init__(len(slots), report)
        self.is_blocked = False
        self.ticks = 0  # Rises while the loop turns.
        self._numbers = slots
        self._threads = threads
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sync_threads: SyncThreads | None = None
        self._slots: list[TaskSlot] = []
        self._free: list[TaskSlot] = []
        self._group_rows: dict[int, Future[Captured]] = {}  # By job id, until the job starts.
        self._parents: WeakKeyDictionary[asyncio.Task[Any], Claim] = WeakKeyDictionary()

    def start(self, services: Services) -> None:
        self._services = services
        limit_blocking_connections(self._threads)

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
        """Called from the watchdog's thread, like the next two."""
        is_idle = len(self._free) == len(self._slots)
        self._watch([] if is_idle else self._slots, database_is_in_doubt)

    def blocker(self) -> Claim | None:
        """The job whose code the loop is running just now."""
        task = asyncio.current_task(self._loop) if self._loop else None
        own = (slot.claim for slot in self._slots if slot.claim and slot.timer.task is task)
        return next(own, None) or (self._parents.get(task) if task else None)

    def lacks_threads(self) -> bool:
        return bool(self._sync_threads and self._sync_threads.are_all_kept())

    def running(self) -> set[int]:
        return {claim.id for slot in self._slots if (claim := slot.claim)}

    def _open(self) -> asyncio.AbstractEventLoop:
        threads = self._sync_threads = SyncThreads(self._threads, self._services.connections)
        self._slots = [TaskSlot(number, self._services, threads) for number in self._numbers]
        self._free = self._slots[::-1]
        loop = self._loop = event_loop()
        if not loop.get_task_factory():
            loop.set_task_factory(self._create_subtask)
        loop.call_soon_threadsafe(self._tick, loop)
        return loop

    def _ask_for_groups(self, claims: Sequence[Claim]) -> None:
        """``current_job().group`` cannot await its row."""
        futures: dict[int, Future[Captured]] = {}
        for claim in claims:
            if group_id := claim.ended_group_id or claim.group_id:
                if group_id not in futures:
                    future = futures[group_id] = Future()
                    self._services.requests.put(running.group_row, claim, future.set_result)
                self._group_rows[claim.id] = futures[group_id]

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self.ticks += 1
        loop.call_later(TICK_SECONDS, self._tick, loop)

    def _fill_slots(self) -> None:
        while self._free:
            try:
                claim = self.inbox.claims.get_nowait()
            except Empty:
                return
            slot = self._free.pop()
            slot.timer.task = asyncio.Task(self._run(slot, claim), context=Context())

    async def _run(self, slot: TaskSlot, claim: Claim) -> None:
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
