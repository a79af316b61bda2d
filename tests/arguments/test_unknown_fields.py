"""A job that was stored with a field which this code lacks waits for code that has it."""

import enum
import json
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest
from django.db.models.functions import Now

from django_jobgroups import Job, UnknownJob, register_type, signals
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.testapp.jobs import Note
from tests.testapp.models import Account, notes

pytestmark = pytest.mark.django_db


@dataclass
class Row:
    sku: str = ""


@dataclass
class Tree:
    children: "list[Tree]"


class Address(TypedDict):
    city: str


class Pair(NamedTuple):
    number: int
    row: Row


class Cat(msgspec.Struct, tag=True, rename="camel"):
    lives_left: int


class Dog(msgspec.Struct, tag=True):
    tricks: int


class Import(Note):
    label: str = "ran"
    rows: list[Row] | None = None
    by_sku: Annotated[dict[str, tuple[int, Row]], msgspec.Meta(title="Rows")] | None = None
    tree: Tree | None = None
    address: Address | None = None
    pair: Pair | None = None
    pet: Cat | Dog | None = None
    anything: Any = None
    plain: dict[str, int] | None = None


STORED = {
    "dry_run": {"dry_run": True},
    "rows.old": {"rows": [{"sku": "a"}, {"sku": "b", "old": 1}]},
    "by_sku.old": {"by_sku": {"a": [1, {"old": 1}]}},
    "tree.old": {"tree": {"children": [{"children": [{"children": [], "old": 1}]}]}},
    "address.old": {"address": {"city": "Ulm", "old": 1}},
    "pair.row.old": {"pair": [1, {"old": 1}]},
    "pet.tricks": {"pet": {"type": "Cat", "livesLeft": 9, "tricks": 1}},
}


def stored_as(job, arguments):
    record = job.enqueue()
    JobRecord.objects.update(arguments=json.dumps(arguments))
    return record


@pytest.mark.parametrize("path", STORED)
def test_the_job_is_put_off_unless_its_class_names_the_field(connect, path):
    started = []
    connect(signals.job_started, lambda **kwargs: started.append(True))
    record = stored_as(Import(), STORED[path])
    with pytest.raises(UnknownJob, match=f"no field '{path}'.*Meta.removed_fields"):
        drain()
    record.refresh_from_db()
    assert (record.state, record.attempts, started) == ("scheduled", 0, [])

    class Tolerant(Import):
        class Meta:
            removed_fields = [path]

    JobRecord.objects.update(name=Tolerant._definition.options.name)
    drain(include_scheduled=True)
    assert notes() == ["ran"]


def test_keys_that_are_data_are_no_fields():
    Import(anything={"a": {"b": 1}}, plain={"c": 1}, pet=Dog(1), rows=[Row()]).enqueue()
    drain()
    assert notes() == ["ran"]


def test_a_payment_that_was_put_off_has_not_started():
    class Payment(Note):
        class Meta:
            at_most_once = True

    record = stored_as(Payment(label=""), {"label": "x" * 10_000, "dry_run": True})
    drain(raise_errors=False)
    JobRecord.objects.update(arguments='{"label": "paid"}')
    record.run_now()
    drain()
    assert notes() == ["paid"]


class Colour(enum.Enum):
    RED = "red"


class Shade:
    def __init__(self, colour):
        self.colour = colour


register_type(Shade, dump=lambda shade: shade.colour.name, load=lambda name: Shade(Colour[name]))


class Options(pydantic.BaseModel):
    mode: Literal["fast"] = "fast"


class Pay(Note):
    label: str = "paid"
    colour: Colour = Colour.RED
    pet: Cat | Dog | None = None
    amount: int = 0

    class Meta:
        at_most_once = True


class PayAndQuery(Pay):
    shade: Shade | None = None
    account: Account | None = None
    options: Options | None = None
    then: Job | None = None


@pytest.mark.parametrize(
    ("kind", "newer"),
    [
        *((kind, {"colour": "blue"}) for kind in (Pay, PayAndQuery)),
        (Pay, {"pet": {"type": "Bird"}}),
        (Pay, {"amount": "1.50"}),
        (PayAndQuery, {"dry_run": True}),
        (PayAndQuery, {"shade": "BLUE"}),
        (PayAndQuery, {"account": {"model": "testapp.Newer", "pk": "1"}}),
        (PayAndQuery, {"options": {"mode": "dry"}}),
        (PayAndQuery, {"options": {"dry_run": True}}),
        (PayAndQuery, {"then": {"$job": "shop.jobs.Newer"}}),
        (PayAndQuery, {"then": {"$job": "tests.testapp.jobs.Note", "label": "", "dry_run": True}}),
    ],
    ids=str,
)
def test_whatever_only_newer_code_can_load_waits_for_that_code_unstarted(kind, newer):
    record = stored_as(kind(), newer)
    drain(raise_errors=False)
    record.refresh_from_db()
    assert (record.state, record.attempts, record.history().count()) == ("scheduled", 0, 0)
    JobRecord.objects.update(arguments="{}")
    record.run_now()
    drain()
    assert notes() == ["paid"]


def test_after_a_day_it_fails_with_its_arguments_whole(connect):
    failed = []
    connect(signals.job_failed, lambda sender, **kwargs: failed.append(sender))
    stored_as(Import(), STORED["dry_run"])
    JobRecord.objects.update(unknown_since=Now() - timedelta(hours=25))
    drain(raise_errors=False)
    assert JobRecord.objects.values_list("state", "arguments").get() == (
        "failed",
        '{"dry_run": true}',
    )
    assert failed == [Import]


def test_removed_fields_add_up_along_the_mro():
    class Mixin(Job):
        class Meta:
            removed_fields = ["a"]

    class Both(Mixin, Note):
        class Meta:
            removed_fields = ["b"]

    stored_as(Both(label=""), {"label": "ran", "a": 1, "b": 2})
    drain()
    assert notes() == ["ran"]


def test_removed_fields_must_be_a_list():
    with pytest.raises(TypeError, match=r"Meta\.removed_fields must be a list"):

        class Wrong(Note):
            class Meta:
                removed_fields = "old"
