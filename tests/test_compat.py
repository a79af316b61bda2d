"""Each private name that the package relies on still does what it did, and is used in one place."""

import ast
import io
import logging
import multiprocessing.pool
import re
import sys
import threading
from concurrent.futures import process
from contextvars import Context
from pathlib import Path

import pytest
from django.core.cache import caches
from django.core.management.base import OutputWrapper
from django.db import connection, transaction
from django.dispatch import Signal
from django.utils.functional import SimpleLazyObject

from django_jobgroups import compat
from django_jobgroups.compat import checking, worker
from django_jobgroups.models import JobGroup, JobRecord
from tests.admin.pages import JOBS
from tests.support.processes import ROOT
from tests.testapp.jobs import Noop
from tests.testapp.models import Account, note, notes

# Django and Python document these.
DOCUMENTED = {"_meta", "_state", "_base_manager", "_asdict", "_fields", "_exit"}
UNDOCUMENTED = {"atomic_blocks", "run_on_commit", "close_if_health_check_failed"}
UNDOCUMENTED |= {"global_event_processors", "thread_sensitive_context"}

SOURCES = {path: ast.parse(path.read_text()) for path in ROOT.glob("django_jobgroups/**/*.py")}
OUTSIDE_COMPAT = {path: tree for path, tree in SOURCES.items() if path.parent.name != "compat"}


def names_defined_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self" | "cls"), name):
                yield name


def names_used_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(_, name) | ast.alias(name):
                yield name
            case ast.Call(ast.Name("getattr" | "setattr"), [_, ast.Constant(str(name)), *_]):
                yield name
            case ast.Subscript(ast.Call(ast.Name("vars")), ast.Constant(str(name)), ast.Load()):
                yield name


def test_no_other_module_uses_a_private_name():
    own = {name for tree in OUTSIDE_COMPAT.values() for name in names_defined_in(tree)}
    assert not {
        (path.name, name)
        for path, tree in OUTSIDE_COMPAT.items()
        for name in set(names_used_in(tree)) - own - DOCUMENTED
        if name in UNDOCUMENTED or re.fullmatch(r"_[a-zA-Z]\w*", name)
    }


def patches_in(tree):
    """Assignments to an attribute of something that was imported from another package."""
    imported = {
        (alias.asname or alias.name).split(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        and not getattr(node, "module", "").startswith("django_jobgroups")
        for alias in node.names
    }
    for node in ast.walk(tree):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_assigned and ast.unparse(node).split(".")[0] in imported:
            yield ast.unparse(node)


def test_no_other_module_patches_another_package():
    assert "subprocess.Popen.__init__" in patches_in(SOURCES[Path(worker.__file__)])
    patches = [patch for tree in OUTSIDE_COMPAT.values() for patch in patches_in(tree)]
    assert patches == ["logging.lastResort"]  # Python documents that one.


WITHOUT = """
import sys, asgiref.sync
from django.core.management import execute_from_command_line
{damage}
execute_from_command_line(["manage.py", *sys.argv[1:]])
"""
VISIT = """
import django_jobgroups.backend, django_jobgroups.tracing, tests.urls
from tests.testapp.jobs import Noop
Noop().enqueue()
"""


def run_damaged(manage, damage, *command):
    return manage(*command, program=[sys.executable, "-c", WITHOUT.format(damage=damage)])


def test_a_site_needs_nothing_that_only_a_worker_does(manage):
    site = run_damaged(manage, "del asgiref.sync._restore_context", "shell", "-c", VISIT)
    assert site.wait() == 0
    assert JobRecord.objects.count() == 1


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("del asgiref.sync._restore_context", "with asgiref"),
        ("asgiref.sync._restore_context = id", "with asgiref"),
        ("import psycopg; psycopg.Connection.adapters = psycopg.adapters", "with psycopg"),
        ("import sentry_sdk; sentry_sdk.scope.add_global_event_processor = id", "with sentry-sdk"),
        ("import sentry_sdk; del sentry_sdk.client.current_stacktrace", "with sentry-sdk"),
        (
            "import sentry_sdk; sentry_sdk.VERSION = '3.9'\n"
            "sentry_sdk.Scope.apply_to_telemetry = id; del sentry_sdk.Scope.apply_to_telemetry",
            "with sentry-sdk",
        ),
        (
            "from django.db.backends.postgresql.base import Database, DatabaseWrapper\n"
            "DatabaseWrapper.get_new_connection = lambda self, given: Database.connect(**given)",
            "with Django",
        ),
    ],
)
def test_a_worker_does_not_start_where_something_has_changed(manage, damage, named):
    Noop().enqueue()
    started = run_damaged(manage, damage, "jobworker", "--burst")
    assert started.wait() == 1
    assert named in started.output
    assert JobRecord.objects.get().state == "ready"


def test_what_a_worker_needs_is_there(db):
    checking.require_all()


def test_the_orms_statements_are_told_from_the_projects(db):
    verdicts = []

    def judge(execute, *query):
        verdicts.append(worker.source_of_statement() is not None)
        return execute(*query)

    with connection.execute_wrapper(judge):
        with transaction.atomic():
            Account.objects.create()
            Account.objects.update(name="a")
        assert verdicts == [True] * 4
        connection.cursor().execute("SELECT 1")
        list(Account.objects.raw("SELECT 1 AS id"))
    assert verdicts[4:] == [False] * 2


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
    monkeypatch.setattr(worker, "TASK_PACKAGES", ())
    monkeypatch.setitem(vars(caches), "_connections", vars(caches)["_connections"])

    def is_shared():
        return Context().run(lambda: caches["default"]) is Context().run(lambda: caches["default"])

    assert not is_shared()
    worker.share_backends_between_contexts()
    assert is_shared()


def test_leaked_logging_locks_are_released():
    handler, results = logging.StreamHandler(io.StringIO()), []
    handler.acquire()
    handler.acquire()
    worker.release_logging_locks()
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
    assert worker.serves_a_pool(multiprocessing.Process(target=process._process_worker))
    assert worker.serves_a_pool(multiprocessing.Process(target=multiprocessing.pool.worker))
    assert not worker.serves_a_pool(multiprocessing.Process(target=print))
