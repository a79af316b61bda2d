"""Django signals for all jobs, groups and workers."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from django.dispatch import Signal

from django_jobgroups.wrapping import Wrapper, enter, unwind

logger = logging.getLogger("django_jobgroups")

Receiver = TypeVar("Receiver", bound=Callable[..., Any])


class LifecycleSignal(Signal):
    def notify(self, sender: type, **named: Any) -> list[Wrapper]:
        """Send, logging whatever receivers raise, and return the wrappers among them."""
        try:
            return _wrappers_among(self.send_robust(sender, **named))
        except BaseException:
            logger.exception("A signal receiver raised.")
            return []

    def _log_robust_failure(self, receiver: object, error: Exception) -> None:
        # Django's version raises for a receiver with no __qualname__, such as a partial.
        logger.error("The signal receiver %r raised.", receiver, exc_info=error)


class StepSignal(LifecycleSignal):
    """A signal whose step can be wrapped with ``around``."""

    def require(self, sender: type, **named: Any) -> list[Wrapper]:
        """Send, letting a receiver's exception through, and return the wrappers."""
        return _wrappers_among(self.send(sender, **named))

    @contextmanager
    def wrapping(self, sender: type, **named: Any) -> Iterator[None]:
        """Send, and run the block inside the wrappers. No receiver can keep it from running."""
        entered: list[Wrapper] = []
        for wrapper in self.notify(sender, **named):
            try:
                enter(entered, wrapper)
            except BaseException:
                logger.exception("%r raised before its yield.", wrapper)
        try:
            yield
        except BaseException as error:
            unwind(entered, error)
            raise
        unwind(entered, None)


def _wrappers_among(responses: list[tuple[Any, Any]]) -> list[Wrapper]:
    return [response for _, response in responses if inspect.isgenerator(response)]


def around(signal: StepSignal, **connect_options: Any) -> Callable[[Receiver], Receiver]:
    """Connect a generator that yields once, where the signal's step is to run.

    It sees the step's exception and cannot swallow it. The options are ``Signal.connect``'s.
    """
    if not isinstance(signal, StepSignal):
        raise TypeError(
            "Only job_enqueuing, job_started, job_errored, job_failed, worker_started and "
            "worker_tick have a step to wrap."
        )

    def connect(receiver: Receiver) -> Receiver:
        if not inspect.isgeneratorfunction(receiver):
            raise TypeError(f"{receiver!r} must be a synchronous generator that yields once.")
        signal.connect(receiver, **{"weak": False, **connect_options})
        return receiver

    return connect


job_enqueuing = StepSignal()
job_enqueued = LifecycleSignal()
job_started = StepSignal()
job_succeeded = LifecycleSignal()
job_errored = StepSignal()
job_failed = StepSignal()
job_finished = LifecycleSignal()

worker_started = StepSignal()
worker_tick = StepSignal()
worker_stopped = LifecycleSignal()

group_blocked = LifecycleSignal()
group_unblocked = LifecycleSignal()
group_completed = LifecycleSignal()
group_cancelled = LifecycleSignal()
