"""How a measure is declared: who runs it, which figures it gives, and their targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.trial import Trial

PROJECT = "jobgroups"

Readings = dict[str, float]
Procedure = Callable[[Trial], Readings]


@dataclass(frozen=True)
class Target:
    """A bound on this project's figure or, given `times`, on its ratio to that case's."""

    side: Literal["at least", "at most"]
    bound: float
    times: str | None = None


def at_least(bound: float, times: str | None = None) -> Target:
    return Target("at least", bound, times)


def at_most(bound: float, times: str | None = None) -> Target:
    return Target("at most", bound, times)


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    targets: Sequence[Target] = ()


@dataclass(frozen=True)
class Measure:
    procedure: Procedure
    figures: Sequence[Figure]
    peers: Sequence[str]
    baseline: str | None
    repeats: int
    settings: Mapping[str, object]

    @property
    def name(self) -> str:
        return self.procedure.__name__

    @property
    def title(self) -> str:
        return (self.procedure.__doc__ or self.name).splitlines()[0].rstrip(".")

    def cases(self, *, alone: bool) -> list[str]:
        baselines = [self.baseline] if self.baseline else []
        return [PROJECT, *baselines, *([] if alone else self.peers)]


MEASURES: dict[str, Measure] = {}


def measure(
    *figures: Figure,
    peers: Sequence[str] = (),
    baseline: str | None = None,
    repeats: int = 1,
    settings: Mapping[str, object] | None = None,
) -> Callable[[Procedure], Procedure]:
    """Register a function that takes a `Trial` and returns a reading for each figure.

    It runs for this project, then for each of `peers`. `baseline` names one more run of this
    project, in which `trial.is_baseline` is true. `settings` are Django's, as JSON values.
    """

    def register(procedure: Procedure) -> Procedure:
        MEASURES[procedure.__name__] = Measure(
            procedure, figures, peers, baseline, repeats, settings or {}
        )
        return procedure

    return register
