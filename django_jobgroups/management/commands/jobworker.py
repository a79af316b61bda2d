"""``manage.py jobworker``: its options, and the checks before a supervisor starts."""

import signal
import sys
import threading
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from typing import Any

import psycopg
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db.migrations.executor import MigrationExecutor

from django_jobgroups.carriers import pooling, schemas
from django_jobgroups.compat import checking
from django_jobgroups.db import database, encoding
from django_jobgroups.job import eager
from django_jobgroups.models import JobRecord
from django_jobgroups.worker import reloading
from django_jobgroups.worker.config import WorkerConfig, own_launch
from django_jobgroups.worker.connections.own import supervisor_connection
from django_jobgroups.worker.logs import configure_logging
from django_jobgroups.worker.process.main import run as run_process
from django_jobgroups.worker.supervisor.health import serve_health
from django_jobgroups.worker.supervisor.main import CannotStart, Supervisor


class Command(BaseCommand):
    help = "Runs background jobs until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--queues", type=queue_names, default=(), help="Comma-separated. Default: all.")
        add("--processes", type=positive, default=1, help="Default: %(default)s.")
        add("--threads", type=positive, default=4, help="In each process. Default: %(default)s.")
        add(
            "--async-jobs",
            type=positive,
            metavar="N",
            help="How many run at once in each process. Default: as --threads.",
        )
        add("--burst", action="store_true", help="Exit when nothing is left to run.")
        add(
            "--grace",
            type=seconds,
            default=25,
            metavar="SECONDS",
            help="How long a stop waits for running jobs. Default: %(default)s.",
        )
        add("--max-jobs", type=positive, metavar="N", help="Replace a process after N jobs.")
        add(
            "--max-memory",
            type=positive,
            metavar="MB",
            help="Replace a process that grows past MB.",
        )
        add(
            "--health-port",
            metavar="[ADDRESS:]PORT",
            help="Answer HTTP probes here. Default address: 127.0.0.1.",
        )
        add("--reload", action="store_true", help="Restart when code changes. For development.")

    @eager.in_a_worker()
    def handle(self, **options: Any) -> None:
        if launch := own_launch():
            run_process(launch)
            return
        if isinstance(options["queues"], str):  # call_command() does not parse its keywords.
            options["queues"] = queue_names(options["queues"])
        if options["max_memory"] and sys.platform == "win32":
            raise CommandError("--max-memory is not available on Windows.")
        config = WorkerConfig(
            **{f.name: options[f.name] for f in fields(WorkerConfig) if f.name in options}
        )
        if options["reload"] and config.burst:
            raise CommandError("--reload runs until it is stopped, so it cannot go with --burst.")
        configure_logging(config.verbosity)
        if options["reload"] and not reloading.is_child():
            restarter = reloading.Restarter()
            with on_stop_signals(restarter.request_stop):
                restarter.run()
        else:
            self._supervise(config, options)

    def _supervise(self, config: WorkerConfig, options: dict[str, Any]) -> None:
        try:
            with ExitStack() as stack:
                checking.require_all()
                stack.enter_context(supervisor_connection())
                require_migrations()
                require_storable(config.queues)
                require_separate_schemas()
                supervisor = Supervisor(config)
                if options["health_port"]:
                    host, port = address(options["health_port"])
                    stack.enter_context(serve_health(host, port, supervisor.is_healthy))
                if options["reload"]:
                    stack.enter_context(on_stop_signals(lambda: None))
                    reloading.obey_parent(supervisor)
                else:
                    stack.enter_context(on_stop_signals(supervisor.request_stop))
                supervisor.run()
        except (CannotStart, ImproperlyConfigured) as error:
            raise CommandError(error) from error


def require_migrations() -> None:
    connection = database.connection()
    try:
        executor = MigrationExecutor(connection)
        has_tables = JobRecord._meta.db_table in connection.introspection.table_names()
    except db.OperationalError as error:
        raise CommandError(f"Cannot reach the database {connection.alias!r}: {error}") from error
    latest = executor.loader.graph.leaf_nodes("django_jobgroups")
    # A test database may have the tables and no record of migrations.
    is_recorded = any(app == "django_jobgroups" for app, _ in executor.loader.applied_migrations)
    if not has_tables or (is_recorded and executor.migration_plan(latest)):
        raise CommandError(
            "django_jobgroups has unapplied migrations. "
            f"Run `manage.py migrate --database {connection.alias}`."
        )


def require_storable(queues: Sequence[str]) -> None:
    for queue in queues:
        try:
            encoding.check("--queues", queue)
        except ValueError as error:
            raise CommandError(error) from None


def require_separate_schemas() -> None:
    if not (connection := schemas.schema_connection()):
        return
    try:
        is_unsafe = pooling.mixes_search_paths(connection)
    except psycopg.OperationalError as error:
        raise CommandError(f"Cannot reach the database {connection.alias!r}: {error}") from error
    if is_unsafe:
        raise CommandError(
            f"The pooler before the database {connection.alias!r} shares sessions, and "
            "django-tenants sets its schema for a session. Jobs would reach other tenants' rows. "
            "Connect workers directly, or through a pool in session mode."
        )


@contextmanager
def on_stop_signals(react: Callable[[], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda *_: react())
                stack.callback(signal.signal, number, previous)
        yield


def queue_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
    if "" in names:
        raise ArgumentTypeError(f"{text!r} has an empty queue name")
    return names


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above zero")
    if int(text) >= 10**18:
        raise ArgumentTypeError(f"{text} is too large")
    return int(text)


def seconds(text: str) -> float:
    if not float(text) >= 0:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def address(value: str | int) -> tuple[str, int]:
    host, _, port = str(value).rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise CommandError(f"--health-port: {port!r} is not a port.")
    return host.strip("[]") or "127.0.0.1", int(port)
