"""Django signals for all jobs, groups and workers."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from django.dispatch import Signal

from django_jobgroups import compat
from django_jobgroups.carriers import crossing
from django_jobgroups.db.transactions import CAUGHT_ERROR, SavepointGuard, TransactionLost
from django_jobgroups.utils.awaiting import resolve
from django_jobgroups.utils.logs import logger
from django_jobgroups.utils.wrapping import Wrapper, Wrappers, within

Receiver = TypeVar("Receiver", bound=Callable[..., Any])


class LifecycleSignal(Signal):
    def notify(self, sender: type, **named: Any) -> list[Wrapper]:
        """Send, logging whatever receivers raise, and return the wrappers among them."""
        responses = []
        for receiver in compat.live_receivers(self, sender):
            try:
                with SavepointGuard() as guard:
                    response = receiver(signal=self, sender=sender, **named)
                    if inspect.isawaitable(response):
                        response = resolve(crossing.on_this_loop(response))
                    responses.append((receiver, response))
                if guard.rolled_back:
                    logger.error("In the signal receiver %r: %s", receiver, CAUGHT_ERROR)
            except BaseException as error:
                if self._lets_through(error):
                    raise
                logger.exception("The signal receiver %r raised.", receiver)
        return _wrappers_among(responses)

    def _lets_through(self, error: BaseException) -> bool:
        return False


class CallerSignal(LifecycleSignal):
    """A signal that is sent in the midst of a view's or a job's own code."""

    def _lets_through(self, error: BaseException) -> bool:
        # Ctrl-C and a job's timeout are meant for the caller, wherever they land.
        return isinstance(error, TransactionLost) or not isinstance(error, Exception)


class StepSignal(LifecycleSignal):
    """A signal whose step can be wrapped with ``around``."""

    def require(self, sender: type, **named: Any) -> list[Wrapper]:
        """Send, letting a receiver's exception through, and return the wrappers."""
        return _wrappers_among(self.send(sender, **named))

    def enter(self, sender: type, **named: Any) -> Wrappers:
        """Send, and run the wrappers up to their yields. No receiver can stop the step."""
        entered = Wrappers()
        for wrapper in self.notify(sender, **named):
            try:
                entered.enter(wrapper)
            except BaseException:
                logger.exception("%r raised before its yield.", wrapper)
        return entered

    def wrap_nothing(self, sender: type, **named: Any) -> None:
        self.enter(sender, **named).unwind(None)

    @contextmanager
    def wrapping(self, sender: type, **named: Any) -> Iterator[None]:
        entered = self.enter(sender, **named)
        try:
            yield
        except BaseException as error:
            entered.unwind(error)
            raise
        entered.unwind(None)

    def requiring(self, sender: type, **named: Any) -> AbstractContextManager[None]:
        """Send, and wrap a step that any receiver's exception stops."""
        return within(self.require(sender, **named))


def _wrappers_among(responses: list[tuple[Any, Any]]) -> list[Wrapper]:
    return [response for _, response in responses if inspect.isgenerator(response)]


def around(
    signal: StepSignal, *, thread_sensitive: bool = True, **connect_options: Any
) -> Callable[[Receiver], Receiver]:
    """Connect a generator that yields once, where the signal's step is to run.

    It sees the step's exception and cannot swallow it. The options are ``Signal.connect``'s.
    A ``job_started`` receiver that never blocks, and keeps its state in context variables, can set
    ``thread_sensitive=False``. For an async job it then runs on the event loop, which is quicker.
    """
    if not isinstance(signal, StepSignal):
        raise TypeError(
            "Only job_enqueuing, job_loading, job_started, job_errored, job_failed, "
            "worker_started and worker_tick have a step to wrap."
        )

    def connect(receiver: Receiver) -> Receiver:
        if not inspect.isgeneratorfunction(receiver):
            raise TypeError(f"{receiver!r} must be a synchronous generator that yields once.")
        if not thread_sensitive:
            vars(receiver)["thread_sensitive"] = False
        signal.connect(receiver, **{"weak": False, **connect_options})
        return receiver

    return connect


job_enqueuing = StepSignal()
job_enqueued = CallerSignal()
job_loading = StepSignal()
job_started = StepSignal()
job_succeeded = LifecycleSignal()
job_errored = StepSignal()
job_failed = StepSignal()
job_finished = LifecycleSignal()

worker_started = StepSignal()
worker_tick = StepSignal()
worker_stopped = LifecycleSignal()

group_blocked = CallerSignal()
group_unblocked = CallerSignal()
group_completed = LifecycleSignal()
group_cancelled = LifecycleSignal()
