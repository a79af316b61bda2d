"""The entry point of a worker process."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from django import db
from django.conf import settings

from django_jobgroups.compat import worker as compat
from django_jobgroups.worker.config import Launch
from django_jobgroups.worker.connections.own import worker_settings
from django_jobgroups.worker.connections.ownership import Ownership
from django_jobgroups.worker.connections.pool import ConnectionPool
from django_jobgroups.worker.logs import configure_logging
from django_jobgroups.worker.process.dispatcher import Dispatcher
from django_jobgroups.worker.process.watchdog import Watchdog, exit_at_once
from django_jobgroups.worker.shared_state import Command, SharedState
from django_jobgroups.worker.slots.base import note_subprocess

# Service managers signal every process of the service.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def run(launch: Launch) -> None:
    path = Path(launch.shared_state_path)
    with path.open("r+b") as file:
        shared = SharedState(launch.config.slots, file)
    with suppress(OSError):
        path.unlink()  # A supervisor that is killed could not.
    _handle_stop_signals(shared)

    for wrapper in db.connections.all():
        wrapper.close()
        if wrapper.vendor == "postgresql":
            wrapper.settings_dict.update(worker_settings(wrapper.settings_dict))
    ownership = Ownership(launch.identity.application_name)
    compat.share_backends_between_contexts()
    compat.report_new_subprocesses(note_subprocess)
    # Job classes that only views import are registered this way.
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)
    configure_logging(launch.config.verbosity)
    _collect_garbage_less_often()

    pool = ConnectionPool(ownership, launch.config.threads)
    dispatcher = Dispatcher(launch.config, launch.identity, shared, pool)
    Watchdog(dispatcher, shared, launch.supervisor_pid).start()
    dispatcher.run()
    if shared.running():
        exit_at_once(0)


def _collect_garbage_less_often() -> None:
    """Keep Python from searching the loaded project again and again under many jobs."""
    gc.freeze()
    if usual := gc.get_threshold()[0]:
        gc.set_threshold(max(usual, ALLOCATIONS_BETWEEN_COLLECTIONS))


def _handle_stop_signals(shared: SharedState) -> None:
    def stop(*_: object) -> None:
        shared.give(Command.STOP)

    usual = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
    if sys.platform == "win32":
        return

    def restore() -> None:
        for number, handler in usual.items():
            if signal.getsignal(number) is stop:
                signal.signal(number, handler)
        unblock()

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    # A job's forked child gets the usual handlers. Python would drop a signal that came first.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS),
        after_in_parent=unblock,
        after_in_child=restore,
    )
