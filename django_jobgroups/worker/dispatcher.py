"""The main loop of a worker process: collect finished jobs, write them down, claim more."""

import logging
import time

from django import db

from django_jobgroups import signals
from django_jobgroups.conf import conf
from django_jobgroups.store import database, workers
from django_jobgroups.store.claim import Claim
from django_jobgroups.store.wakeups import Topic, Wakeup
from django_jobgroups.worker import outcomes
from django_jobgroups.worker.board import Board, Order, Phase
from django_jobgroups.worker.claimer import Claimer
from django_jobgroups.worker.config import WorkerConfig
from django_jobgroups.worker.connections import reconnect_later
from django_jobgroups.worker.limits import Limits
from django_jobgroups.worker.listener import start_listener
from django_jobgroups.worker.logs import Summary
from django_jobgroups.worker.outcomes import Plain, Report
from django_jobgroups.worker.pace import Pace
from django_jobgroups.worker.threads import JobThreads
from django_jobgroups.worker.upkeep import Upkeep

logger = logging.getLogger("django_jobgroups")

LINGER_SECONDS = 0.004
HAND_BACK_AFTER_SECONDS = 0.1
SETTLE_WITHIN_SECONDS = 0.05
RECONNECT_AFTER_SECONDS = 0.2
# How long a burst waits for another transaction to let go of a group.
BURST_PATIENCE_SECONDS = 1.0


class Dispatcher:
    """This is the ``worker`` that the worker signals carry."""

    def __init__(self, config: WorkerConfig, worker_id: int, board: Board) -> None:
        self.id = worker_id
        self.queues = config.queues
        self.threads = JobThreads(config.threads, board)
        self._config = config
        self._board = board
        self._pace = Pace(config.threads)
        self._claimer = Claimer(config, worker_id, self._pace)
        self._upkeep = Upkeep(on_new_jobs=lambda: self._wake(Wakeup(Topic.CLAIM)))
        self._limits = Limits(config)
        self._summary = Summary()
        self._held: dict[int, Claim] = {}
        self._unwritten: list[Report] = []
        self._last_busy_at = time.monotonic()
        self._reconcile_at = 0.0
        self._settling_is_due = False
        self._is_caught_up = False

    def run(self) -> None:
        """Work until the board's phase says that the process is leaving."""
        with signals.worker_started.wrapping(Dispatcher, worker=self):
            self.threads.start()
            self._upkeep.start()
            if alias := conf().listen_database:
                start_listener(alias, self._wake)
            self._board.status.phase = Phase.WORKING
            while self._board.status.phase < Phase.LEAVING:
                self._collect()
                with signals.worker_tick.wrapping(Dispatcher, worker=self):
                    self._take_turn()
        self._summary.log()
        signals.worker_stopped.notify(Dispatcher, worker=self)

    def _wake(self, wakeup: Wakeup) -> None:
        if wakeup.topic == Topic.UPKEEP:
            self._upkeep.wake()
        else:
            self._claimer.look_again(wakeup.lane)
            self.threads.nudge()

    def _collect(self) -> None:
        if self.threads.are_well_supplied() and not self._allowance():
            time.sleep(LINGER_SECONDS)  # A turn for each job would cost as much as a quick job.
        finished = self.threads.collect(self._next_turn_at() - time.monotonic())
        reports = [(claim, outcome) for claim, outcome, _ in finished]
        self._pace.learn([(claim.name, seconds) for claim, _, seconds in finished])
        self._summary.add(finished)
        self._limits.count(len(finished))
        self._let_go(reports)

        if time.monotonic() > self._hand_back_at() or self._is_winding_down():
            self._let_go([(claim, Plain.UNSTARTED) for claim in self.threads.take_back_unstarted()])
            self._pace.distrust_claimed()
            self._claimer.look_again()

    def _hand_back_at(self) -> float:
        return self.threads.waiting_since() + HAND_BACK_AFTER_SECONDS

    def _let_go(self, reports: list[Report]) -> None:
        self._unwritten += reports
        self._pace.remove([claim for claim, _ in reports])
        for claim, _ in reports:
            self._held.pop(claim.id, None)

    def _next_turn_at(self) -> float:
        if self._board.status.is_cut_off:
            return 0
        moments = [time.monotonic() + conf().poll_interval.total_seconds(), self._hand_back_at()]
        if self._allowance():
            moments.append(self._claimer.next_chance())
        if self._config.burst and not self._held:
            moments.append(time.monotonic() + (0.05 if self._is_caught_up else 0))
        return min(moments)

    def _take_turn(self) -> None:
        db.reset_queries()
        try:
            self._write_outcomes()
            self._reconcile()
            self._claim()
            self._leave_if_done()
        except db.Error as error:
            self._wait_out(error)
        else:
            self._board.status.is_cut_off = False

    def _wait_out(self, error: db.Error) -> None:
        status = self._board.status
        if not status.is_cut_off:
            logger.warning("Lost the database; trying again: %s", error)
        status.is_cut_off = True
        self._reconcile_at = 0
        reconnect_later()
        if status.order != Order.WORK and not (self._held or self._unwritten):
            status.phase = Phase.LEAVING
        else:
            time.sleep(RECONNECT_AFTER_SECONDS)

    def _write_outcomes(self) -> None:
        if not self._unwritten:
            return
        outcomes.record(self._unwritten)
        self._unwritten = []
        self._upkeep.wake(within=SETTLE_WITHIN_SECONDS)
        self._settling_is_due = True
        if not self._claimer.knows_of_jobs():
            self._claimer.look_again()
            self._hurry_settling()

    def _reconcile(self) -> None:
        """Hand back jobs whose claim was committed although its answer never arrived."""
        if time.monotonic() < self._reconcile_at:
            return
        with database.own_transaction():
            strays = [claim for claim in workers.claims_of(self.id) if claim.id not in self._held]
            outcomes.record([(claim, Plain.UNSTARTED) for claim in strays])
        self._reconcile_at = time.monotonic() + conf().worker_timeout.total_seconds()

    def _allowance(self) -> int:
        """The most jobs that may be claimed now."""
        if self._is_winding_down() or self._pace.room() < 1:
            return 0
        return self._limits.allowance(len(self._held))

    def _claim(self) -> None:
        if (allowance := self._allowance()) and (claims := self._claimer.claim(allowance)):
            self._last_busy_at = time.monotonic()
            self._is_caught_up = False
            self._held.update({claim.id: claim for claim in claims})
            self._pace.add(claims)
            self.threads.submit(claims)
        self._hurry_settling()

    def _hurry_settling(self) -> None:
        """With nothing else to claim, the next job may be waiting for a group to settle."""
        if self._settling_is_due and not self._claimer.knows_of_jobs():
            self._settling_is_due = False
            self._upkeep.wake()

    def _is_winding_down(self) -> bool:
        return self._board.status.order != Order.WORK or self._limits.are_reached()

    def _leave_if_done(self) -> None:
        status = self._board.status
        if self._is_winding_down():
            status.phase = Phase.RETIRING
            if status.order == Order.QUIT or self._held.keys() <= self._board.stuck():
                self._upkeep.catch_up()
                status.phase = Phase.LEAVING
        elif self._config.burst and not self._held and self._is_drained():
            self._upkeep.prune_now()
            status.phase = Phase.DRAINED

    def _is_drained(self) -> bool:
        """Whether a survey that followed a full round of upkeep has found nothing."""
        if not self._claimer.is_exhausted():
            return False
        is_patient = time.monotonic() < self._last_busy_at + BURST_PATIENCE_SECONDS
        if (
            self._is_caught_up
            and not (is_patient and self._upkeep.is_contended)
            and (self._config.quarantine or not workers.siblings_are_busy(self.id))
        ):
            return True
        self._is_caught_up = self._upkeep.catch_up()
        self._claimer.look_again()
        return False
