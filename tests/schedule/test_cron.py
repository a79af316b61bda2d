from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_jobgroups.schedule.cron import Cron

BERLIN = ZoneInfo("Europe/Berlin")
SPRING = datetime(2026, 3, 29, 1, tzinfo=UTC)
AUTUMN = datetime(2026, 10, 25, 1, tzinfo=UTC)
CLOCK_CHANGES = [
    (BERLIN, SPRING),
    (BERLIN, AUTUMN),
    (ZoneInfo("America/Santiago"), datetime(2026, 4, 5, 3, tzinfo=UTC)),  # At midnight.
    (ZoneInfo("America/Santiago"), datetime(2026, 9, 6, 4, tzinfo=UTC)),
    (ZoneInfo("Australia/Lord_Howe"), datetime(2026, 4, 4, 15, tzinfo=UTC)),  # By half an hour.
    (ZoneInfo("Australia/Lord_Howe"), datetime(2026, 10, 3, 15, 30, tzinfo=UTC)),
]


def slots(cron, after, until):
    found = []
    while (after := cron.next_after(after)) <= until:
        found.append(after)
    return found


@pytest.mark.parametrize(
    ("expression", "change", "expected"),
    [
        ("30 2 * * *", SPRING, ["03:00:00+02:00"]),
        ("30 2 * * *", AUTUMN, ["02:30:00+02:00"]),
        ("15 30 2 * * *", SPRING, ["03:00:15+02:00"]),
        ("15 30 2 * * *", AUTUMN, ["02:30:15+02:00"]),
        ("0,30 2,3 * * *", SPRING, ["03:00:00+02:00", "03:30:00+02:00"]),
        ("30 * * * *", SPRING, ["01:30:00+01:00", "03:30:00+02:00"]),
        ("30 * * * *", AUTUMN, ["02:30:00+02:00", "02:30:00+01:00"]),
    ],
)
def test_slots_around_a_clock_change(expression, change, expected):
    hour = timedelta(hours=1)
    found = slots(Cron(expression, BERLIN), change - hour, change + hour)
    assert [slot.astimezone(BERLIN).isoformat()[11:] for slot in found] == expected


@settings(max_examples=400)
@given(
    st.sampled_from(CLOCK_CHANGES),
    st.sampled_from(["0", "30", "15,45", "*/20", "10 59"]),
    st.sampled_from(["0", "1", "2", "23", "1-3", "*", "*/2"]),
    st.lists(st.integers(-16, 16), min_size=1, max_size=8),
    st.sampled_from([0, 0.5, 61]),
)
def test_whenever_workers_look_they_fire_the_latest_slot_once(change, minute, hour, looks, lag):
    zone, moment = change
    cron = Cron(f"{minute} {hour} * * *", zone)
    fired_until = moment - timedelta(hours=30)
    every_slot = slots(cron, fired_until, moment + timedelta(hours=5))
    for look in sorted(looks):
        now = moment + timedelta(minutes=15 * look, seconds=lag)
        missed = [slot for slot in every_slot if fired_until < slot <= now]
        assert cron.latest_between(fired_until, now) == max(missed, default=None)
        assert cron.next_after(now) > now
        fired_until = max(missed, default=fired_until)


def test_decades_of_downtime_are_not_walked_through():
    assert Cron("* * * * * *", BERLIN).latest_between(AUTUMN.replace(year=1970), AUTUMN) == AUTUMN


@pytest.mark.parametrize("expression", ["@daily", " @DAILY ", "0  0\t* * sun-sat"])
def test_other_spellings(expression):
    assert Cron(expression, BERLIN).next_after(AUTUMN) == datetime(2026, 10, 25, 23, tzinfo=UTC)
