"""A process's two kinds of slot, as the dispatcher sees them: claims go in, outcomes come out."""

import sys
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from django_jobgroups.claiming.prefetch import Capacity
from django_jobgroups.db.sessions import RoleAndSearchPath
from django_jobgroups.job import registry
from django_jobgroups.job.rows import Claim
from django_jobgroups.worker.config import WorkerConfig
from django_jobgroups.worker.connections.pool import ConnectionPool
from django_jobgroups.worker.process.serving import QueryQueue
from django_jobgroups.worker.shared_state import SharedState
from django_jobgroups.worker.slots.aio import AsyncPool
from django_jobgroups.worker.slots.base import Finished, Services
from django_jobgroups.worker.slots.threads import ThreadPool

SLOTS_FOR_ONE_IDLE = 32

# Many times in a turn, the dispatcher waits this long for the GIL behind each job that computes.
# Quick jobs keep Python's own interval, as the switching would slow them down.
SWITCH_SECONDS = 0.0005
QUICK_JOBS_A_SLOT = 25


class Pools:
    def __init__(self, config: WorkerConfig, shared: SharedState, pool: ConnectionPool) -> None:
        self._outbox: SimpleQueue[Finished | None] = SimpleQueue()
        self.job_queries = QueryQueue(self.nudge)
        self.threads = ThreadPool(config.threads, self._outbox.put)
        self.aio = AsyncPool(range(config.threads, config.slots), config.threads, self._outbox.put)
        self.capacity = Capacity(self.threads.prefetch, self.aio.prefetch)
        self._both = self.threads, self.aio
        self._shared = shared
        self._connections = pool
        self._usual_switch_seconds = sys.getswitchinterval()
        self._routed_classes = 0
        self._started_async: set[int] = set()

    def start(self, role_and_path: RoleAndSearchPath, reporting: dict[int, Claim]) -> None:
        services = Services(
            self._shared, self._connections, self.job_queries, role_and_path, reporting
        )
        for pool in self._both:
            pool.start(services)
        self._route_new_classes()

    def are_tainted(self) -> bool:
        return self.threads.is_tainted or self.aio.is_tainted

    def are_half_stuck(self) -> bool:
        """Whether stuck jobs have half the slots of a kind."""
        return any(0 < pool.stuck >= pool.prefetch.slots / 2 for pool in self._both)

    def unable_to_finish(self) -> set[int]:
        """The jobs that cannot finish: those that are stuck, and any that one holds up."""
        stuck = self._shared.stuck() | self.threads.waiting_for_lock
        blocker = self.aio.blocker() if stuck and self.aio.is_blocked else None
        return stuck | self.aio.running() if blocker and blocker.id in stuck else stuck

    def submit(self, claims: Sequence[Claim]) -> None:
        names = self.capacity.async_names
        for pool in self._both:
            if own := [claim for claim in claims if (claim.name in names) == (pool is self.aio)]:
                if pool is self.aio:
                    self._started_async.update([claim.id for claim in own])
                pool.prefetch.add(own)
                pool.submit(own)
        are_quick = any(
            p.prefetch.claimed() > QUICK_JOBS_A_SLOT * p.prefetch.slots for p in self._both
        )
        sys.setswitchinterval(self._usual_switch_seconds if are_quick else SWITCH_SECONDS)

    def unstarted(self) -> int:
        return len(self.threads.inbox) + len(self.aio.inbox)

    def waiting_since(self) -> float:
        return min(self.threads.inbox.waiting_since(), self.aio.inbox.waiting_since())

    def are_well_supplied(self) -> bool:
        """Whether enough jobs are yet to start, or nearly all of very many slots are busy."""
        finished = self._outbox.qsize()
        return any(
            len(pool.inbox) >= pool.prefetch.reserve(finished)
            or min(pool.prefetch.claimed(), pool.prefetch.slots)
            > SLOTS_FOR_ONE_IDLE * max(finished, 4)
            for pool in self._both
        )

    def take_back(self, waiting_since: float) -> list[Claim]:
        """Empty the inboxes in which a claim has waited since then."""
        claims = []
        for pool in self._both:
            if pool.inbox.waiting_since() <= waiting_since:
                claims += (own := pool.inbox.take_all())
                pool.prefetch.remove(own)
                pool.prefetch.distrust_claimed()
        self.aio.forget(claims)
        self._started_async.difference_update(claim.id for claim in claims)
        return claims

    def collect(self, timeout: float) -> list[Finished]:
        """Wait for a finished job or a ``nudge()``, and return all that have finished."""
        try:
            items = [self._outbox.get(timeout=max(0, timeout))]
        except Empty:
            items = []
        items += [self._outbox.get() for _ in range(self._outbox.qsize())]
        finished = [item for item in items if item]
        tasks = self._started_async
        for pool in self._both:
            own = [item for item in finished if (item[0].id in tasks) == (pool is self.aio)]
            pool.prefetch.learn([(claim.name, seconds) for claim, _, seconds in own])
            pool.prefetch.remove([claim for claim, _, _ in own])
            pool.prefetch.slots = pool.in_service()
        tasks.difference_update([claim.id for claim, _, _ in finished] if tasks else ())
        self._route_new_classes()
        return finished

    def nudge(self) -> None:
        self._outbox.put(None)

    def watch(self, database_is_in_doubt: bool) -> None:
        """From the watchdog's thread, look after the slots and their connections."""
        for pool in self._both:
            pool.watch(database_is_in_doubt)
        self._shared.status.has_no_thread = not self.threads.in_service()
        # In a shortage of connections, the process's own loops come first.
        self._connections.watch(needs_no_idle=database_is_in_doubt)

    def _route_new_classes(self) -> None:
        if len(registry.definitions) != self._routed_classes:
            known = list(registry.definitions.items())
            self._routed_classes = len(known)
            self.capacity.async_names = {name for name, each in known if each.runs_on_the_loop}
