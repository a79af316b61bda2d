"""Whatever enqueue() accepts, a worker with the same code loads, and finds equal."""

import pickle
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict, Union

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from django_jobgroups import InvalidArguments, Job
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain, enqueued
from tests.support.internals import Codec
from tests.testapp.models import note, notes


@dataclass(frozen=True)
class Line:
    unit_price: int


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    first_line: Line
    more_lines: dict[str, list[Line]] = {}


class Stamped(BaseModel):
    number: int

    @pydantic.model_serializer(mode="wrap")
    def stamp(self, dump):
        return {**dump(self), "version": 2}


class Widened(BaseModel):
    line: Line

    @pydantic.field_serializer("line")
    def widen(self, line):
        return {"unit_price": line.unit_price, "gross": 2 * line.unit_price}


class Aliased(BaseModel):
    only_in: int = Field(validation_alias="in")
    only_out: int = Field(0, serialization_alias="out")
    either: int = Field(0, validation_alias=AliasChoices("a", "b"))
    deep: int = Field(0, validation_alias=AliasPath("outer", 0))


class Bow(BaseModel, frozen=True):
    arrows: int


class Axe(BaseModel, frozen=True):
    edge: str


class Armoury(BaseModel):
    weapons: frozenset[Bow | Axe]
    inner: list[Aliased] = []


class Cat(msgspec.Struct, tag=True, rename="camel", frozen=True, omit_defaults=True):
    lives_left: int = 9


class Dog(msgspec.Struct, tag=True, frozen=True):
    tricks: int


class Compact(msgspec.Struct, array_like=True, tag=True):
    line: Line


class Pair(NamedTuple):
    number: int
    line: Line


class Partial(TypedDict):
    line: NotRequired[Line]


if sys.version_info >= (3, 12):
    # Python 3.11 could not even parse these.
    exec("type Tree = Branch | list[Branch] | None; type Nested = int | list[Nested]")
else:
    Tree, Nested = Union["Branch", list["Branch"], None], int


@dataclass
class Branch:
    rest: Tree


class Nest(pydantic.BaseModel):
    nested: Nested


@pytest.mark.skipif(sys.version_info < (3, 12), reason="It needs the type statement.")
def test_an_alias_that_contains_itself_needs_a_class_around_it():
    nest = Nest(nested=[1, [2, [[3]]]])
    assert Codec("nest", Nest).load(Codec("nest", Nest).dump(nest)) == nest
    with pytest.raises(InvalidArguments, match="type alias that contains itself"):
        Codec("nested", Nested).dump([1])


NUMBERS, WORDS = st.integers(-9, 9), st.text("ab$.", max_size=2)
LINES = st.builds(Line, NUMBERS)
ALIASED = st.builds(
    lambda n, more: Aliased.model_validate({"in": n, **more}),
    NUMBERS,
    st.sampled_from([{}, {"only_out": 1}, {"b": 2}, {"outer": [3]}]),
)
PETS = st.builds(Cat, st.sampled_from([1, 9])) | st.builds(Dog, NUMBERS)
VALUES = {
    "camel": st.builds(
        Camel, first_line=LINES, more_lines=st.dictionaries(WORDS, st.lists(LINES, max_size=2))
    ),
    "stamped": st.builds(Stamped, number=NUMBERS),
    "widened": st.builds(Widened, line=LINES),
    "aliased": ALIASED,
    "armoury": st.builds(
        Armoury,
        weapons=st.frozensets(st.builds(Bow, arrows=NUMBERS) | st.builds(Axe, edge=WORDS)),
        inner=st.lists(ALIASED, max_size=2),
    ),
    "pets": st.sets(PETS),
    "compact": st.builds(Compact, LINES),
    "pair": st.builds(Pair, NUMBERS, LINES),
    "partial": st.fixed_dictionaries({}, optional={"line": LINES}),
    "by_rate": st.dictionaries(NUMBERS | st.sampled_from([0.5, 1.5]), LINES),
    "tree": st.recursive(
        st.none(), lambda rest: (one := st.builds(Branch, rest)) | st.lists(one), max_leaves=4
    ),
    "anything": st.dictionaries(WORDS, st.dictionaries(WORDS, NUMBERS)),
}


class Carry(Job):
    expected: bytes
    camel: Camel | None = None
    stamped: Stamped | None = None
    widened: Widened | None = None
    aliased: Aliased | None = None
    armoury: Armoury | None = None
    pets: set[Cat | Dog] | None = None
    compact: Compact | None = None
    pair: Pair | None = None
    partial: Partial | None = None
    by_rate: dict[float, Line] | None = None
    tree: Tree | None = None
    anything: Any = None

    def perform(self):
        for name, value in pickle.loads(self.expected).items():
            assert getattr(self, name) == value
        note("equal")


def carrying(values):
    return Carry(expected=pickle.dumps(values), **values)


@settings(max_examples=40)
@given(st.fixed_dictionaries(VALUES))
def test_in_this_process(db, values):
    carrying(values).enqueue()
    assert drain() == 1
    assert not JobRecord.objects.exists()


def test_on_a_worker_whose_sets_have_another_order(jobworker):
    @settings(max_examples=60)
    @given(st.fixed_dictionaries(VALUES))
    def enqueue(values):
        carrying(values).enqueue()

    enqueue()
    count = JobRecord.objects.count()
    assert jobworker("--burst", env={"PYTHONHASHSEED": "7"}).wait() == 0
    assert len(notes()) == count >= 60


class Private(BaseModel):
    _dry_run: bool = False


class Run(Job):
    options: list[Private]

    def perform(self):
        pass


def test_a_private_attribute_that_would_be_lost_is_refused(db):
    options = Private()
    Run(options=[options]).enqueue()
    assert enqueued(Run) == [Run(options=[options])]
    options._dry_run = True
    with pytest.raises(InvalidArguments, match=r"Run.options\[0\]._dry_run: True .* as False"):
        Run(options=[options]).enqueue()
