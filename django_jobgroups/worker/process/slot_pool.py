"""What the pools of threads and of tasks have in common."""

from collections.abc import Callable, Sequence

from django_jobgroups.claiming.prefetch import Prefetch
from django_jobgroups.worker.process.inbox import Inbox
from django_jobgroups.worker.process.slot import Finished, Slot

# None only wakes the dispatcher.
Reporter = Callable[[Finished | None], None]


class SlotPool:
    def __init__(self, size: int, report: Reporter) -> None:
        self.inbox = Inbox()
        self.prefetch = Prefetch(size)
        # Whether a timeout has left the process in a state that cannot be trusted.
        self.is_tainted = False
        self.stuck = 0
        self._size = size
        self._report = report

    def _watch(self, slots: Sequence[Slot], database_is_in_doubt: bool) -> None:
        for slot in slots:
            slot.watch(database_is_in_doubt)
        self.stuck = sum(slot.timer.is_stuck() for slot in slots)
        if self.stuck:
            self.is_tainted = True
