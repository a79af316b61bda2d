"""Mistakes of habit get an error where they are written."""

import asyncio
from functools import wraps
from typing import Any, ClassVar

import pytest

from django_jobgroups import InvalidArguments, Job, hooks
from tests.testapp.jobs import Noop


def define(**body):
    return type("Ported", (Noop,), body)


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("max_retries", "max_attempts"),
        ("autoretry_for", "retry_on"),
        ("throws", "discard_on"),
        ("retry_backoff", "retry_delay"),
        ("soft_time_limit", "timeout"),
        ("ignore_result", "keep_result"),
        ("expires", "expires_after"),
    ],
)
def test_celerys_options_get_our_word(name, ours):
    message = f"{name} is Celery's word: use {ours}"
    for body in ({name: 0}, {"Meta": type("Meta", (), {name: 0})}):
        with pytest.raises(TypeError, match=message):
            define(**body)
    with pytest.raises(TypeError, match=message):
        type("Ported", (type("Base", (), {name: 0}), Noop), {})
    with pytest.raises(TypeError, match=message):
        Noop().enqueue(**{name: 0})
    assert getattr(define(__annotations__={name: ClassVar[int]}, **{name: 3}), name) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            {"on_failure": lambda self, exc, task_id, args, kwargs, einfo: None},
            r"on_failure\(self, exc, .*, einfo\) will be called as on_failure\(self, error\)",
        ),
        ({"on_success": lambda self, retval: None}, r"as on_success\(self\)"),
        ({"on_error": lambda self: None}, r"as on_error\(self, error\)"),
        ({"perform": lambda self, *, order: None}, r"as perform\(self\)"),
        ({"retry_delay": lambda self: None}, r"as retry_delay\(self, attempt\)"),
        ({"limited_by": lambda self, key: None}, r"as limited_by\(self\)"),
        ({"tell": hooks.after_job_failure(lambda self: None)}, r"\(self, error\)"),
        ({"prepare": hooks.before_job_attempt(lambda self, job: None)}, r"\(self\)"),
        ({"Meta": type("Meta", (), {"retry_delay": lambda: 1})}, r"retry_delay\(attempt\)"),
        ({"Meta": type("Meta", (), {"retry_delay": 30})}, "retry_delay must be a timedelta"),
        ({"Meta": type("Meta", (), {"discard_on": KeyError})}, "discard_on must be a tuple"),
        ({"on_retry": lambda self: None}, "never called: use on_error"),
    ],
)
def test_a_method_that_could_not_be_called_is_refused(body, message):
    with pytest.raises(TypeError, match=message):
        define(**body)


def test_a_decorator_may_supply_arguments():
    def injecting(method):
        return wraps(method)(lambda self: method(self, "client"))

    assert define(perform=injecting(lambda self, client: client))().perform() == "client"


def test_enqueueing_a_class_says_how():
    with pytest.raises(TypeError, match=r"as in MyJob\(a=1\).enqueue\(\)"):
        Noop.enqueue(text="Hello")
    with pytest.raises(TypeError, match=r"MyJob\(a=1\).aenqueue"):
        asyncio.run(Noop.aenqueue("Hello"))


def test_a_tuple_for_any_says_what_to_do():
    class Loose(Job):
        options: dict[str, Any]
        perform = Noop.perform

    with pytest.raises(InvalidArguments, match=r"\['to'\].*Pass list\(\) of it, or declare"):
        Loose(options={"to": ("a", "b")}).enqueue()
