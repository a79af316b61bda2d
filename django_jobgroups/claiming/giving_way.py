"""Letting the workers of other queues have a key's slots.

A worker refills a slot in the round trip that frees it. If it serves only some queues, the key's
jobs in the others would wait for all of its own.
"""

from collections.abc import Iterable

KEEP_SECONDS = 1.0
# Long enough for another worker to hear of the slot and claim it.
GIVE_WAY_SECONDS = 0.03
MAX_KEYS = 5000


class GivingWay:
    def __init__(self) -> None:
        self._kept_since: dict[str, float] = {}
        self.until: dict[str, float] = {}

    def note_freed(self, keys: Iterable[str], now: float) -> None:
        if len(self._kept_since) > MAX_KEYS:
            self._kept_since.clear()
        for key in keys:
            if now >= self._kept_since.setdefault(key, now) + KEEP_SECONDS:
                self._kept_since[key] = self.until[key] = now + GIVE_WAY_SECONDS

    def expire(self, now: float) -> None:
        self.until = {key: until for key, until in self.until.items() if until > now}
