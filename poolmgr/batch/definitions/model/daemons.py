"""The `daemon_programs` and `daemon_groups` sections."""

from dataclasses import dataclass, field
from typing import Any

from poolmgr.batch.definitions.loading.reader import Reader, kinds
from poolmgr.batch.definitions.loading.tasks import TASK
from poolmgr.batch.definitions.loading.tree import Node
from poolmgr.batch.definitions.model.values import Function, Name, Seconds, Span

PROGRAM = "daemon program"
GROUP = "daemon group"


@dataclass(frozen=True)
class FileWatch:
    pattern: str
    submit: str
    settle: Seconds = 10
    marker: str | None = None
    user: Name = "scheduler"


@dataclass(frozen=True)
class DaemonProgram:
    name: str
    run: Function | None = None
    watch: FileWatch | None = None
    params: dict[str, Any] = field(default_factory=dict)
    timeout: Span = 600


_PROGRAM = kinds(DaemonProgram, "run", "params", "timeout")
_WATCH = kinds(FileWatch, "settle", "marker", "user")


def program(reader: Reader, name: str, node: Node) -> DaemonProgram:
    watches = isinstance(node.value, dict) and "run" not in node.value
    fields = reader.fields(node, [*_PROGRAM, "watch", *["submit", *_WATCH] * watches])
    values = reader.values(fields, _PROGRAM)
    if reader.one_of(fields, "run", "watch") == "watch" and reader.one_of(fields, "submit"):
        pattern, task = (
            reader.value(fields.given["watch"], str),
            reader.reference(fields.given["submit"], TASK),
        )
        values["watch"] = FileWatch(pattern or "", task or "", **reader.values(fields, _WATCH))
    return DaemonProgram(name, **values)


def group(reader: Reader, node: Node, programs: dict[str, DaemonProgram]) -> tuple[DaemonProgram, ...]:
    if node.text.lower() == "all" and node.text not in programs:
        return tuple(programs.values())
    members = []
    for word in reader.words(node):
        if word.text in reader.known[TASK] and word.text not in programs:
            reader.refuse(word, "is not a daemon program", "a group takes only those in `daemon_programs`")
        elif name := reader.reference(word, PROGRAM):
            members.append(programs[name])
    return tuple(members)
