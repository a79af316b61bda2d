"""What a notification says of a new job."""

from django.db import connection
from django.utils.safestring import SafeString

from django_jobgroups import Limit
from django_jobgroups.claiming import wakeups
from tests.testapp.jobs import Noop


def test_it_names_the_lane_although_the_names_are_of_a_subclass_of_str(
    transactional_db, monkeypatch
):
    monkeypatch.setattr(wakeups, "COALESCING_WINDOW", 0)
    heard = []
    wakeups.listen(connection)
    connection.connection.add_notify_handler(heard.append)
    try:
        Noop().enqueue(queue=SafeString("mail"), limit=Limit(SafeString("tenant")))
    finally:
        connection.close()

    [lane] = [wakeups.Wakeup.parse(each.payload).lane for each in heard]
    assert (lane.queue, lane.key) == ("mail", "tenant")
