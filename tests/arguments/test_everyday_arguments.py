"""Values as projects really have them, and classes that JSON has no form for."""

import enum
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

import pydantic
import pytest
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.db import models
from django.utils.functional import SimpleLazyObject

from django_jobgroups import InvalidArguments, Job, register_type
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain, enqueued
from tests.support.internals import Codec
from tests.testapp.jobs import Flaky, Note
from tests.testapp.models import Account, notes

pytestmark = pytest.mark.django_db

register_type(Fraction, dump=str, load=Fraction)


class Status(models.TextChoices):
    PAID = "paid"


class Level(enum.IntEnum):
    HIGH = 2


class Address(pydantic.BaseModel):
    street: str = pydantic.Field(alias="Street")
    rent: Decimal = Decimal(0)
    token: pydantic.SecretStr | None = None


class Everyday(Job):
    text: str = ""
    number: int = 0
    fraction: float = 0.0
    status: Status | None = None
    level: Level | None = None
    counts: dict[str, int] | None = None
    numbers: Sequence[int] | None = None
    strict: list[int] | None = None
    user: User | None = None
    accounts: list[Account] | None = None
    address: Address | None = None
    share: Fraction | None = None
    anything: Any = None

    def perform(self):
        pass


def round_trip(job):
    job.enqueue()
    [loaded] = enqueued(type(job))
    return loaded


@pytest.mark.parametrize(
    ("field", "given", "arrives"),
    [
        ("text", Status.PAID, "paid"),
        ("status", "paid", Status.PAID),
        ("number", Level.HIGH, 2),
        ("level", 2, Level.HIGH),
        ("fraction", 1, 1.0),
        ("counts", Counter("aa"), {"a": 2}),
        ("counts", defaultdict(int, a=1), {"a": 1}),
        ("counts", OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        ("numbers", (1, 2), [1, 2]),
        ("address", Address(Street="High", rent="1.10"), Address(Street="High", rent="1.10")),
        ("share", Fraction(1, 3), Fraction(1, 3)),
    ],
)
def test_an_equal_value_arrives_as_the_declared_type(field, given, arrives):
    loaded = getattr(round_trip(Everyday(**{field: given})), field)
    assert (type(loaded), repr(loaded)) == (type(arrives), repr(arrives))


@pytest.mark.parametrize(
    ("field", "given", "message"),
    [
        ("status", "unpaid", "Invalid enum value"),
        ("level", True, ""),
        ("strict", (1, 2), "would come back as"),
        ("address", {"Street": "High"}, "would come back as"),
        ("address", Address(Street="High", token="hunter2222"), "would not come back equal"),
        ("share", 0.5, "would come back as"),
        ("anything", Fraction(1, 3), "would come back as"),
        ("accounts", lambda: Account.objects.all(), r"Pass list\(queryset\)"),
        ("text", ContentFile(b"", "a.csv"), "Pass the instance that has the file"),
    ],
)
def test_any_other_is_refused(field, given, message):
    with pytest.raises(InvalidArguments, match=rf"Everyday\.{field}\b.*{message}") as raised:
        Everyday(**{field: given() if callable(given) else given}).enqueue()
    assert "hunter" not in str(raised.value)
    assert not JobRecord.objects.exists()


@pytest.mark.parametrize(
    ("declared", "given", "arrives"),
    [
        (tuple[int, int] | dict[str, list[int]], {"a": [1]}, {"a": [1]}),
        (list[int] | dict[str, Sequence[int]], {"a": (1,)}, {"a": [1]}),
        (dict[str, int] | list[Sequence[int]], [(1,)], [[1]]),
        (Literal["all"] | list[Sequence[int]], [(1,)], [[1]]),
    ],
)
def test_a_value_is_judged_by_its_own_member_of_a_union(declared, given, arrives):
    codec = Codec("value", declared)
    assert codec.load(codec.dump(given)) == arrives


def test_a_user_can_be_wrapped_twice():
    user = User.objects.create(username="ann")
    wrapped = SimpleLazyObject(lambda: SimpleLazyObject(lambda: user))
    assert round_trip(Everyday(user=wrapped)).user == user


def test_loading_makes_one_query_for_each_model(django_assert_num_queries):
    accounts = Account.objects.bulk_create(Account(name=str(n)) for n in range(1000))
    user = User.objects.create(username="ann")
    Everyday(user=user, accounts=accounts[::-1], anything={"model": "T", "pk": "x"}).enqueue()
    with django_assert_num_queries(1 + 2):
        [loaded] = enqueued(Everyday)
    assert (loaded.user, loaded.accounts) == (user, accounts[::-1])


class Then(Job):
    first: Note
    others: list[Job] | None = None

    def perform(self):
        self.first.enqueue()


def test_a_job_in_a_field_comes_back_as_its_own_class():
    inner = Everyday(accounts=[Account.objects.create()])
    job = Then(first=Note(label="inner"), others=[Flaky(), inner])
    assert round_trip(job) == job
    drain()
    assert notes() == ["inner"]


def test_a_job_of_another_class_is_refused():
    with pytest.raises(InvalidArguments, match=r"Then\.first"):
        Then(first=Everyday()).enqueue()


class Forgiving(Everyday):
    class Meta:
        discard_if_missing = True


def test_a_deleted_argument_fails_or_discards_the_job_at_once():
    accounts = [Account.objects.create(), Account.objects.create()]
    with JobGroup.objects.open() as group:
        failing = group.enqueue(Everyday(accounts=accounts))
        group.enqueue(Forgiving(accounts=accounts))
    accounts[1].delete()
    drain(raise_errors=False)
    failing.refresh_from_db()
    assert (failing.state, failing.attempts) == ("failed", 1)
    assert (group.progress().failed, group.progress().cancelled) == (1, 1)


def enqueue_a_vast_value():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
    value = ["x"]
    for _ in range(40):
        value = [value, value]
    Everyday(anything=value).enqueue()


@pytest.mark.skipif(sys.platform != "linux", reason="It sets a limit on memory.")
def test_a_vast_value_is_refused_before_it_fills_the_memory(manage):
    producer = manage("shell", "-c", f"from {__name__} import *; enqueue_a_vast_value()")
    assert producer.wait() == 1
    assert "Everyday.anything is over the limit of 16 MiB" in producer.output


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from 3.14.")
def test_an_annotation_can_name_what_is_defined_later():
    class Early(Job):
        later: DefinedLater  # noqa: F821

        def perform(self) -> DefinedLater:  # noqa: F821
            return self.later

    class DefinedLater(enum.Enum):
        A = "a"

    assert round_trip(Early(later=DefinedLater.A)).later is DefinedLater.A


class Patch(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    price: int | None = None
    parts: list["Patch"] = []


class Patches(pydantic.RootModel[list[Patch]]):
    pass


class Update(Job):
    patch: Patch
    patches: Patches

    def perform(self):
        pass


def test_pydantic_models_still_know_which_fields_were_set():
    patch = Patch(parts=[Patch(price=None), Patch()])
    job = Update(patch=patch, patches=Patches([patch]))
    job.enqueue()
    [loaded] = enqueued(Update)
    assert loaded == job
    given = {"parts": [{"price": None}, {}]}
    assert loaded.patch.model_dump(exclude_unset=True) == given
    assert loaded.patches.model_dump(exclude_unset=True) == [given]
    assert drain() == 1


def test_a_model_is_refused_as_a_key():
    codec = Codec("Stock", dict[Account, int])
    with pytest.raises(InvalidArguments, match="a dict with a model as its key"):
        codec.dump({Account.objects.create(name="acme"): 1})


class Wrap(Job):
    job: Job

    def perform(self):
        pass


@pytest.mark.parametrize("given", [{"name": "shop.jobs.Recount"}, {"$job": "shop.jobs.Gone"}])
def test_a_dict_is_refused_for_a_job(db, given):
    with pytest.raises(InvalidArguments, match="No job class has the name"):
        Wrap(job=given).enqueue()
