"""The entry point of a worker process. This module must import before Django is set up."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, NoReturn

import django
from django import db
from django.conf import settings

from django_jobgroups.store.workers import Identity
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.board import Board, Order
from django_jobgroups.worker.config import WorkerConfig
from django_jobgroups.worker.connections import worker_settings
from django_jobgroups.worker.logs import configure_logging
from django_jobgroups.worker.ownership import mark_transactions

if TYPE_CHECKING:
    from django_jobgroups.worker.dispatcher import Dispatcher

PR_SET_PDEATHSIG = 1

# Ctrl-C and service managers signal the whole process group.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def stop_signals_deferred() -> Iterator[None]:
    """A process that starts in this block gets them only once ``main`` is ready for them."""
    if sys.platform == "win32":
        yield
    else:
        resource_tracker.ensure_running()  # Starting it would unblock them.
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def main(config: WorkerConfig, identity: Identity, board: Board, names: dict[str, str]) -> None:
    if sys.platform == "linux":
        # Unlike the watchdog, this also works while a job holds the GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def stop(*_: object) -> None:
        board.status.order = max(board.status.order, Order.STOP)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    _set_up_django(identity.application_name, names)
    configure_logging(config.verbosity)

    from django_jobgroups.worker.dispatcher import Dispatcher

    dispatcher = Dispatcher(config, identity.id, board)
    start_essential_thread("watchdog", lambda: _watch(dispatcher, board))
    dispatcher.run()
    if board.running():
        _exit_at_once(0)


def _set_up_django(application_name: str, names: dict[str, str]) -> None:
    # Under a test runner, the supervisor's databases are not those of the settings module.
    for alias, name in names.items():
        db.connections.settings[alias]["NAME"] = name
    django.setup()  # First, as a database backend may import models.
    for wrapper in db.connections.all():
        wrapper.close()
        if wrapper.vendor == "postgresql":
            wrapper.settings_dict.update(worker_settings(wrapper.settings_dict))
    mark_transactions(application_name)
    # Job classes that only views import are registered this way.
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)


def _watch(dispatcher: "Dispatcher", board: Board) -> None:
    """Enforce timeouts, pass orders on, and show the supervisor that Python still runs here."""
    supervisor = multiprocessing.parent_process()
    while supervisor and supervisor.is_alive():
        board.status.pulse = time.monotonic()
        for station in dispatcher.threads.stations:
            station.interrupt_if_overdue()
        if board.status.order != Order.WORK:
            dispatcher.threads.nudge()
        supervisor.join(0.1)
    _exit_at_once(1)


def _exit_at_once(status: int) -> NoReturn:
    """Leave without letting the jobs that still run take another step."""
    sys.stdout.flush()
    os._exit(status)
