"""The three kinds of schedule: interval, cron and calendar. Each gives its dates, and its runs on a date.

Ticks are whole microseconds since the epoch, so that sums have no rounding errors.
"""

import functools
import heapq
import itertools
from calendar import monthrange
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated, Protocol, Self

from cronsim import CronSim, CronSimError
from pydantic import Field, model_validator

from poolmgr.batch.definitions.calendars import times
from poolmgr.batch.definitions.calendars.times import DAY, LAST_YEAR, ONE_DAY, Day, local
from poolmgr.batch.definitions.model.values import Duration, Model, listed
from ubb.durations import format_duration
from ubb.values import Invalid

TICKS = 10**6
LAST_TICK = int(datetime.fromisoformat(f"{LAST_YEAR}-01-01T00:00Z").timestamp()) * TICKS

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# The rarest day, such as a fifth Friday in February, comes at least every 40 years.
_MAX_GAP_MONTHS = 41 * 12


class Pattern(Protocol):
    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        """Yield in order the dates that have runs, from `first` on."""

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        """Return the runs of the date `due` if they take place on `day`, as rising series within two days."""


@dataclass(frozen=True)
class Every:
    grid: range

    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        while rest := self.since(Day.of(first, zone).instant(0) * TICKS):
            first = max(first, local(rest[0] // TICKS, zone).date())
            yield first
            first += ONE_DAY

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        clock = Day.of(due, zone)
        own = range(self.since(clock.instant(0) * TICKS).start, clock.instant(DAY) * TICKS, self.grid.step)
        if due == day:
            return [own]
        moved = Day.of(day, zone)
        return [
            [moved.instant(times.wall_of(local(tick // TICKS, zone))) * TICKS + tick % TICKS] for tick in own
        ]

    def since(self, tick: int) -> range:
        return self.grid[max(0, -((self.grid.start - tick) // self.grid.step)) :]


@dataclass(frozen=True)
class Cron:
    """A cron expression. cronsim finds its dates with no zone, since it can step back in a repeated hour."""

    at_midnight: str  # the expression with its time set to 00:00
    walls: tuple[int, ...]
    follows_clock: bool  # as in Debian's cron, it runs twice in a repeated hour and not in a skipped one

    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        eve = datetime.combine(first, time()) - timedelta(seconds=1)
        return (midnight.date() for midnight in CronSim(self.at_midnight, eve))

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        clock = Day.of(day, zone)
        instants = clock.all_instants(self.walls) if self.follows_clock else map(clock.instant, self.walls)
        return [[instant * TICKS for instant in instants]]


@functools.lru_cache(maxsize=1024)
def parse_cron(text: str) -> Cron:
    fields = _NICKNAMES.get(text.strip().lower(), text).split()
    try:
        parsed = CronSim(" ".join(fields), datetime(2000, 1, 1))
    except (CronSimError, ValueError, RecursionError) as error:
        why = f" ({str(error).lower()})" if isinstance(error, CronSimError) else ""
        fix = 'write MINUTE HOUR DAY MONTH WEEKDAY, such as "30 2 * * mon-fri"'
        raise Invalid(f"is not a cron expression{why}", fix) from None
    of_day = itertools.product(parsed.hours, parsed.minutes, parsed.seconds)
    walls = tuple(sorted(hour * 3600 + minute * 60 + second for hour, minute, second in of_day))
    follows_clock = len(parsed.hours) == 24 or any(field.startswith("*") for field in fields[-5:-3])
    return Cron(" ".join(["0 0", *fields[-3:]]), walls, follows_clock)


def _monthly(text: str) -> list[str]:
    times.parse_monthly(text)
    return [text.lower()]


class Calendar(Model):
    at: Annotated[tuple[int, ...], listed(lambda text: [times.parse_wall(text)])] = (0,)  # wall times
    days: Annotated[tuple[int, ...], listed(times.parse_weekdays)] = ()  # Monday is 0
    monthly: Annotated[tuple[str, ...], listed(_monthly)] = ()
    months: Annotated[tuple[int, ...], listed(times.parse_months)] = ()  # none for all
    dates: Annotated[tuple[date, ...], listed(lambda text: [times.parse_date(text)])] = ()
    repeat: Annotated[Duration, Field(ge=1)] | None = None
    lasting: Annotated[Duration, Field(ge=1, le=DAY)] | None = Field(default=None, alias="for")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.at:
            raise Invalid("has no time in `at`", "write one, such as at: 02:00")
        if self.days and self.monthly:
            raise Invalid("has both `days` and `monthly`", "keep one; `monthly` takes such as 2nd tue")
        if (self.repeat is None) != (self.lasting is None):
            raise Invalid("needs `repeat` and `for` together", "write such as repeat: 15m and for: 2h")
        return self

    def own_dates(self, first: date, zone: str | None) -> Iterator[date]:
        named = sorted(day for day in self.dates if day >= first)
        if self.dates and not (self.days or self.monthly or self.months):
            return iter(named)
        return heapq.merge(named, (day for day in self._by_rule(first) if day >= first))

    def _by_rule(self, first: date) -> Iterator[date]:
        count = last_match = first.year * 12 + first.month - 1
        while count - last_match < _MAX_GAP_MONTHS:
            year, month = count // 12, count % 12 + 1
            if not self.months or month in self.months:
                for number in self._in_month(year, month):
                    last_match = count
                    yield date(year, month, number)
            count += 1

    def _in_month(self, year: int, month: int) -> list[int]:
        weekday, length = monthrange(year, month)
        if self.monthly:
            return sorted(filter(None, {times.day_of_month(rule, weekday, length) for rule in self.monthly}))
        return [day + 1 for day in range(length) if not self.days or (weekday + day) % 7 in self.days]

    def ticks(self, due: date, day: date, zone: str | None) -> list[Sequence[int]]:
        clock = Day.of(day, zone)
        if not (self.repeat and self.lasting):
            return [[clock.instant(wall) * TICKS for wall in sorted(self.at)]]
        # The end is a wall time, so that a series of 24h fills a day of 25 hours too.
        spans = [(clock.instant(wall), clock.instant(wall + round(self.lasting))) for wall in self.at]
        step = round(self.repeat * TICKS)
        return [range(start * TICKS, max(end, start + 1) * TICKS, step) for start, end in spans]

    def describe(self) -> str:
        rules = [times.show_weekdays(self.days)] if self.days else []
        rules += [f"monthly {', '.join(self.monthly)}"] * bool(self.monthly)
        rules += [f"in {','.join(times.YEAR[month - 1][:3] for month in self.months)}"] * bool(self.months)
        if self.dates:
            dates = str(self.dates[0]) if len(self.dates) == 1 else f"{len(self.dates)} dates"
            rules.append(f"and {dates}" if rules else dates)
        words = f"{' '.join(rules) or 'daily'} at {', '.join(map(times.show_wall, self.at))}"
        if self.repeat and self.lasting:
            words += f" every {format_duration(self.repeat, exact=True)}"
            words += f" for {format_duration(self.lasting, exact=True)}"
        return words
