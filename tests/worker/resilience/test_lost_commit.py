import select
import socket

import psycopg
import pytest
from django.db import OperationalError, connection

from tests.support.internals import database, is_connection_error, socket_of


def test_a_commit_that_cannot_be_sent_counts_as_a_lost_connection(transactional_db):
    """With a last message to read, as after a crash, libpq does not call the connection bad."""
    connection.cursor().execute("LISTEN last_words")
    raw = connection.connection
    with psycopg.connect(raw.info.dsn, password=raw.info.password, autocommit=True) as other:
        other.execute("NOTIFY last_words")
    with socket_of(raw) as line:
        select.select([line], [], [])
        line.shutdown(socket.SHUT_WR)
    try:
        with pytest.raises(OperationalError) as raised:
            database.execute_and_commit("SELECT 1")
        assert is_connection_error(raised.value)
        assert raw.broken
    finally:
        connection.close()
