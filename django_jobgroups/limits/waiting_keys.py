"""When a worker tries a key again: once it has room or a token, and other workers had a chance."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.limits import keys

# Any others are found again by a survey.
MAX_KEYS = 5000

# For a lane that could start a job and gave none: another worker or a lock was in the way.
FIRST_RETRY_SECONDS = 0.002
MAX_RETRIES = 6

KEEP_SECONDS = 1.0
# Long enough for another worker to hear of the room and claim a job.
GIVE_WAY_SECONDS = 0.03
MAX_KEYS_TIMED = 5000


class WaitingKeys:
    def __init__(self, quarantined: bool, clock: Callable[[], float]) -> None:
        self._quarantined = quarantined
        self._clock = clock
        self._unchecked: list[Lane] = []
        self._lanes: dict[str, list[Lane]] = {}
        self._due_at: dict[str, float] = {}  # Of those that wait for a time, and not for a job.
        self._misses: Counter[str] = Counter()

    def forget(self) -> None:
        """Forget all lanes, which a survey lists again."""
        self._unchecked, self._lanes, self._due_at, self._misses = [], {}, {}, Counter()

    def has_unchecked(self) -> bool:
        return bool(self._unchecked)

    def next_chance(self) -> float:
        return 0 if self._unchecked else min(self._due_at.values(), default=float("inf"))

    def add(self, lane: Lane, *, gave_jobs: bool) -> None:
        """Take in a lane that gave fewer jobs than were asked for. A check will say why."""
        self._unchecked.append(lane)
        if gave_jobs:
            del self._misses[lane.key or ""]
        else:
            self._misses[lane.key or ""] += 1

    def take(self, freed_keys: Iterable[str]) -> list[Lane]:
        lanes: list[Lane] = []
        for key in freed_keys:
            self._due_at.pop(key, None)
            lanes += self._lanes.pop(key, ())
        return lanes

    def take_due(self) -> list[Lane]:
        """Take out the lanes whose time has come, and the unchecked ones that can go on."""
        now = self._clock()
        due = [key for key, due_at in self._due_at.items() if due_at <= now]
        kept = set(map(id, self.keep_back(self._unchecked)))
        unchecked, self._unchecked = self._unchecked, []
        return [lane for lane in unchecked if id(lane) not in kept] + self.take(due)

    def keep_back(self, lanes: Sequence[Lane]) -> list[Lane]:
        """Check the lanes, and return those that can start no job now."""
        kept = []
        heads = keys.heads(lanes, quarantined=self._quarantined) if lanes else []
        for lane, head in zip(lanes, heads, strict=True):
            key = lane.key or ""
            wait = self._seconds_to_wait(key, head)
            if head:
                lane.job_name = head.job_name
            if wait:
                kept.append(lane)
            if wait and head and len(self._lanes) < MAX_KEYS:
                self._lanes.setdefault(key, []).append(lane)
                if wait < float("inf"):
                    due_at = self._clock() + wait
                    self._due_at[key] = min(due_at, self._due_at.get(key, due_at))
        return kept

    def _seconds_to_wait(self, key: str, head: keys.Head | None) -> float:
        misses = self._misses[key]
        if not (head and head.has_room):
            return float("inf")
        if head.rate and (wait := head.bucket.seconds_to_wait()):
            return wait
        if misses > MAX_RETRIES:
            return float("inf")
        return FIRST_RETRY_SECONDS * 2.0 ** (misses - 1) if misses else 0


class KeyHandover:
    """Lets the workers of other queues have a key's room now and then.

    A worker claims a key's next job in the round trip that ends the last. If it serves only some
    queues, the key's jobs in the others would wait for all of its own.
    """

    def __init__(self) -> None:
        self._kept_since: dict[str, float] = {}
        self.until: dict[str, float] = {}

    def note_freed(self, keys: Iterable[str], now: float) -> None:
        if len(self._kept_since) > MAX_KEYS_TIMED:
            self._kept_since.clear()
        for key in keys:
            if now >= self._kept_since.setdefault(key, now) + KEEP_SECONDS:
                self._kept_since[key] = self.until[key] = now + GIVE_WAY_SECONDS

    def expire(self, now: float) -> None:
        self.until = {key: until for key, until in self.until.items() if until > now}
