"""The main loop of a worker process: collect finished jobs, write them down, claim more."""

import time
from collections import deque
from collections.abc import Callable

from django_jobgroups import signals
from django_jobgroups.claiming import workers
from django_jobgroups.claiming.claimer import Claimer
from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.claiming.prefetch import MAX_BATCH
from django_jobgroups.claiming.wakeups import Topic, Wakeup, wake
from django_jobgroups.conf import conf
from django_jobgroups.db import sessions
from django_jobgroups.execution.completer import Completer
from django_jobgroups.execution.outcomes import UNSTARTED, Report, Succeeded
from django_jobgroups.reports import sentry
from django_jobgroups.schedule.rules import Contender
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.config import Identity, WorkerConfig
from django_jobgroups.worker.connections.own import OwnConnection
from django_jobgroups.worker.connections.pool import ConnectionPool
from django_jobgroups.worker.logs import Summary
from django_jobgroups.worker.maintenance import Maintenance
from django_jobgroups.worker.process.leaving import Burst, Recycling
from django_jobgroups.worker.process.listener import Listener
from django_jobgroups.worker.process.serving import RunningJobs
from django_jobgroups.worker.shared_state import Command, Loop, Phase, SharedState
from django_jobgroups.worker.slots.pools import Pools

MAX_BACKLOG = 100
LINGER_SECONDS = 0.004
MAX_LINGERS = 9
HAND_BACK_AFTER_SECONDS = 0.1
SETTLE_WITHIN_SECONDS = 0.05
# For a database that is away, and for rows that are locked.
RETRY_SECONDS = 0.2
# The watchdog must see the loop turn.
LONGEST_WAIT_SECONDS = 1.0
# How long a process that leaves waits for its last jobs' groups to be settled.
LAST_ROUND_SECONDS = 1.0


class Dispatcher:
    """A process's main loop. It is the ``worker`` that the worker signals carry."""

    def __init__(
        self, config: WorkerConfig, identity: Identity, shared: SharedState, pool: ConnectionPool
    ) -> None:
        self.id = identity.id
        self.queues = config.queues
        self.pools = Pools(config, shared, pool)
        self.warnings: deque[str] = deque()  # The watchdog's, which does not log.
        self._config = config
        self._round_trips: deque[float] = deque(maxlen=3)
        self._shared = shared
        self._database = OwnConnection("dispatcher")
        self._claimer = Claimer(config.queues, self.id, self.pools.capacity, config.quarantine)
        self._surveyor = self._claimer.surveyor
        self._completer = Completer()
        self._maintenance = Maintenance(
            lambda: self._wake(Wakeup(Topic.CLAIM)), Contender(self.id, identity.rank)
        )
        self._burst = Burst(config, self.id, self._surveyor, self._maintenance)
        self._recycling = Recycling(config)
        self._summary = Summary()
        self._running_jobs = RunningJobs()
        self._listener = Listener(self._wake)
        self._claimed = self._surveyor.gatekeeper.claimed
        self._reconcile_at = self._retry_at = 0.0
        self._settling_is_due = self._is_behind = False
        self._has_freed_gates = self._has_called_lanes = self._others_may_claim = False
        self.loops = {Loop.DISPATCHER: self._database, Loop.MAINTENANCE: self._maintenance.database}

    def run(self) -> None:
        """Work until the phase says that the process is leaving."""
        status = self._shared.status
        with signals.worker_started.wrapping(Dispatcher, worker=self), self._database.adopted():
            sentry.install()  # A receiver may have imported it.
            while status.phase == Phase.STARTING:
                self._take_turn(self._start)
            while status.phase < Phase.LEAVING:
                self._collect()
                with signals.worker_tick.wrapping(Dispatcher, worker=self):
                    self._take_turn(
                        self.pools.job_queries.answer,
                        self._reconcile,
                        self._write_older_outcomes,
                        self._claim,
                        self._write_outcomes,
                        self._look_after_running_jobs,
                        self._leave_if_done,
                    )
        self._listener.stop()
        self._summary.log()
        signals.worker_stopped.notify(Dispatcher, worker=self)

    def _start(self) -> None:
        role_and_path = sessions.current_role_and_path()
        self._measure_latency()
        self.pools.start(role_and_path, self._running_jobs.reporting)
        self._maintenance.start()
        self._listener.start()
        self._shared.status.phase = Phase.WORKING

    def _wake(self, wakeup: Wakeup) -> None:
        if wakeup.topic == Topic.MAINTENANCE:
            self._maintenance.wake()
        else:
            self._surveyor.come_back_to(wakeup.promoted)
            self._surveyor.look_again(wakeup.lane)
            self.pools.nudge()

    def _take_turn(self, *steps: Callable[[], None]) -> None:
        if self._database.take_turn(*steps):
            return
        self._reconcile_at, self._is_behind = 0, True
        status = self._shared.status
        if status.command >= Command.STOP and not (self._claimed or self._completer):
            status.phase = Phase.LEAVING
        elif not self._database.is_waiting_for_lock:
            time.sleep(RETRY_SECONDS)

    def _collect(self) -> None:
        self._linger()
        finished = self.pools.collect(self._next_turn_at() - time.monotonic())
        self._summary.add(finished)
        self._recycling.count(len(finished))
        self._let_go([(claim, outcome) for claim, outcome, _ in finished])

        self._retire_if_due()
        patience = 0 if self._is_retiring() else HAND_BACK_AFTER_SECONDS
        if unstarted := self.pools.take_back(waiting_since=time.monotonic() - patience):
            self._let_go([(claim, UNSTARTED) for claim in unstarted])
            self._surveyor.look_again()
        while self.warnings:
            logger.warning("%s", self.warnings.popleft())

    def _linger(self) -> None:
        """Let outcomes gather while the slots are busy, as a turn costs several jobs' time."""
        for _ in range(MAX_LINGERS):
            is_due = self.pools.job_queries or self._next_turn_at() <= time.monotonic()
            if is_due or not self.pools.are_well_supplied():
                return
            time.sleep(LINGER_SECONDS)

    def _hand_back_at(self) -> float:
        return self.pools.waiting_since() + HAND_BACK_AFTER_SECONDS

    def _let_go(self, reports: list[Report]) -> None:
        self._completer.add(reports)
        for claim, _ in reports:
            self._claimed.pop(claim.id, None)
        if limited := [report for report in reports if report[0].takes_room]:
            self._free_gates(limited)

    def _free_gates(self, reports: list[Report]) -> None:
        lanes = [(Lane.of_job(claim), outcome) for claim, outcome in reports]
        gates = {gate for lane, _ in lanes for gate in lane.gates()}
        if self._claimer.free(gates):
            self._has_called_lanes = True
        else:
            self._has_freed_gates = True
        self._surveyor.come_back_to([lane for lane, end in lanes if not isinstance(end, Succeeded)])
        # The next job at a gate may be one that this process will not take.
        self._others_may_claim |= bool(self.queues) or self._is_retiring()

    def _next_turn_at(self) -> float:
        now = time.monotonic()
        if self._database.is_cut_off or self._completer.backlog():
            return now
        wait = min(conf().poll_interval.total_seconds(), LONGEST_WAIT_SECONDS)
        if self._completer or self.pools.job_queries:
            wait = min(wait, RETRY_SECONDS)
        if self._claimed or self._running_jobs.reporting:
            wait = min(wait, self._running_jobs.due_at - now)
        if self._config.burst and not self._claimed:
            wait = min(wait, 0.005)
        next_claim_at = self._claimer.next_chance() if self._allowance() else float("inf")
        return min(now + wait, self._hand_back_at(), next_claim_at)

    def _write_older_outcomes(self) -> None:
        """Keep the newest batch of outcomes, so that it can share the next claim's round trip."""
        if time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._completer.repeat_passed_over()
        self._completer.flush(leave=0 if self._is_behind else 1)
        self._is_behind = False

    def _write_outcomes(self) -> None:
        self._completer.flush()
        if self._others_may_claim:
            self._others_may_claim = False
            wake(Topic.CLAIM)
        if self._completer.written:
            self._completer.written = 0
            self._follow_up_on_finishes()

    def _follow_up_on_finishes(self) -> None:
        """Look for what finished jobs have caused: new jobs, room in a limit, or a group's end."""
        may_be_unannounced = self._has_freed_gates or not self._listener.is_listening
        if may_be_unannounced and not self._surveyor.knows_of_jobs():
            self._has_freed_gates = False
            self._surveyor.look_again()
        self._maintenance.wake(within=SETTLE_WITHIN_SECONDS)
        self._settling_is_due = True
        self._hurry_settling()

    def _hurry_settling(self) -> None:
        """Settle at once if nothing else can be claimed, as the next job may wait for that."""
        if self._settling_is_due and not self._surveyor.knows_of_jobs():
            self._settling_is_due = False
            self._maintenance.wake()

    def _reconcile(self) -> None:
        """Hand back jobs whose claim was committed although its answer never arrived."""
        if time.monotonic() >= self._reconcile_at:
            self._measure_latency()
            known = self._claimed.keys() | self._completer.job_ids()
            strays = [claim for claim in workers.claims_of(self.id) if claim.id not in known]
            self._completer.add((claim, UNSTARTED) for claim in strays)
            self._reconcile_at = time.monotonic() + conf().worker_timeout.total_seconds()

    def _measure_latency(self) -> None:
        """The quickest of the last few, since busy threads and a new connection add to it."""
        sent_at = time.monotonic()
        sessions.ping()
        self._round_trips.append(time.monotonic() - sent_at)
        self.pools.capacity.allow_for_latency(min(self._round_trips))

    def _allowance(self) -> int:
        """The most jobs that may be claimed now."""
        if self._is_retiring() or not self.pools.capacity.with_room():
            return 0
        # Outcomes that cannot be written must not pile up: a crash would run their jobs again.
        if self._is_behind and self._completer.backlog() >= MAX_BACKLOG:
            return 0
        if self._config.quarantine:
            return 0 if self._claimed else 1
        if self._recycling.is_due(self._running()):
            return MAX_BATCH  # It may not retire yet, and somebody has to claim.
        return self._recycling.allowance(len(self._claimed))

    def _claim(self) -> None:
        self._retire_if_due()
        completer = None if self._is_behind else self._completer
        allowance = self._allowance()
        if claims := self._claimer.claim(allowance, completer) if allowance else []:
            self._burst.note_work()
            self._claimed.update({claim.id: claim for claim in claims})
            self.pools.submit(claims)
        if self._has_called_lanes and not any(claim.takes_room for claim in claims):
            self._others_may_claim |= not self._allowance()  # Other work has taken the slots.
        self._has_called_lanes = False
        self._hurry_settling()

    def _look_after_running_jobs(self) -> None:
        self._running_jobs.look_after(self._claimed, self._shared.running)
        if not self._claimed:  # The process may be about to leave.
            self._running_jobs.write_progress()

    def _running(self) -> int:
        return len(self._claimed) - self.pools.unstarted()

    def _is_retiring(self) -> bool:
        return bool(self._shared.status.phase >= Phase.RETIRING)

    def _retire_if_due(self) -> None:
        status = self._shared.status
        wants_to = self._recycling.is_due(self._running()) or self.pools.are_tainted()
        may = wants_to and (status.may_retire or self._is_idle() or self.pools.are_half_stuck())
        if may or status.command != Command.WORK:
            status.phase = max(status.phase, Phase.RETIRING)

    def _is_idle(self) -> bool:
        """Whether the process has no job that could still finish."""
        return self._claimed.keys() <= self.pools.unable_to_finish()

    def _leave_if_done(self) -> None:
        status = self._shared.status
        if self._is_retiring():
            if status.command == Command.QUIT or (self._is_idle() and not self._completer):
                self._maintenance.wait_for_round(LAST_ROUND_SECONDS)
                status.phase = Phase.LEAVING
        elif (
            self._config.burst and not (self._claimed or self._completer) and self._burst.is_over()
        ):
            status.phase = Phase.DRAINED
