"""The `autopilots` section. Each becomes a process, and a recurrence of it if it has a schedule."""

import itertools

from poolmgr.batch.definitions.loading.delivery import recipients
from poolmgr.batch.definitions.loading.model_reader import ModelReader, field_types_except
from poolmgr.batch.definitions.loading.schedules import SCHEDULE_KEYS, schedule_of
from poolmgr.batch.definitions.loading.tasks import target
from poolmgr.batch.definitions.model.definitions import Recurrence
from poolmgr.batch.definitions.model.notices import TaskEvent
from poolmgr.batch.definitions.model.tasks import AutopilotRow, Task
from poolmgr.batch.definitions.model.values import Priority, Span
from poolmgr.config.yaml_tree import Node
from ubb.durations import format_duration

_ROW = field_types_except(AutopilotRow, "name", "task")
_SAMPLED = 200  # times of a schedule, among which its interval is looked for


def autopilot(
    reader: ModelReader, name: str, node: Node, tasks: dict[str, Task]
) -> tuple[Task, Recurrence | None]:
    fields = reader.fields(node, ["rows", "category", "server", "timeout", "notify", *SCHEDULE_KEYS])
    given = fields.given
    reader.one_of(fields, "rows")
    rows = (_row(reader, key, entry, tasks) for key, entry in reader.entries(given.get("rows")).items())
    task = Task(
        name=name,
        run="poolmgr.batch.autopilot.flight:fly",
        priority=Priority.HIGH,
        notify=recipients(reader, given.get("notify"), TaskEvent),
        timeout=reader.value(given.get("timeout"), Span) or 600,
        category=reader.reference(given.get("category"), "category") or "Default",
        server=reader.reference(given.get("server"), "agent"),
        rows=tuple(filter(None, rows)),
    )
    schedule = schedule_of(reader, fields) if given.keys() & SCHEDULE_KEYS else None
    return task, Recurrence(name, task, schedule) if schedule else None


def check_interval(reader: ModelReader, recurrence: Recurrence, node: Node, now: float) -> None:
    """The interval is the shortest gap, since a schedule may leave out busy hours."""
    waits = [row for row in recurrence.task.rows if row.min_wait]
    times = itertools.islice(recurrence.schedule.instants(now), _SAMPLED * bool(waits))
    interval = round(min((b - a for a, b in itertools.pairwise(times)), default=0), 3)
    if interval and (row := min(waits, key=lambda row: row.min_wait)).min_wait < interval:
        message = (
            f"{recurrence.name} recurs every {format_duration(interval, exact=True)} at best, "
            f"which is longer than the min_wait of {row.name}, {format_duration(row.min_wait, exact=True)}"
        )
        reader.findings.error(node.head, message, "have it recur more often, or raise that min_wait")


def _row(reader: ModelReader, name: str, node: Node, tasks: dict[str, Task]) -> AutopilotRow | None:
    fields = reader.fields(node, ["process", "job", *_ROW])
    values, link = reader.values(fields, _ROW), target(reader, fields)
    reader.one_of(fields, "run_control")
    for key in ("min_wait", "max_wait"):
        reader.warn_if_no_unit(fields.given.get(key), "minutes")
    for low, high in (("min_wait", "max_wait"), ("min_count", "max_count")):
        if values.get(high) and values.get(low, 0) > values[high]:
            reader.refuse(fields.given[low], f"is above {high}", f"lower it, or raise {high}")
    if link is None or link.name not in tasks or "run_control" not in values:
        return None
    if (task := tasks[link.name]).count is None:
        fix = f'give {task.name} such as count: "ledger:backlog", or count: {{sql: "SELECT ..."}}'
        reader.refuse(link.node, "has no `count`", fix)
    return AutopilotRow(name=name, task=task, **values)
