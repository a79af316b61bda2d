"""What a question showed, in a signed value that its form carries to the answer."""

from collections.abc import Collection
from itertools import accumulate, pairwise
from typing import Self

import msgspec
from django.core import signing

ID_FIELDS = ("chosen_groups", "ending_groups", "related_rows", "running_jobs")


class Extent(msgspec.Struct, kw_only=True):
    """What an action would destroy. Jobs are only counted, since there may be millions."""

    chosen_groups: set[int] = set()
    # Those that are cancelled or deleted, later stages included.
    ending_groups: set[int] = set()
    related_rows: set[int] = set()
    counts: dict[str, int] = {}
    # Of cancelling, which also discards a running job if it comes back for a retry.
    waiting_jobs: int = 0
    running_jobs: set[int] = set()

    def covers(self, now: "Extent", returned_jobs: int) -> bool:
        """Whether nothing has grown. ``returned_jobs`` of those that were running now wait."""
        return (
            now.chosen_groups <= self.chosen_groups
            and now.ending_groups <= self.ending_groups
            and now.related_rows <= self.related_rows
            and all(count <= self.counts.get(name, 0) for name, count in now.counts.items())
            and now.waiting_jobs <= self.waiting_jobs + returned_jobs
        )


class Evidence(msgspec.Struct, kw_only=True):
    extent: Extent
    newest_id: int
    unseen_transactions: list[int]
    offers_waiver: bool

    def sign(self, salt: str) -> str:
        data = msgspec.to_builtins(self)
        for name in ID_FIELDS:
            data["extent"][name] = _gaps(data["extent"][name])
        return signing.dumps(data, salt=salt, compress=True)

    @classmethod
    def load(cls, signed: str, salt: str) -> Self | None:
        """None if it is missing, damaged, or from another question or version."""
        try:
            evidence = msgspec.convert(data := signing.loads(signed, salt=salt), cls)
        except (signing.BadSignature, msgspec.ValidationError):
            return None
        for name in ID_FIELDS:
            setattr(evidence.extent, name, set(accumulate(data["extent"].get(name, ()))))
        return evidence


def _gaps(ids: Collection[int]) -> list[int]:
    """These compress far better than the ids."""
    return [later - earlier for earlier, later in pairwise([0, *sorted(ids)])]
