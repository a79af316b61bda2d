from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import pytest
from django.utils.functional import SimpleLazyObject

from django_jobgroups import InvalidArguments, Job
from django_jobgroups.backend import as_job
from tests.backend.framework import tasks_setting
from tests.reports.leaks import SECRET, Charge, sign_in
from tests.testapp.models import Account, Event


class Holds(Job):
    value: Any = None
    hidden: str = field(default="unseen", repr=False)

    def perform(self):
        pass


@dataclass
class Login:
    user: str
    password: Any


class Pair(NamedTuple):
    user: str
    password: str


class Packed(msgspec.Struct):
    user: str
    password: str


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: Login("ann", secret),
        lambda secret: Pair("ann", secret),
        lambda secret: Packed("ann", secret),
        lambda secret: Charge(api_token=secret),
        lambda secret: {"rows": [{"api_key": secret, "key": "line"}]},
        lambda secret: ("mysql", "--password", secret),
        lambda secret: {f"postgres://ann:{secret}@db"},
        lambda secret: f"token={secret}".encode(),
        lambda secret: [{"token": secret}, f"It is {secret}"],
    ],
)
def test_a_secret_is_masked_and_the_rest_reads_as_usual(make):
    job = Holds(value=make(SECRET))
    assert repr(job) == str(job) == f"Holds(value={make('********')!r})"


def test_a_dict_subclass_is_masked():
    job = Holds(value=defaultdict(list, pin=[1]))
    assert repr(job) == "Holds(value=defaultdict({'pin': '********'}))"


def test_ordinary_values_read_as_in_a_dataclass():
    value = [1, 2.5, None, (1,), (), set(), {}, "it's", b"x", Decimal(1), date(2020, 1, 2), {1: 2}]
    assert repr(Holds(value=value)) == f"Holds(value={value!r})"


def test_a_task_s_positional_arguments_go_by_their_names(settings):
    settings.TASKS = tasks_setting()
    shown = repr(as_job(sign_in, "ann", SECRET))
    assert shown == "sign_in(args={'user': 'ann', 'password': '********'}, kwargs={})"


def test_a_class_s_own_repr_is_used_and_inherited():
    @dataclass
    class Brief(Login):
        def __repr__(self):
            return "<brief>"

    class Own(Holds):
        def __repr__(self):
            return f"<{super().__repr__()[-14:]}>"

    class Plain(Holds):
        pass

    class Heir(Plain, Own):
        pass

    assert repr(Heir(value=Brief("ann", SECRET))) == "<value=<brief>)>"


def test_a_generated_repr_does_not_take_over():
    class Mixed(Login, Job):
        pass

    @dataclass(kw_only=True)
    class Decorated(Job):
        password: str

    assert repr(Mixed(user="ann", password=SECRET)).endswith("(user='ann', password='********')")
    assert repr(Decorated(password=SECRET)).endswith("Decorated(password='********')")


def test_no_query_is_made(db, django_assert_num_queries):
    pk = Event.objects.create(label="a").pk
    deferred = Event.objects.only("pk").get()
    loaded = SimpleLazyObject(lambda: deferred)
    assert loaded.pk == pk
    job = Holds(
        value=[deferred, loaded, SimpleLazyObject(Event.objects.get), Account.objects.all()]
    )
    with django_assert_num_queries(0):
        shown = repr(job)
    event = f"<testapp.Event pk={pk}>"
    assert shown == f"Holds(value=[{event}, {event}, <SimpleLazyObject>, <QuerySet>])"


def test_it_never_raises():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    assert repr(Holds(value=Broken())) == "Holds(value=<Broken>)"
    assert repr(Charge.__new__(Charge)) == "Charge(padding='')"
    job = Holds()
    job.value = [job, job]
    assert repr(job).startswith("Holds(value=[Holds(value=[")


@pytest.mark.parametrize("value", ["x" * 1_000_000, list(range(100_000))], ids=type)
def test_long_values_are_cut(value):
    assert len(repr(Holds(value=value))) < 1000


class Typed(Job):
    login: Login | None = None
    pin: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)

    def perform(self):
        pass


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"pin": 2**53 + 1}, "pin: ******** (int) would come back as ******** (float)."),
        ({"login": Login("ann", (SECRET,))}, "login.password: ******** (tuple)"),
        ({"options": {"tokens": {SECRET: ()}}}, "options['tokens']: ******** (tuple)"),
        ({"options": {"a": Login("ann", SECRET)}}, "Login(user='ann', password='********')"),
        ({"options": {"a": ("Cookie", SECRET)}}, "['a']: ('Cookie', '********') (tuple)"),
        ({"options": {"a": ["--token", Decimal(1)]}}, "['a'][1]: ******** (Decimal)"),
    ],
)
def test_a_refusal_does_not_quote_a_secret(db, fields, message):
    with pytest.raises(InvalidArguments) as caught:
        Typed(**fields).enqueue()
    assert message in str(caught.value)
    assert SECRET not in str(caught.value)
