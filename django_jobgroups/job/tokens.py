"""The tokens by which a page polls a job or a group. They are signed, so nothing is stored."""

import re
from datetime import datetime
from typing import NamedTuple

from django.core.signing import BadSignature, Signer

JOB, GROUP, TASK = "j", "g", "task"

_SIGNED = re.compile(r"(([jg])([0-9]{1,18})-([0-9]{1,8}))-([\w-]{1,100})", re.ASCII)
_RESULT_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-([0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12})")


class Reference(NamedTuple):
    kind: str
    id: int
    proof: str  # Which the row has to match: its ``stamp_of()``, or a task's random part.


def stamp_of(created_at: datetime) -> str:
    """Tells a row from one with the same id in another database, in whichever time zone."""
    return str(created_at.second * 10**6 + created_at.microsecond)


def token_for(kind: str, row_id: int, created_at: datetime) -> str:
    return _signer().sign(f"{kind}{row_id}-{stamp_of(created_at)}").replace(":", "-")


def read(token: object) -> Reference | None:
    if match := _RESULT_ID.fullmatch(str(token)):
        return Reference(TASK, int(match[1] + match[2], 16), match[3].replace("-", ""))
    if not (match := _SIGNED.fullmatch(str(token))):
        return None
    try:
        _signer().unsign(f"{match[1]}:{match[5]}")
    except BadSignature:
        return None
    return Reference(match[2], int(match[3]), match[4])


def _signer() -> Signer:
    return Signer(salt="django_jobgroups.token")
