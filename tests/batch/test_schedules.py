"""When schedules fire and agents operate, above all where the clocks change."""

import itertools
import random
import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from poolmgr.batch.definitions.calendars.schedule import Schedule
from poolmgr.batch.definitions.calendars.times import parse_time
from poolmgr.batch.definitions.model.agents import Hours
from poolmgr.batch.definitions.model.values import parse_seconds
from ubb.durations import format_duration

# The days of 2025 on which the clocks go forward and back. Being past, no law can move them.
CHANGES = {
    "Europe/Helsinki": ("2025-03-30", "2025-10-26"),
    "Europe/Dublin": ("2025-03-30", "2025-10-26"),
    "America/New_York": ("2025-03-09", "2025-11-02"),
    "Australia/Lord_Howe": ("2025-10-05", "2025-04-06"),
    "America/Havana": ("2025-03-09", "2025-11-02"),  # at midnight
    "America/Santiago": ("2025-09-07", "2025-04-05"),  # back into the day before
}
NEW_YORK = "America/New_York"
FORWARD, BACK = CHANGES[NEW_YORK]


def at(moment, zone="UTC"):
    return datetime.fromisoformat(moment).replace(tzinfo=ZoneInfo(zone)).timestamp()


def between(schedule, start, stop):
    return list(itertools.takewhile(lambda instant: instant < stop, schedule.instants(start - 0.001)))


def shown(instants, zone, form):
    return [datetime.fromtimestamp(instant, ZoneInfo(zone)).strftime(form) for instant in instants]


def preview(count, form, **keys):
    """From Wednesday, 1 January 2025."""
    instants = Schedule(**{"zone": "UTC"} | keys).instants(at("2024-12-31 23:59:59.999"))
    return " ".join(shown(itertools.islice(instants, count), "UTC", form))


def gaps(instants):
    return {later - earlier for earlier, later in itertools.pairwise(instants)}


def daily(kind, wall):
    return {"calendar": {"at": wall}} if kind == "calendar" else {"cron": f"{wall[3:]} {wall[:2]} * * *"}


@pytest.mark.parametrize(
    ("calendar", "days"),
    [
        ({}, "01-01 01-02 01-03 01-04"),
        ({"days": "Monday"}, "01-06 01-13 01-20 01-27"),
        ({"days": "mon-fri"}, "01-01 01-02 01-03 01-06"),
        ({"days": "weekdays"}, "01-01 01-02 01-03 01-06"),
        ({"days": "fri-mon"}, "01-03 01-04 01-05 01-06"),
        ({"days": "sat,sun"}, "01-04 01-05 01-11 01-12"),
        ({"days": "weekends"}, "01-04 01-05 01-11 01-12"),
        ({"monthly": ["15", "last"]}, "01-15 01-31 02-15 02-28"),
        ({"monthly": "31"}, "01-31 03-31 05-31 07-31"),
        ({"monthly": "2nd tue"}, "01-14 02-11 03-11 04-08"),
        ({"monthly": "last fri"}, "01-31 02-28 03-28 04-25"),
        ({"monthly": "last weekday", "months": "may-aug"}, "05-30 06-30 07-31 08-29"),
        ({"monthly": "1", "months": "oct-mar"}, "01-01 02-01 03-01 10-01"),
        ({"dates": ["2025-03-01", "2025-02-01", "2024-01-01"]}, "02-01 03-01"),
        ({"dates": ["2025-01-06", "2025-01-07"], "days": "mon"}, "01-06 01-07 01-13 01-20"),
        ({"monthly": "30", "months": "feb"}, ""),
    ],
    ids=str,
)
def test_the_days_of_a_calendar(calendar, days):
    assert preview(4, "%m-%d", calendar=calendar) == days


def test_a_rare_day_is_found():
    assert preview(2, "%F", calendar={"monthly": "5th fri", "months": "feb"}) == "2036-02-29 2064-02-29"


@pytest.mark.parametrize(
    ("calendar", "times"),
    [
        ({"at": ["5pm", "12am", "17:00:30"]}, "01T00:00:00 01T17:00:00 01T17:00:30"),
        ({"at": "17:00", "repeat": "30m", "for": "1h"}, "01T17:00:00 01T17:30:00 02T17:00:00"),
        ({"at": "23:00", "days": "tue", "repeat": "1h", "for": "3h"}, "01T00:00:00 01T01:00:00 07T23:00:00"),
        ({"at": ["01:00", "02:00"], "repeat": "1h", "for": "2h"}, "01T01:00:00 01T02:00:00 01T03:00:00"),
    ],
    ids=str,
)
def test_the_times_of_a_calendar(calendar, times):
    assert preview(3, "%dT%T", calendar=calendar) == times


@pytest.mark.parametrize(
    ("cron", "times"),
    [
        ("0 6 * * mon", "01-06T06:00:00 01-13T06:00:00"),
        ("*/20 5 6 * * *", "01-01T06:05:00 01-01T06:05:20"),
        ("@daily", "01-01T00:00:00 01-02T00:00:00"),
        ("0 0 L * *", "01-31T00:00:00 02-28T00:00:00"),
        ("0 0 LW 5,6 *", "05-30T00:00:00 06-30T00:00:00"),
        ("0 0 * 3,4 5L", "03-28T00:00:00 04-25T00:00:00"),
        ("0 0 * * 2#1", "01-07T00:00:00 02-04T00:00:00"),
        ("0 0 2 * fri", "01-02T00:00:00 01-03T00:00:00"),
    ],
)
def test_cron(cron, times):
    assert preview(2, "%m-%dT%T", cron=cron) == times


def test_an_interval_counts_from_its_start_or_else_from_1970():
    assert preview(2, "%dT%R", every="7h", start="2024-12-31 20:15") == "01T03:15 01T10:15"
    assert list(itertools.islice(Schedule(every="7h", zone=NEW_YORK).instants(1), 2)) == [25200, 50400]


def test_a_short_interval_does_not_drift():
    start = at("2025-01-01")
    assert between(Schedule(every="0.1s"), start, start + 100.05)[::500] == [start, start + 50, start + 100]


@pytest.mark.parametrize(
    "keys", [{"every": "12h"}, {"cron": "0 0,12 * * *"}, {"calendar": {"at": "0:00,12:00"}}]
)
def test_the_start_and_the_end_are_included(keys):
    assert preview(9, "%dT%H", **keys, start="2025-01-02", end="2025-01-03") == "02T00 02T12 03T00 03T12"
    assert preview(9, "%dT%H", **keys, start="2025-01-02 12:00", end="2025-01-03 00:00") == "02T12 03T00"


def test_a_start_is_in_the_zone_unless_it_has_an_offset():
    assert preview(1, "%R", every="1d", zone=NEW_YORK, start="2025-01-02 12:00") == "17:00"
    assert preview(1, "%R", every="1d", zone=NEW_YORK, start="2025-01-02 12:00+02:00") == "10:00"


def test_without_a_zone_it_is_the_host_s(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        instants = between(Schedule(calendar={"at": "02:30"}), at("2025-03-08"), at("2025-03-11"))
    time.tzset()
    assert shown(instants, "UTC", "%R") == ["07:30", "07:00", "06:30"]


# Exception dates


@pytest.mark.parametrize(
    "keys", [{"calendar": {"days": "fri", "at": "09:00"}}, {"cron": "0 9 * * fri"}, {"every": "7d"}]
)
@pytest.mark.parametrize(
    ("moves", "days"),
    [
        ({10: "skip"}, [3, 17, 24]),
        ({10: "2025-01-20"}, [3, 17, 20]),
        ({10: "next business day"}, [3, 13, 17]),
        ({10: "previous business day"}, [3, 9, 17]),
        ({10: "2 days before"}, [3, 8, 17]),
        ({10: "1 day after"}, [3, 11, 17]),
        ({10: "next business day", 13: "skip"}, [3, 14, 17]),
        ({10: "1 day before", 9: "1 day after"}, [3, 8, 17]),
        ({10: "7 days after"}, [3, 17, 24]),
        ({10: "2025-01-20", 17: "2025-01-20"}, [3, 20, 24]),
        ({8: "1 day after"}, [3, 10, 17]),
    ],
    ids=str,
)
def test_a_run_on_an_exception_date_moves_and_keeps_its_time(keys, moves, days):
    exceptions = {date(2025, 1, day): move for day, move in moves.items()}
    found = preview(3, "%dT%R", **keys, start="2025-01-03 09:00", exceptions=exceptions)
    assert found.split() == [f"{day:02}T09:00" for day in days]


def test_a_run_moved_past_a_clock_change_keeps_its_time_of_day():
    moves = {"2025-03-07": "next business day"}
    schedule = Schedule(every="7d", start="2025-03-07 09:00", zone=NEW_YORK, exceptions=moves)
    assert next(schedule.instants(0)) == at("2025-03-10 09:00", NEW_YORK)


def test_a_moved_run_is_found_from_after_its_own_date():
    assert (
        preview(2, "%F", calendar={"dates": "2024-12-02"}, exceptions={"2024-12-02": "2025-02-01"})
        == "2025-02-01"
    )


# Clock changes


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize("kind", ["calendar", "cron"])
@pytest.mark.parametrize("wall", ["00:30", "01:30", "02:30", "03:30"])
def test_a_daily_run_comes_once_on_every_day_of_a_year(zone, kind, wall):
    instants = between(
        Schedule(**daily(kind, wall), zone=zone), at("2025-01-01", zone), at("2026-01-01", zone)
    )
    days = [str(date(2025, 1, 1) + timedelta(count)) for count in range(365)]
    assert shown(instants, zone, "%F") == days
    shifted = {day for day, seen in zip(days, shown(instants, zone, "%R"), strict=True) if seen != wall}
    assert shifted <= {CHANGES[zone][0]}


@pytest.mark.parametrize("zone", CHANGES)
def test_an_hourly_run_never_stalls_or_steps_back_in_a_year(zone):
    instants = between(Schedule(cron="15 * * * *", zone=zone), at("2025-01-01", zone), at("2026-01-01", zone))
    assert len(instants) >= 8759
    assert gaps(instants) == ({3600, 5400} if "Lord_Howe" in zone else {3600})


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize(
    "keys", [{"cron": "* * * * *"}, {"calendar": {"repeat": "1m", "for": "24h"}}, {"every": "1m"}], ids=str
)
def test_a_minutely_run_keeps_going_through_both_changes(zone, keys):
    for day in CHANGES[zone]:
        start = at(day, zone) - 3600
        stop = start + 28 * 3600
        assert between(Schedule(**keys, zone=zone), start, stop) == list(range(int(start), int(stop), 60))


@pytest.mark.parametrize("kind", ["calendar", "cron"])
@pytest.mark.parametrize(
    ("zone", "day", "wall", "runs"),
    [
        (NEW_YORK, FORWARD, "02:30", "03:00-0400"),
        (NEW_YORK, BACK, "01:30", "01:30-0400"),
        ("Europe/Dublin", "2025-03-30", "01:30", "02:00+0100"),
        ("Europe/Dublin", "2025-10-26", "01:30", "01:30+0100"),
        ("Australia/Lord_Howe", "2025-10-05", "02:15", "02:30+1100"),
        ("Australia/Lord_Howe", "2025-04-06", "01:30", "01:30+1100"),
    ],
)
def test_a_lost_time_runs_at_the_jump_and_a_repeated_one_the_first_time(kind, zone, day, wall, runs):
    instants = between(Schedule(**daily(kind, wall), zone=zone), at(day, zone), at(f"{day} 12:00", zone))
    assert shown(instants, zone, "%R%z") == [runs]


@pytest.mark.parametrize(
    ("keys", "day", "times"),
    [
        ({"cron": "*/30 1,2 * * *"}, FORWARD, "01:00 01:30"),
        ({"cron": "*/30 1 * * *"}, BACK, "01:00 01:30 01:00 01:30"),
        ({"cron": "0,30 2,3 * * *"}, FORWARD, "03:00 03:30"),
        ({"calendar": {"at": "01:00", "repeat": "40m", "for": "3h"}}, FORWARD, "01:00 01:40 03:20"),
        ({"calendar": {"at": "01:00", "repeat": "40m", "for": "1h"}}, BACK, "01:00 01:40 01:20"),
    ],
    ids=str,
)
def test_frequent_runs_in_the_hour_of_a_change(keys, day, times):
    instants = between(Schedule(**keys, zone=NEW_YORK), at(day, NEW_YORK), at(f"{day} 12:00", NEW_YORK))
    assert shown(instants, NEW_YORK, "%R") == times.split()


def any_schedule(chance):
    """One with its exception dates around a clock change, and an instant shortly before that."""
    zone = chance.choice(list(CHANGES))
    day = date.fromisoformat(chance.choice(CHANGES[zone]))
    hour, minute = chance.choice([0, 1, 2, 3, 23]), chance.choice([0, 15, 30, 59])
    wall, days = f"{hour}:{minute:02}", chance.choice(["mon-sat", "sun", "sat,sun"])
    keys = chance.choice(
        [
            {"every": chance.choice([0.1, 1234.567, 25200, 3 * 86400])},
            {"cron": f"{chance.choice([minute, '*/20'])} {chance.choice([hour, '*/5', '0-3'])} * * {days}"},
            {"calendar": {"at": [wall, "2:10"], "days": days}},
            {"calendar": {"at": wall, "days": days, "repeat": "97m", "for": chance.choice(["3h", "24h"])}},
        ]
    )
    moves = ["skip", "next business day", "previous business day", "1 day after", "2 days before"]
    dates = [day + timedelta(chance.randint(-2, 3)) for _ in range(chance.randrange(3))]
    if chance.random() < 0.3:
        keys["end"] = str(day + timedelta(chance.randrange(9)))
    schedule = Schedule(**keys, zone=zone, exceptions={due: chance.choice(moves) for due in dates})
    return schedule, at(str(day), zone) - chance.uniform(0, 86400)


def test_resuming_from_any_instant_gives_the_same_tail():
    chance = random.Random(1)
    for _ in range(150):
        schedule, start = any_schedule(chance)
        whole = [start, *itertools.islice(schedule.instants(start), 25)]
        assert whole == sorted(set(whole)), schedule
        stored = Schedule.model_validate_json(schedule.model_dump_json())
        for cut in chance.sample(range(1, len(whole)), min(4, len(whole) - 1)):
            tail = whole[cut:]
            for after in (whole[cut - 1], chance.uniform(whole[cut - 1], whole[cut] - 0.001)):
                assert list(itertools.islice(stored.instants(after), len(tail))) == tail, (schedule, after)


# Operation times


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("24x7", ["06 00:00", "12 23:59:59"], []),
        ("mon-fri 08:00-17:00", ["06 08:00", "10 16:59:59"], ["06 07:59:59", "06 17:00", "11 12:00"]),
        ("sun", ["12 00:00", "12 23:59"], ["11 23:59", "13 00:00"]),
        ("08:00-24:00", ["06 23:59"], ["07 00:00"]),
        ("sat,sun 22:00-06:00", ["11 22:00", "12 05:59", "13 05:59"], ["11 05:00", "13 06:00", "13 22:00"]),
        ("mon 09:00-09:00", ["06 09:00", "07 08:59"], ["06 08:59", "07 09:00"]),
    ],
)
@pytest.mark.parametrize("zone", ["UTC", "Australia/Lord_Howe"])
def test_operation_times(text, inside, outside, zone):
    """The 6th is a Monday."""
    hours = Hours.model_validate(text)
    assert [when for when in inside + outside if hours.covers(at(f"2025-01-{when}", zone), zone)] == inside
    assert str(hours) == text


@pytest.mark.parametrize(("day", "open_hours"), [(FORWARD, 2), (BACK, 4)])
def test_operation_times_follow_the_clock_through_a_change(day, open_hours):
    hours, midnight = Hours.model_validate("01:00-04:00"), at(day, NEW_YORK)
    assert sum(hours.covers(midnight + 3600 * hour, NEW_YORK) for hour in range(12)) == open_hours


# Times and durations as they are typed


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2025-03-08 17:00"),
        ("+1h30m", "2025-03-08 18:30"),
        ("5pm", "2025-03-08 22:00"),
        ("12:00", "2025-03-09 16:00"),
        ("02:30", "2025-03-09 07:00"),
        ("2025-07-01", "2025-07-01 04:00"),
        ("2025-07-01T08:00+02:00", "2025-07-01 06:00"),
        ("2025-07-01 08:00:01.5Z", "2025-07-01 08:00:01.5"),
    ],
)
def test_a_time_to_run_at(text, meant):
    assert parse_time(text, NEW_YORK, at("2025-03-08 17:00")) == at(meant)


@pytest.mark.parametrize("text", ["", "17", "13pm", "25:00", "+soon", "01/02/2030", "2030-01-01 10:00+99"])
def test_a_bad_time_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="write a time such as 17:00"):
        parse_time(text, "UTC", 0)


@pytest.mark.parametrize("text", ["0s", "0.25s", "90s", "90m", "36h", "7d"])
def test_a_duration_is_shown_as_it_could_be_typed(text):
    assert format_duration(parse_seconds(text), exact=True) == text
