"""The `recurrences` and `workshifts` sections, and the schedules in them."""

from datetime import date

from poolmgr.batch.definitions.calendars.patterns import Calendar
from poolmgr.batch.definitions.calendars.schedule import SKIP, Date, Move, Schedule
from poolmgr.batch.definitions.loading.model_reader import ModelReader, field_types
from poolmgr.batch.definitions.loading.tasks import target
from poolmgr.batch.definitions.model.agents import Workshift
from poolmgr.batch.definitions.model.definitions import Recurrence
from poolmgr.batch.definitions.model.tasks import Task
from poolmgr.batch.definitions.model.values import Name, Seconds
from poolmgr.config.yaml_reader import Fields
from poolmgr.config.yaml_tree import Node

_SCHEDULE = field_types(Schedule, "every", "cron", "zone", "start", "end")
SCHEDULE_KEYS = (*_SCHEDULE, "calendar", "except")
_CALENDAR = field_types(Calendar, "at", "days", "monthly", "months", "dates", "repeat")
_CALENDAR["for"] = field_types(Calendar, "lasting")["lasting"]
_RECURRENCE = field_types(Recurrence, "params", "missed", "after", "on_error")
_RECURRENCE |= {"user": Name, "run_control": Name, "grace": Seconds}
_WORKSHIFT = field_types(Workshift, "threads", "duration")
_MOST_EXCEPTIONS = 1000


def recurrence(
    reader: ModelReader, name: str, node: Node, tasks: dict[str, Task], now: float
) -> Recurrence | None:
    fields = reader.fields(node, ["process", "job", *SCHEDULE_KEYS, "server", *_RECURRENCE])
    values = reader.values(fields, _RECURRENCE)
    server = reader.reference(fields.given.get("server"), "agent")
    link = target(reader, fields)
    schedule = schedule_of(reader, fields)
    if schedule and next(schedule.instants(now), None) is None:
        _never(reader, node)
    if schedule is None or link is None or link.name not in tasks:
        return None
    return Recurrence(name, tasks[link.name], schedule, server=server, **values)


def workshift(reader: ModelReader, name: str, node: Node, now: float) -> Workshift | None:
    errors = reader.findings.errors
    fields = reader.fields(node, [*_WORKSHIFT, *SCHEDULE_KEYS])
    values = {"threads": 1} | reader.values(fields, _WORKSHIFT)
    schedule = schedule_of(reader, fields) if fields.given.keys() - {"threads"} else None
    if reader.findings.errors > errors:
        return None
    shift = Workshift(name=name, schedule=schedule, **values)
    duration = fields.given.get("duration")
    if schedule and duration is None:
        reader.findings.warning(node.head, f"workshift {name} is never active", "give it a `duration`")
    elif shift.opening(now) is None:
        _never(reader, node)
    reader.warn_if_no_unit(duration, "minutes")
    return shift


def _never(reader: ModelReader, node: Node) -> None:
    message = f"the schedule of {node.name} has no time left in the future"
    reader.findings.warning(node.head, message, "check its dates, or remove it")


def schedule_of(reader: ModelReader, fields: Fields) -> Schedule | None:
    errors = reader.findings.errors
    kind = reader.one_of(fields, "every", "cron", "calendar")
    values = reader.values(fields, _SCHEDULE)
    if node := fields.given.get("calendar"):
        values["calendar"] = _calendar(reader, node)
    if node := fields.given.get("except"):
        values["except"] = _exceptions(reader, node)
    if kind is None or reader.findings.errors > errors:
        return None
    return reader.build(Schedule, fields.node, values)


def _exceptions(reader: ModelReader, node: Node) -> dict[date, str]:
    moves: dict[date, str] = {}
    for key, value in reader.named(node):
        due, move = reader.value(key, Date), SKIP if value.empty else reader.value(value, Move)
        if due in moves:
            reader.refuse(key, "is given twice", "remove one")
        elif due:
            moves[due] = move
    if len(moves) > _MOST_EXCEPTIONS:
        reader.refuse(node, f"has more than {_MOST_EXCEPTIONS:,} dates", "remove past ones")
    return moves


def _calendar(reader: ModelReader, node: Node) -> Calendar | None:
    errors = reader.findings.errors
    fields = reader.fields(node, _CALENDAR)
    values = reader.values(fields, _CALENDAR)
    reader.refuse_empty_lists(*(fields.given[key] for key in values))
    return reader.build(Calendar, node, values) if reader.findings.errors == errors else None
