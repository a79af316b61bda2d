"""A group's counts, summed from its ledger."""

from dataclasses import dataclass
from typing import Any

from django.db.models import OuterRef, Subquery, Sum
from django.db.models.functions import Coalesce

from django_jobgroups.models.tables import LedgerEntry

COLUMN_BY_COUNT = {
    "total": "added",
    "succeeded": "succeeded",
    "failed": "failed",
    "cancelled": "cancelled",
}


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


def count_annotations() -> dict[str, Any]:
    """``total_jobs`` and so on. As subqueries, they cost nothing for rows outside the page."""
    entries = LedgerEntry.objects.filter(group=OuterRef("pk")).values("group")
    return {
        f"{count}_jobs": Coalesce(Subquery(entries.annotate(sum=Sum(column)).values("sum")), 0)
        for count, column in COLUMN_BY_COUNT.items()
    }
