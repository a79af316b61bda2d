from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection, connections, transaction

from tests.support.waiting import eventually


class Session:
    """Another thread, and so another database connection, that runs what it is given."""

    def __init__(self):
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.run(connections.close_all)
        self._thread.shutdown()

    def start(self, function, *args, **kwargs):
        return self._thread.submit(function, *args, **kwargs)

    def run(self, function, *args, **kwargs):
        return self.start(function, *args, **kwargs).result(40)

    @contextmanager
    def transaction(self, *, commit=True):
        """Keep a transaction open in the session for the length of the block."""
        atomic = transaction.atomic()
        self.run(atomic.__enter__)
        try:
            yield self
        finally:
            if not commit:
                self.run(transaction.set_rollback, True)
            self.run(atomic.__exit__, None, None, None)


def wait_for_backend(condition):
    """Wait until a connection to the test database matches a condition on pg_stat_activity."""

    def exists():
        with connection.cursor() as cursor:
            cursor.execute(
                f"SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
            )
            return cursor.fetchone()

    eventually(exists)


def wait_until_someone_waits_for_a_lock():
    wait_for_backend("wait_event_type = 'Lock'")
