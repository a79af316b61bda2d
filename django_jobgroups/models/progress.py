"""How far groups and jobs have got."""

from dataclasses import dataclass
from typing import Any

from django.db.models import F, Field, Func

from django_jobgroups.store.groups import ledger


@dataclass(frozen=True, kw_only=True)
class Progress:
    total: int
    succeeded: int
    failed: int
    cancelled: int
    has_ended: bool = False

    @property
    def pending(self) -> int:
        """Members that wait or run."""
        return self.total - self.succeeded - self.failed - self.cancelled

    @property
    def percent(self) -> float:
        """The share of members that are no longer pending. An empty group has 100 once ended."""
        if not self.total:
            return 100.0 if self.has_ended else 0.0
        return 100 * (self.total - self.pending) / self.total


@dataclass(frozen=True)
class JobProgress:
    done: int
    total: int | None
    message: str


class Totals(Func):
    """A group's counts as a list. As a subquery, it costs nothing for rows outside the page."""

    def __init__(self) -> None:
        super().__init__(F("pk"), F("path"), output_field=Field())

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        pk, path = (compiler.compile(column)[0] for column in self.get_source_expressions())
        return f"(SELECT {ledger.totals_of('g')} FROM (SELECT {pk}, {path}) AS g (id, path))", ()
