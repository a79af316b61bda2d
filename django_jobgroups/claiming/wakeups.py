"""Telling workers, after a commit, that there is something to do. They poll as well."""

import time
from enum import StrEnum
from functools import partial
from threading import Event

import msgspec
import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.db import database
from django_jobgroups.db.sql import as_json
from django_jobgroups.job import eager
from django_jobgroups.job.eligibility import JobState

CHANNEL = "django_jobgroups"
PROBE_CHANNEL = "django_jobgroups_probe"
UNLISTEN_TRIES = 1000
PROBE_SECONDS = 5
MAX_PAYLOAD_BYTES = 4000  # Half of the server's limit, as its encoding may need more.

# A process sends each topic at most once in this many seconds. In return, listeners look
# a second time this long after a notification.
COALESCING_WINDOW = 0.005


class Topic(StrEnum):
    CLAIM = "claim"
    MAINTENANCE = "maintenance"

    @classmethod
    def for_state(cls, state: str) -> "Topic":
        return cls.CLAIM if state == JobState.READY else cls.MAINTENANCE


_sent_at: dict[Topic, float] = {}


class Wakeup(msgspec.Struct, array_like=True):
    topic: Topic
    lane: Lane | None = None  # Where a single new job is. It spares an idle worker a survey.
    promoted: list[Lane] = []  # Of jobs that have come due. A lap could take long to reach them.

    @classmethod
    def parse(cls, payload: str) -> "Wakeup":
        try:
            return msgspec.json.decode(payload, type=cls)
        except msgspec.DecodeError:  # From another version, perhaps. Looking never hurts.
            return cls(Topic.CLAIM)


def wake(topic: Topic, lane: Lane | None = None) -> None:
    connection = database.connection()
    if connection.in_atomic_block:
        # Inside a transaction, NOTIFY would hold a cluster-wide lock through the commit's flush.
        # The commit may bring more urgent jobs too, so name no lane.
        connection.on_commit(partial(_send, Wakeup(topic)))
    else:
        _send(Wakeup(topic, lane))
    eager.note_news()


def announce_promoted(lanes: list[Lane]) -> None:
    while len(msgspec.json.encode(wakeup := Wakeup(Topic.CLAIM, None, lanes))) > MAX_PAYLOAD_BYTES:
        lanes = lanes[: len(lanes) // 2]
    _send(wakeup)


def hears_notifications(listener: BaseDatabaseWrapper, stopping: Event) -> bool:
    """Whether the listener gets a notification. Behind a pooler in transaction mode it does not."""
    session = _session_that_runs(listener, f"LISTEN {PROBE_CHANNEL}")
    try:
        database.execute(f"NOTIFY {PROBE_CHANNEL}")
        give_up_at = time.monotonic() + PROBE_SECONDS
        while time.monotonic() < give_up_at and not stopping.is_set():
            if list(listener.connection.notifies(timeout=0.05, stop_after=1)):
                return True
        return False
    finally:
        # Such a pooler picks any of its sessions. The statement changes nothing in the others.
        for _ in range(UNLISTEN_TRIES):
            if _session_that_runs(listener, f"UNLISTEN {PROBE_CHANNEL}") == session:
                break
            time.sleep(0.01)


def _session_that_runs(listener: BaseDatabaseWrapper, command: str) -> int:
    with psycopg.ClientCursor(listener.connection) as cursor:
        [(pid,)] = cursor.execute(f"SELECT pg_backend_pid(); {command}")
    return int(pid)


def listen(connection: BaseDatabaseWrapper) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"LISTEN {CHANNEL}")


def _send(wakeup: Wakeup) -> None:
    now = time.monotonic()
    if now - _sent_at.get(wakeup.topic, 0) < COALESCING_WINDOW and not wakeup.promoted:
        return
    _sent_at[wakeup.topic] = now
    payload = as_json(wakeup)
    with database.after_the_fact("Could not wake the workers"):
        database.execute(f"SELECT pg_notify('{CHANNEL}', %(payload)s)", payload=payload)
