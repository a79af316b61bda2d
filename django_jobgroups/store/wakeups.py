"""Telling workers, after a commit, that there is something to do. They poll as well."""

import logging
import time
from enum import StrEnum
from functools import partial

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobgroups.store import database

logger = logging.getLogger("django_jobgroups")

CHANNEL = "django_jobgroups"

# A process sends each topic at most once in this many seconds. In return, listeners look
# a second time this long after a notification.
COALESCING_WINDOW = 0.005


class Topic(StrEnum):
    CLAIM = "claim"
    UPKEEP = "upkeep"

    @classmethod
    def for_state(cls, state: str) -> "Topic":
        return cls.CLAIM if state == "ready" else cls.UPKEEP


_sent_at: dict[Topic, float] = {}


def wake(topic: Topic) -> None:
    # Inside a transaction, NOTIFY would hold a cluster-wide lock through the commit's flush.
    database.on_commit(partial(_send, topic))


def listen(connection: BaseDatabaseWrapper) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"LISTEN {CHANNEL}")


def _send(topic: Topic) -> None:
    now = time.monotonic()
    if now - _sent_at.get(topic, 0) < COALESCING_WINDOW:
        return
    _sent_at[topic] = now
    try:
        database.execute(f"NOTIFY {CHANNEL}, '{topic}'", "")
    except db.Error as error:
        # The caller's work is committed, so it must not see an exception.
        logger.warning("Could not wake the workers: %s", error)
