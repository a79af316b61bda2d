"""Leaving state on a database session, and looking for what another job has left."""

import os

from django.db import connection

from django_jobgroups import current_job
from tests.chaos import journal

LOCK_CLASS = 1

SET = f"""
    SET chaos.tenant = 'acme'; SET search_path = nowhere; SET ROLE tenant;
    SELECT pg_advisory_lock_shared({LOCK_CLASS}, 0)
"""

# Behind a pooler, a session is shared with strangers as soon as its transaction ends.
SET_LOCAL = f"""
    SET LOCAL chaos.tenant = 'acme'; SET LOCAL search_path = nowhere; SET LOCAL ROLE tenant;
    SELECT pg_advisory_xact_lock_shared({LOCK_CLASS}, 0)
"""

FIND = f"""
    SELECT concat_ws(', ',
        CASE WHEN current_setting('chaos.tenant', true) <> '' THEN 'a setting' END,
        CASE WHEN current_setting('search_path') = 'nowhere' THEN 'a search path' END,
        CASE WHEN current_user <> 'app' THEN 'a role' END,
        (SELECT 'an advisory lock' FROM pg_locks
         WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND pid = pg_backend_pid())
    )
"""


def leave(*, is_local: bool) -> None:
    is_local |= os.environ["CHAOS_ROUTE"] == "pooled"
    with connection.cursor() as cursor:
        cursor.execute(SET_LOCAL if is_local else SET)
    journal.note("state set", job_id=current_job().id)


def look_for_leftovers() -> None:
    with connection.cursor() as cursor:
        [found] = cursor.execute(FIND).fetchone()
    if found:
        journal.note("state found", job_id=current_job().id, text=found)
