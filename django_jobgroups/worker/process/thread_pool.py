"""The threads that run jobs, and nothing else."""

import time
from collections.abc import Sequence
from functools import partial

from django_jobgroups.store.types import Claim
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.process.slot import Services
from django_jobgroups.worker.process.slot_pool import Reporter, SlotPool
from django_jobgroups.worker.process.thread_slot import ThreadSlot


class ThreadPool(SlotPool):
    def __init__(self, size: int, report: Reporter) -> None:
        super().__init__(size, report)
        self.held_up: set[int] = set()  # Jobs that wait for a lock which a stuck one may have.
        self._slots: dict[int, ThreadSlot] = {}
        self._without_connection: set[int] = set()

    def start(self, services: Services) -> None:
        for number in range(self._size):
            self._start(number, services)

    def in_service(self) -> int:
        return self._size - len(self._without_connection)

    def submit(self, claims: Sequence[Claim]) -> None:
        self.inbox.put(claims)

    def watch(self, database_is_in_doubt: bool) -> None:
        """Called from the watchdog's thread."""
        slots = list(self._slots.values())
        self._watch(slots, database_is_in_doubt)
        suspects = [slot for slot in slots if self.stuck and slot.lock_wait.is_long()]
        self.held_up = {slot.timer.job_id for slot in suspects}

    def _start(self, number: int, services: Services) -> None:
        start_essential_thread(f"job-{number + 1}", partial(self._work, number, services))

    def _work(self, number: int, services: Services) -> None:
        slot = self._slots[number] = ThreadSlot(number, services)
        while not slot.is_spoiled:
            claim = self.inbox.claims.get()
            started_at = time.monotonic()
            outcome = slot.run(claim, started_at)
            if slot.timer.has_tainted_process:
                self.is_tainted = True
            if slot.was_refused_a_connection:
                self._without_connection.add(number)
            self._report((claim, outcome, time.monotonic() - started_at))
            if slot.was_refused_a_connection:
                self._wait_for_connection(number, slot)
        self._start(number, services)

    def _wait_for_connection(self, number: int, slot: ThreadSlot) -> None:
        """Leave the jobs to threads and workers that have one."""
        while not slot.connections.can_connect():
            time.sleep(0.5)
        slot.was_refused_a_connection = False
        self._without_connection.remove(number)
        self._report(None)
