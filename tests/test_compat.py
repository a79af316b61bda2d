"""Each private name that the package relies on still does what it did, and is used in one place."""

import io
import logging
import multiprocessing.pool
import re
import threading
from concurrent.futures import process
from contextvars import Context

import pytest
from django.core.cache import caches
from django.core.management.base import OutputWrapper
from django.db import connection, transaction
from django.dispatch import Signal
from django.utils.functional import SimpleLazyObject

from django_jobgroups import compat
from django_jobgroups.models import JobGroup
from tests.admin.pages import JOBS
from tests.support.processes import ROOT
from tests.testapp.jobs import Noop
from tests.testapp.models import Account, note, notes

PRIVATE = r"""\b(atomic_blocks|run_on_commit|_is_pk_set|_live_receivers|_log_robust_failure|_clone
    |_extract_model_params|close_if_health_check_failed|_wrapped|_queryset_class|_db|_out)\b"""


def test_no_other_module_uses_them():
    files = ROOT.glob("django_jobgroups/**/*.py")
    users = [file.name for file in files if re.search(PRIVATE, file.read_text(), re.VERBOSE)]
    assert users == ["compat.py"]


def test_open_blocks_are_counted_and_rolled_back(transactional_db):
    with transaction.atomic():
        note("kept")
        transaction.atomic().__enter__()
        note("undone")
        assert compat.transaction_depth(connection) == 2
        compat.roll_back_innermost_block(connection)
        assert compat.transaction_depth(connection) == 1
    assert notes() == ["kept"]


def test_a_connection_is_closed_inside_a_block(transactional_db):
    transaction.atomic().__enter__()
    note("undone")
    compat.close_with_its_blocks(connection)
    assert (connection.connection, compat.transaction_depth(connection), notes()) == (None, 0, [])


def test_commit_callbacks_are_seen_and_dropped(transactional_db):
    ran = []
    with transaction.atomic():
        transaction.on_commit(first := lambda: ran.append(1))
        assert compat.commit_callbacks(connection) == [first]
        count = compat.count_commit_callbacks(connection)
        transaction.on_commit(lambda: ran.append(2))
        compat.drop_commit_callbacks(connection, keep=count)
    assert ran == [1]


def test_cache_backends_can_outlive_a_context(monkeypatch):
    monkeypatch.setattr(compat, "TASK_PACKAGES", ())
    monkeypatch.setitem(vars(caches), "_connections", vars(caches)["_connections"])

    def is_shared():
        return Context().run(lambda: caches["default"]) is Context().run(lambda: caches["default"])

    assert not is_shared()
    compat.share_backends_between_contexts()
    assert is_shared()


def test_leaked_logging_locks_are_released():
    handler, results = logging.StreamHandler(io.StringIO()), []
    handler.acquire()
    handler.acquire()
    compat.release_logging_locks()
    other = threading.Thread(target=lambda: results.append(handler.lock.acquire(blocking=False)))
    other.start()
    other.join()
    handler.createLock()
    assert results == [True]


def test_saved_instances_and_chosen_databases(db):
    account = Account.objects.create()
    assert (compat.is_saved(Account()), compat.is_saved(account)) == (False, True)
    account.delete()
    assert not compat.is_saved(account)
    querysets = Account.objects.all(), Account.objects.using("other")
    assert [compat.chosen_database(queryset) for queryset in querysets] == [None, "other"]


def test_a_signals_receivers_are_listed():
    async def for_all(**kwargs):
        pass

    def for_int(**kwargs):
        pass

    signal = Signal()
    signal.connect(for_all)
    signal.connect(for_int, sender=int)
    assert compat.live_receivers(signal, int) == [for_int, for_all]
    assert compat.live_receivers(signal, str) == [for_all]


def test_lazy_objects_are_unwrapped_but_not_loaded():
    lazy = SimpleLazyObject(lambda: SimpleLazyObject(lambda: "value"))
    assert compat.unwrap(lazy) is lazy
    assert lazy.upper() == "VALUE"
    assert type(compat.unwrap(lazy)) is str


def test_a_commands_stream():
    assert compat.stream_behind(OutputWrapper(stream := io.StringIO())) is stream


def test_get_or_create_takes_a_groups_options(db):
    group, _ = JobGroup.objects.get_or_create(key="a", defaults={"on_completion_job": Noop()})
    assert group.callbacks.count() == 1


@pytest.mark.django_db
def test_the_admin_pages_through_a_list_of_ids(admin_client):
    record = Noop().enqueue()
    assert f"#{record.pk}" in admin_client.get(JOBS).content.decode()


def test_a_pools_processes_are_told_from_others():
    assert compat.serves_a_pool(multiprocessing.Process(target=process._process_worker))
    assert compat.serves_a_pool(multiprocessing.Process(target=multiprocessing.pool.worker))
    assert not compat.serves_a_pool(multiprocessing.Process(target=print))
