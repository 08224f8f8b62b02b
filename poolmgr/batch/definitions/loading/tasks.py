"""The `processes` and `jobs` sections, each entry by itself."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from poolmgr.batch.definitions.loading.delivery import recipients
from poolmgr.batch.definitions.loading.model_reader import ModelReader, field_types
from poolmgr.batch.definitions.model.notices import TaskEvent
from poolmgr.batch.definitions.model.tasks import JOB_TYPE, Counting, Tables, Task
from poolmgr.batch.definitions.model.values import Function, TableName
from poolmgr.config.yaml_reader import Fields
from poolmgr.config.yaml_tree import Node

TASK = "process or job"
COMMAND_TYPE = "Shell"

_SHARED = field_types(Task, "priority", "params", "max_concurrent", "restartable", "retries", "manual_params")
_PROCESS = _SHARED | field_types(
    Task, "run", "retry_delay", "timeout", "api_aware", "timings", "output_type", "partitions"
)
_TABLES = field_types(Tables, "instances", "when_busy")
_JOB = _SHARED | field_types(Task, "mode")
_ITEM = field_types(Task, "params", "run_always_on_warning", "run_always_on_error")
_REFERENCES = ("category", "server", "excludes", "recovery", "notify", "count")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*+\"""", re.DOTALL)


class Link(NamedTuple):
    """A mention of another process or job, with what it changes of that definition."""

    name: str
    node: Node
    changes: dict[str, Any]


@dataclass
class Draft:
    task: Task  # without its items and its recovery
    fields: Fields
    recovery: Link | None
    items: list[Link] = field(default_factory=list)
    retries: int | None = None  # a job's, for its items

    @property
    def links(self) -> list[Link]:
        return self.items + ([self.recovery] if self.recovery else [])


def process(reader: ModelReader, name: str, node: Node, *, timings: bool) -> Draft:
    fields = reader.fields(node, ["command", "type", "temp_tables", *_TABLES, *_PROCESS, *_REFERENCES])
    values = {"timings": timings, "tables": _tables(reader, fields)} | reader.values(fields, _PROCESS)
    given = fields.given
    way = reader.one_of(fields, "run", "command")
    if way == "command" and values["tables"]:
        reader.findings.error(
            given["temp_tables"].head, "temp_tables is only for a Python process", "remove it"
        )
    if way == "run" and values.get("api_aware"):
        reader.findings.error(given["api_aware"].head, "api_aware is only for a command", "remove it")
    if "command" in given:
        values |= {"command": _command(reader, given["command"]), "type": COMMAND_TYPE}
    if (kind := reader.reference(given.get("type"), "type")) == JOB_TYPE:
        reader.refuse(given["type"], "is the type of jobs", "choose another, or move this under `jobs`")
    elif kind:
        values["type"] = kind
    return _draft(reader, name, fields, values)


def job(reader: ModelReader, name: str, node: Node) -> Draft:
    fields = reader.fields(node, ["items", *_JOB, *_REFERENCES])
    values = reader.values(fields, _JOB)
    draft = _draft(reader, name, fields, {"mode": "serial", "type": JOB_TYPE, **values})
    draft.task, draft.retries = draft.task.model_copy(update={"retries": 0}), values.get("retries")
    items = reader.words(fields.given.get("items"))
    if not items and "items" not in fields.mistyped:
        reader.findings.error(node.head, f"job {name} has no items", "list them, such as items: [EDIT, POST]")
    draft.items = [link for item in items if (link := _item(reader, item))]
    return draft


def target(reader: ModelReader, fields: Fields) -> Link | None:
    """What `process:` or `job:` names. They share their names, so either key will do for both."""
    key = reader.one_of(fields, "process", "job")
    return _link(reader, fields.given[key]) if key else None


def _draft(reader: ModelReader, name: str, fields: Fields, values: dict[str, Any]) -> Draft:
    given = fields.given
    if values.get("retries") and values.get("restartable") is False:
        message = f"{name} has retries, but is not restartable"
        reader.findings.error(given["retries"].head, message, "remove `retries`, or `restartable: false`")
    named: dict[str, Any] = {
        "category": reader.reference(given.get("category"), "category"),
        "server": reader.reference(given.get("server"), "agent"),
        "excludes": reader.references(given.get("excludes"), TASK),
        "notify": recipients(reader, given.get("notify"), TaskEvent),
        "count": _counting(reader, given["count"]) if "count" in given else None,
    }
    task = Task(name=name, **values, **{key: value for key, value in named.items() if value})
    return Draft(task, fields, _link(reader, given["recovery"]) if "recovery" in given else None)


def _link(reader: ModelReader, node: Node) -> Link | None:
    name = reader.reference(node, TASK)
    return Link(name, node, {}) if name else None


def _item(reader: ModelReader, node: Node) -> Link | None:
    if not isinstance(node.value, dict):
        return _link(reader, node)
    fields = reader.fields(node.labelled("item"), ["process", "job", "server", *_ITEM])
    changes = reader.values(fields, _ITEM)
    changes["item_params"] = changes.pop("params", {})
    if server := reader.reference(fields.given.get("server"), "agent"):
        changes["server"] = server
    link = target(reader, fields)
    return link._replace(changes=changes) if link else None


def _tables(reader: ModelReader, fields: Fields) -> Tables | None:
    if fields.given.keys() & _TABLES:
        reader.one_of(fields, "temp_tables")
    names = (reader.value(word, TableName) for word in reader.words(fields.given.get("temp_tables")))
    first = {name.upper(): 0 for name in names if name}
    return Tables(first=first, **reader.values(fields, _TABLES)) if first else None


def _counting(reader: ModelReader, node: Node) -> Counting:
    if not isinstance(node.value, dict):
        return Counting(run=reader.value(node, Function))
    fields = reader.fields(node, ["sql"])
    reader.one_of(fields, "sql")
    return Counting(sql=reader.value(fields.given.get("sql"), str))


def _command(reader: ModelReader, node: Node) -> tuple[str, ...]:
    words = _split(reader, node) if isinstance(node.value, str) else reader.value(node, tuple[str, ...])
    if words is not None and not (words and words[0]):
        reader.refuse(node, "names no program", "write such as [sh, export.sh]")
    return tuple(words or ())


def _split(reader: ModelReader, node: Node) -> list[str] | None:
    try:
        words = shlex.split(node.text)
    except ValueError:
        reader.refuse(node, "has an open quote, or ends in a \\", "close it, or write a list of words")
        return None
    bare = _QUOTED.sub("", node.text.strip())
    fix = "write [sh, -c, 'THE LINE'] to have a shell; quote the character to pass it on as it is"
    if operator := re.search(r"[|&;<>()`\n]", bare):
        reader.refuse(node, f"has {operator[0]!r}, but no shell reads it", fix)
    elif pattern := re.search(r"[$*]", bare):
        reader.findings.warning(
            node.span, f"no shell reads this command, so {pattern[0]} is not expanded", fix
        )
    return words
