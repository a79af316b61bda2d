"""Deciding when the suspects of a crash need a quarantine process, and keeping places for them."""

import math
import time
from collections.abc import Callable, Sequence

from django_jobgroups.claiming import surveys
from django_jobgroups.claiming.lanes import Gate
from django_jobgroups.claiming.reservations import PATIENCE_SECONDS, is_far_off
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.job.eligibility import JobState
from django_jobgroups.limits import heads, reserving


class Suspects:
    def __init__(self, queues: Sequence[str], is_one_running: Callable[[], bool]) -> None:
        self.need_a_process = False
        self._queues = queues
        self._is_one_running = is_one_running
        self._reserved: dict[Gate, int] = {}
        self._renew_at = math.inf

    def look(self) -> None:
        found = surveys.survey(self._queues, quarantined=True)
        gated = [lane for lane in found if lane.has_gates]
        gated.sort(key=lambda lane: lane.priority)
        waiting = list(filter(None, heads.of_lanes(gated, bounded(), quarantined=True)))
        self.need_a_process = len(gated) < len(found) or any(map(_keeps_a_process_busy, waiting))
        self._reserve(waiting)

    def renew(self) -> None:
        """Look again before the reservations lapse."""
        if time.monotonic() >= self._renew_at:
            self.look()

    def _reserve(self, waiting: list[heads.Head]) -> None:
        """At a busy gate, other processes would take each place before a new one has started."""
        wanted = {
            room.gate: head.id
            for head in waiting
            if not (head.holder_state or any(is_far_off(r.seconds_to_wait()) for r in head.rooms))
            for room in head.rooms
        }
        self._renew_at = time.monotonic() + PATIENCE_SECONDS if wanted else math.inf
        if self._is_one_running():  # That may take hours, in which the places would stand idle.
            wanted = {}
        if wanted or self._reserved:
            reserving.store(wanted, set(self._reserved.values()))
        self._reserved = wanted


def _keeps_a_process_busy(head: heads.Head) -> bool:
    """A process waits for a rate, and looks whether a held job's stage is in a deadlock."""
    is_at_a_full_gate = any(room.is_full for room in head.rooms)
    return head.holder_state in (None, JobState.HELD) and not is_at_a_full_gate
