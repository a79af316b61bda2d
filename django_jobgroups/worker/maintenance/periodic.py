"""Work that comes round now and then, and must not hold up the rest of maintenance."""

import time
from collections.abc import Callable, Iterator


class Periodic:
    """``work`` yields between its chunks, and each round of maintenance does one."""

    def __init__(self, work: Callable[[], Iterator[None]], every_seconds: float) -> None:
        self._work = work
        self._every_seconds = every_seconds
        self._due_at = 0.0
        self._chunks: Iterator[None] | None = None

    def hurry(self) -> None:
        self._due_at = 0

    def do_chunk(self) -> float:
        """Return the seconds until the next, unless that can wait for a poll."""
        if not self._chunks and time.monotonic() >= self._due_at:
            self._due_at, self._chunks = time.monotonic() + self._every_seconds, self._work()
        # After an error, the generator is at its end.
        if self._chunks and next(self._chunks, False) is False:
            self._chunks = None
        return 0 if self._chunks or time.monotonic() >= self._due_at else float("inf")
