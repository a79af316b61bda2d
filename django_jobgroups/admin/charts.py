"""The geometry of the dashboard's charts. As SVG, they need no script and no inline style."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from django.utils import timezone
from django.utils.formats import date_format

from django_jobgroups.utils import formatting

# In percent of the plot's width and height, so that it stretches while its text does not.
FULL = 100
BAR_SHARE = 0.8
X_LABELS = 4
TIME_TICKS = (1e-5, 1e-4, 1e-3, 0.01, 0.1, 1, 10, 60, 600, 3600, 86_400, 864_000, 8_640_000)

Values = Sequence[float | None]
Mark = tuple[str, ...]


@dataclass(frozen=True)
class Series:
    kind: str  # Its colour's CSS class.
    label: str
    values: Values


@dataclass
class Chart:
    title: str
    legend: list[Mark]
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    # A strip for each step, whose tooltip has its values.
    strips: list[Mark]
    bars: list[Mark] = field(default_factory=list)
    lines: list[Mark] = field(default_factory=list)
    dots: list[Mark] = field(default_factory=list)


def stacked_bars(title: str, starts: Sequence[datetime], series: Sequence[Series]) -> Chart:
    stacks = list(zip(*(each.values for each in series), strict=True))
    highest = max(sum(filter(None, stack)) for stack in stacks)
    step = _round_step(highest / 4)
    top = step * max(1, math.ceil(highest / step))
    ticks = {FULL * value / top: formatting.number(value) for value in range(0, top + 1, step)}
    totals = [formatting.number(round(sum(filter(None, each.values)))) for each in series]
    chart = _frame(
        title, starts, series, ticks, lambda value: formatting.number(round(value)), totals
    )
    width = FULL / len(starts)
    for number, stack in enumerate(stacks):
        base = 0.0
        for each, value in zip(series, stack, strict=True):
            if value:
                base += (height := FULL * value / top)
                x = width * (number + (1 - BAR_SHARE) / 2)
                chart.bars.append(
                    (each.kind, *_percents(x, FULL - base, width * BAR_SHARE, height))
                )
    return chart


def time_lines(
    title: str, starts: Sequence[datetime], series: Sequence[Series], overall: Values
) -> Chart:
    """A line chart of times, on a logarithmic scale, as they range from microseconds to hours."""
    known = [value for each in series for value in each.values if value] or [0.01, 1]
    low = max((tick for tick in TIME_TICKS[:-1] if tick <= min(known)), default=TIME_TICKS[0])
    high = min((t for t in TIME_TICKS if t >= max(known) and t > low), default=TIME_TICKS[-1])

    def height(seconds: float) -> float:
        return FULL * math.log(max(seconds, low) / low) / math.log(high / low)

    ticks = {height(tick): formatting.brief(tick) for tick in TIME_TICKS if low <= tick <= high}
    summaries = [formatting.brief(value) for value in overall]
    chart = _frame(title, starts, series, ticks, formatting.brief, summaries)
    for each in series:
        last = None
        for number, value in enumerate(each.values):
            x = FULL * (number + 0.5) / len(starts)
            point = None if value is None else _percents(x, FULL - height(value))
            if point:
                chart.dots.append((each.kind, *point))
            if point and last:
                chart.lines.append((each.kind, *last, *point))
            last = point
    return chart


def _frame(
    title: str,
    starts: Sequence[datetime],
    series: Sequence[Series],
    y_ticks: Mapping[float, str],
    in_words: Callable[[float], str],
    summaries: Sequence[str],
) -> Chart:
    local = [timezone.localtime(start) for start in starts]
    axis_format = "M j" if (starts[-1] - starts[0]).days else "H:i"
    width, every = FULL / len(starts), len(starts) // X_LABELS
    strips = []
    for number, start in enumerate(local):
        values = ((each.label, each.values[number]) for each in series)
        lines = [f"{label}: {in_words(value)}" for label, value in values if value is not None]
        tooltip = "\n".join([date_format(start, "M j, H:i T"), *lines])
        strips.append((*_percents(width * number, width), tooltip))
    return Chart(
        title,
        legend=[
            (each.kind, each.label, text) for each, text in zip(series, summaries, strict=True)
        ],
        x_ticks=[
            (*_percents(width * (number + 0.5)), date_format(local[number], axis_format))
            for number in _round_positions(local, every)
        ],
        y_ticks=[(*_percents(FULL - height), text) for height, text in y_ticks.items()],
        strips=strips,
    )


def _round_positions(starts: Sequence[datetime], every: int) -> list[int]:
    """Where the local time is round. A label at the very edge would be cut off."""
    on_the_clock = starts[0].replace(tzinfo=UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    span = starts[1].astimezone(UTC) - starts[0].astimezone(UTC)
    positions = range(-(on_the_clock // span) % every, len(starts), every)
    return [number for number in positions if every / 3 <= number < len(starts) - every / 3]


def _round_step(least: float) -> int:
    power = 10 ** max(0, math.floor(math.log10(max(1, least))))
    return int(next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least))


def _percents(*numbers: float) -> Mark:
    """The numbers as text, which no locale gives a decimal comma."""
    return tuple(f"{number:.2f}%" for number in numbers)
