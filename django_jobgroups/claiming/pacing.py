"""How fast a worker goes through pages of lanes that give it no jobs."""

from collections.abc import Callable

# After a page, it rests this many times as long as the page took.
REST_WITH_NEWS = 1
REST_WHILE_BUSY = 12
REST_WITHOUT_NEWS = 40
BUSY_FOR_SECONDS = 0.25


class LapPacer:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._page_seconds = self._page_ended_at = 0.0
        self._claimed_at = self._news_at = self._checked_up_to = -float("inf")

    def hurry(self, at: float) -> None:
        """There may be new jobs, until a lap that has begun since then has ended."""
        self._news_at = at

    def note_claim(self) -> None:
        self._claimed_at = self._clock()

    def note_page(self, started_at: float) -> None:
        self._page_ended_at = self._clock()
        self._page_seconds = self._page_ended_at - started_at

    def note_lap(self, begun_at: float) -> None:
        self._checked_up_to = begun_at

    def next_page(self) -> float:
        def after(rest: float) -> float:
            return self._page_ended_at + rest * self._page_seconds

        if self._news_at <= self._checked_up_to:
            return after(REST_WITHOUT_NEWS)
        idle_at = max(after(REST_WITH_NEWS), self._claimed_at + BUSY_FOR_SECONDS)
        return min(idle_at, after(REST_WHILE_BUSY))
