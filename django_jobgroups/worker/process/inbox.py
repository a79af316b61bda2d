"""The claims that wait for a free slot."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from django_jobgroups.store.types import Claim


class Inbox:
    def __init__(self) -> None:
        self.claims: SimpleQueue[Claim] = SimpleQueue()
        self._submitted = 0
        self._batches: deque[tuple[int, float]] = deque()  # The count after each, and its time.

    def __len__(self) -> int:
        return self.claims.qsize()

    def put(self, claims: Sequence[Claim]) -> None:
        self._submitted += len(claims)
        self._batches.append((self._submitted, time.monotonic()))
        for claim in claims:
            self.claims.put(claim)

    def waiting_since(self) -> float:
        """When the oldest claim was submitted; infinity if there is none."""
        taken = self._submitted - len(self)
        while self._batches and self._batches[0][0] <= taken:
            self._batches.popleft()
        return self._batches[0][1] if self._batches else float("inf")

    def take_all(self) -> list[Claim]:
        claims = []
        with suppress(Empty):
            while True:
                claims.append(self.claims.get_nowait())
        return claims
