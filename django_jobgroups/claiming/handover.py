"""Sharing a limit between workers that serve different queues."""

from collections.abc import Iterable

from django_jobgroups.claiming.lanes import Gate

KEEP_SECONDS = 1.0
# Long enough for another worker to hear of the room and claim a job.
GIVE_WAY_SECONDS = 0.03
MAX_GATES_TIMED = 5000


class Handover:
    """Lets the workers of other queues have a gate's room now and then.

    A worker claims a gate's next job in the round trip that ends the last. If it serves only some
    queues, the gate's jobs in the others would wait for all of its own.
    """

    def __init__(self) -> None:
        self._kept_since: dict[Gate, float] = {}
        self.until: dict[Gate, float] = {}

    def note_freed(self, gates: Iterable[Gate], now: float) -> None:
        if len(self._kept_since) > MAX_GATES_TIMED:
            self._kept_since.clear()
        for gate in gates:
            if now >= self._kept_since.setdefault(gate, now) + KEEP_SECONDS:
                self._kept_since[gate] = self.until[gate] = now + GIVE_WAY_SECONDS

    def expire(self, now: float) -> None:
        self.until = {gate: until for gate, until in self.until.items() if until > now}
