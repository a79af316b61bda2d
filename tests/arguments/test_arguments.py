import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, get_origin
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st

from django_jobgroups import InvalidArguments, Job, enqueue_many
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain, enqueued
from tests.support.internals import alternatives
from tests.testapp.jobs import Note
from tests.testapp.models import Account, notes

pytestmark = pytest.mark.django_db


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Row:
    sku: str
    price: Decimal


class Everything(Job):
    text: str = ""
    number: int = 0
    fraction: float = 0.0
    moment: datetime | None = None
    day: date | None = None
    clock: time | None = None
    duration: timedelta | None = None
    amount: Decimal | None = None
    uuid: UUID | None = None
    blob: bytes = b""
    path: Path | None = None
    colour: Colour | None = None
    pair: tuple[int, str] | None = None
    tags: set[str] | None = None
    by_number: dict[int, date] | None = None
    rows: list[Row] | None = None
    loose: dict[str, Any] | None = None
    anything: Any = None
    opaque: object = None
    account: Account | None = None
    users: list[User] | None = None

    def perform(self):
        pass


def round_trip(**arguments):
    """Store the job both ways, as they escape text differently, and load it."""
    JobRecord.objects.all().delete()
    Everything(**arguments).enqueue()
    enqueue_many([Everything(**arguments)])
    single, bulk = enqueued(Everything)
    assert repr(single) == repr(bulk)
    return bulk


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "NUL \0, tab \t, \\N, 100% 'quoted' {braces} \U0001f600\n\\."},
        {"number": 2**80, "fraction": -0.0},
        {"moment": datetime(2026, 1, 2, 3, 4, 5, 6, UTC), "day": date.max, "clock": time(1, 2, 3)},
        {"moment": datetime(2026, 1, 2)},
        {"duration": timedelta(days=-1, microseconds=1), "amount": Decimal("1.10")},
        {"uuid": uuid4(), "blob": b"\0\xff", "path": Path("/a/b c"), "colour": Colour.RED},
        {"pair": (1, "a"), "tags": {"a"}, "by_number": {2: date.min, 1: date.max}},
        {"rows": [Row("a", Decimal(1))], "loose": {"z": [1, 1.0, True, None], "a": {}}},
    ],
)
def test_values_come_back_equal_and_of_the_same_type(arguments):
    loaded = round_trip(**arguments)
    assert repr(loaded) == repr(Everything(**arguments))


def test_a_datetime_in_a_repeated_hour_keeps_its_instant():
    moment = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert round_trip(moment=moment).moment.timestamp() == moment.timestamp()


def test_lazy_and_safe_strings_arrive_as_str():
    loaded = round_trip(text=gettext_lazy("Yes"), loose={mark_safe("k"): mark_safe("<b>")})
    assert (loaded.text, loaded.loose) == ("Yes", {"k": "<b>"})
    assert type(loaded.text) is type(loaded.loose["k"]) is str


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("text", 1),
        ("text", "\ud800"),
        ("text", Colour.RED),
        ("number", True),
        ("number", "1"),
        ("fraction", float("nan")),
        ("fraction", True),
        ("fraction", 2**53 + 1),
        ("amount", "1.5"),
        ("day", datetime(2026, 1, 2)),
        ("amount", 1.5),
        ("path", "/a"),
        ("pair", [1, "a"]),
        ("rows", [{"sku": "a", "price": "1"}]),
        ("rows", [Row("a", "1")]),
        ("loose", {"at": datetime(2026, 1, 2)}),
        ("loose", {"nested": [float("inf")]}),
        ("loose", {1: 1}),
        ("anything", (1, 2)),
        ("anything", object()),
        ("account", Account(name="unsaved")),
        ("account", 7),
    ],
)
def test_a_value_that_would_change_is_refused_by_name(field, value):
    with pytest.raises(InvalidArguments, match=rf"Everything\.{field}\b"):
        Everything(**{field: value}).enqueue()
    assert not JobRecord.objects.exists()


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InvalidArguments, match=r"Everything\.anything"):
        Everything(anything=loop).enqueue()


def test_the_limit_is_16_mib():
    Note(label="x" * (16 * 2**20 - 20)).enqueue()
    with pytest.raises(InvalidArguments, match=r"Everything\.text.*16 MiB"):
        Everything(text="x" * 16 * 2**20).enqueue()
    assert JobRecord.objects.count() == 1


def test_instances_are_reloaded_through_the_base_manager(django_assert_num_queries):
    account, user = Account.objects.create(name="old"), User.objects.create(username="ann")
    with django_assert_num_queries(1):  # The insert.
        Everything(account=account, users=[SimpleLazyObject(lambda: user)]).enqueue()
    Account.objects.update(name="new", is_active=False)
    [loaded] = enqueued(Everything)
    assert (loaded.account, loaded.account.name, loaded.users) == (account, "new", [user])


@pytest.mark.parametrize("field", ["account", "anything", "opaque"])
def test_an_instance_is_refused_where_its_model_is_not_declared(field):
    with pytest.raises(InvalidArguments, match=rf"Everything\.{field}"):
        Everything(**{field: User.objects.create(username="ann")}).enqueue()


def test_a_deleted_instance_is_an_error_of_that_job_alone():
    account = Account.objects.create()
    record = Everything(account=account).enqueue()
    Note(label="other").enqueue()
    account.delete()
    drain(raise_errors=False)
    record.refresh_from_db()
    assert record.attempts == 1
    assert "no longer exists" in record.last_error
    assert notes() == ["other"]


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
ANYTHING = st.recursive(
    JSON
    | st.floats()
    | st.datetimes()
    | st.decimals()
    | st.binary()
    | st.uuids()
    | st.timedeltas(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=4,
)
FIELDS = [name for name in Everything.__annotations__ if name != "tags"]  # A set's repr varies.


@given(JSON)
def test_json_values_always_survive(value):
    assert repr(round_trip(anything=value).anything) == repr(value)


@given(st.sampled_from(FIELDS), ANYTHING)
def test_any_value_in_any_field_arrives_equal_and_as_declared_or_is_refused(field, value):
    try:
        loaded = getattr(round_trip(**{field: value}), field)
    except InvalidArguments:
        assert not JobRecord.objects.exists()
        return
    declared = list(alternatives(Everything.__annotations__[field]))
    assert loaded == value or (isinstance(value, Decimal) and repr(loaded) == repr(value))
    if declared in ([Any], [object]):
        assert repr(loaded) == repr(value)
    else:
        assert type(loaded) in [get_origin(kind) or kind for kind in declared]


@given(st.integers(-(2**53), 2**53))
def test_a_whole_number_serves_for_a_float_or_a_decimal(number):
    loaded = round_trip(fraction=number, amount=number)
    assert (loaded.fraction, loaded.amount) == (number, number)
    assert (type(loaded.fraction), type(loaded.amount)) == (float, Decimal)
