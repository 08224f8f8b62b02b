"""Reads the `agents` section, and the assignments, daemon programs and daemon groups that agents use."""

import itertools
from typing import Any

from poolmgr.batch.definitions.loading.arguments import AGENT_NAME, AGENT_NAME_RULE
from poolmgr.batch.definitions.loading.delivery import recipients
from poolmgr.batch.definitions.loading.model_reader import ModelReader, field_types, field_types_except
from poolmgr.batch.definitions.loading.tasks import TASK
from poolmgr.batch.definitions.model.agents import (
    Agent,
    DaemonProgram,
    DaemonSettings,
    Distribution,
    FileWatch,
    Limit,
    Match,
    Mode,
    WorkAssignment,
    Workshift,
)
from poolmgr.batch.definitions.model.delivery import AgentEvent
from poolmgr.batch.definitions.model.tasks import JOB_TYPE, Task
from poolmgr.config.yaml_tree import Node

_STRUCTURED = ("categories", "types", "assignments", "distribution", "daemon", "notify")
_AGENT = field_types_except(Agent, *_STRUCTURED)
_LIMIT = field_types(Limit, "priority", "max_concurrent")
_DISTRIBUTION = field_types(Distribution, "max_attempts", "interval", "system_files")
_DAEMON = field_types(DaemonSettings, "sleep", "recycle")
_PROGRAM = field_types(DaemonProgram, "run", "params", "timeout")
_WATCH = field_types(FileWatch, "settle", "marker", "user")
_NOUNS = {"process": TASK, "user": "user", "category": "category", "type": "type"}


def assignment(
    reader: ModelReader, name: str, node: Node, workshifts: dict[str, Workshift | None]
) -> WorkAssignment | None:
    errors = reader.findings.errors
    fields = reader.fields(node, ["enabled", "match", "workshifts"])
    values = reader.values(fields, field_types(WorkAssignment, "enabled"))
    if match := fields.get("match"):
        values["match"] = _match(reader, match)
    shifts = [workshifts[shift] for shift in reader.references(fields.get("workshifts"), "workshift")]
    if reader.findings.errors > errors or None in shifts:
        return None
    return WorkAssignment(name=name, workshifts=tuple(filter(None, shifts)), **values)


def _match(reader: ModelReader, node: Node) -> Match:
    fields = reader.fields(node, [*_NOUNS, "all", "any", "not"])
    reader.refuse_empty_lists(*fields.values())
    values: dict[str, Any] = {key: reader.references(fields.get(key), noun) for key, noun in _NOUNS.items()}
    for key in ("all", "any"):
        values[key] = [_match(reader, item) for item in reader.items(fields.get(key))]
    if "not" in fields:
        values["not"] = _match(reader, fields["not"])
    return Match(**values)


def daemon_program(reader: ModelReader, name: str, node: Node) -> DaemonProgram:
    watches = isinstance(node.value, dict) and "run" not in node.value
    fields = reader.fields(node, [*_PROGRAM, "watch", *["submit", *_WATCH] * watches])
    values = reader.values(fields, _PROGRAM)
    if reader.one_of(fields, "run", "watch") == "watch" and reader.one_of(fields, "submit"):
        pattern = reader.value(fields["watch"], str)
        task = reader.reference(fields["submit"], TASK)
        values["watch"] = FileWatch(pattern or "", task or "", **reader.values(fields, _WATCH))
    return DaemonProgram(name, **values)


def daemon_group(
    reader: ModelReader, node: Node, programs: dict[str, DaemonProgram]
) -> tuple[DaemonProgram, ...]:
    if node.text.lower() == "all" and node.text not in programs:
        return tuple(programs.values())
    members = []
    for word in reader.words(node):
        if word.text in reader.known[TASK] and word.text not in programs:
            reader.refuse(word, "is not a daemon program", "a group takes only those in `daemon_programs`")
        elif name := reader.reference(word, "daemon program"):
            members.append(programs[name])
    return tuple(members)


class AgentReader:
    """Reads the agents in turn, and checks each binding against those of the agents before it."""

    def __init__(
        self, reader: ModelReader, assignments: dict[str, WorkAssignment], tasks: dict[str, Task], now: float
    ) -> None:
        self._reader = reader
        self._assignments = assignments
        self._tasks = tasks
        self._now = now
        self._bound: dict[str, tuple[Mode, str]] = {}

    def read(self, name: str, node: Node) -> Agent:
        reader = self._reader
        if not AGENT_NAME.fullmatch(name):
            reader.error(node.head, f"{name} cannot be part of a service's name", AGENT_NAME_RULE)
        fields = reader.fields(node, [*_AGENT, *_STRUCTURED])
        values = reader.values(fields, _AGENT)
        values["notify"] = recipients(reader, fields.get("notify"), AgentEvent)
        values["distribution"] = self._reference(
            fields.get("distribution"), "node", "report node", _DISTRIBUTION
        )
        values["daemon"] = self._reference(fields.get("daemon"), "group", "daemon group", _DAEMON)
        reader.warn_if_no_unit(fields.get("overload_limit"), "minutes")
        if isinstance(node.value, dict) and "overload_limit" in node.value.keys() - fields.keys():
            values["overload_limit"] = 0  # as PeopleSoft reads a blank
        for key, noun in (("categories", "category"), ("types", "type")):
            if key in fields:
                values[key] = self._limits(fields[key], noun)
        reader.refuse_empty_lists(fields.get("hours"))
        self._check_commas(fields.get("hours"))
        return Agent(**values, assignments=self._bindings(name, fields.get("assignments")))

    def _reference(
        self, node: Node | None, key: str, noun: str, others: dict[str, Any]
    ) -> dict[str, Any] | None:
        """Read a reference that stands alone, or under `key` among other settings."""
        reader, values = self._reader, {}
        if node and isinstance(node.value, dict):
            fields = reader.fields(node, [key, *others])
            reader.one_of(fields, key)
            reader.warn_if_no_unit(fields.get("sleep"), "minutes")
            node, values = fields.get(key), reader.values(fields, others)
        name = reader.reference(node, noun)
        return {key: name, **values} if name else None

    def _limits(self, node: Node, noun: str) -> dict[str, Limit]:
        limits = {}
        for key, value in self._reader.named(node):
            limit = Limit(**self._reader.values(self._reader.fields(value, _LIMIT), _LIMIT))
            if name := self._reader.reference(key, noun):
                limits[name] = limit
            if (noun, name) == ("type", JOB_TYPE) and limit != Limit():
                fix = "set `max_concurrent` and `priority` on the job"
                self._reader.warning(key.span, "a type's limit and priority do not apply to jobs", fix)
        return limits

    def _check_commas(self, hours: Node | None) -> None:
        """Refuse `[sat,sun 22:00-06:00]`, which YAML reads as two items, the first being all of Saturday."""
        for one, other in itertools.pairwise(self._reader.items(hours)):
            source, _, end = one.span
            if source.text[end - 1 : end].isalpha() and other.span.start == end + 1 and ":" in other.text:
                message = f"this comma ends an item of the list, so {one.shown} would be the whole day"
                self._reader.error(one.span.through(other.span), message, "put each item in quotes")

    def _bindings(self, agent: str, node: Node | None) -> dict[str, Mode]:
        bindings = {}
        for key, value in self._reader.named(node):
            name = self._reader.reference(key, "assignment")
            mode: Mode | None = "standard" if value.empty else self._reader.value(value, Mode)
            if name and mode and name in self._assignments:
                bindings[name] = mode
                self._check_binding(agent, self._assignments[name], mode, key)
        return bindings

    def _check_binding(self, agent: str, assignment: WorkAssignment, mode: Mode, key: Node) -> None:
        name = assignment.name
        if problem := assignment.why_invalid():
            self._reader.error(key.span, f"{name} cannot be bound: {problem}", "correct that, or unbind it")
        elif reason := assignment.why_unbindable(self._now):
            # Time alone must not stop a domain from booting.
            self._reader.warning(key.span, f"{name} is bound, but {reason}", "renew it, or unbind it")
        if name in self._bound:
            first_mode, first = self._bound[name]
            if first_mode != mode:
                message = f"{name} is {mode} on {agent}, but {first_mode} on {first}"
                self._reader.error(key.span, message, "bind it in one mode everywhere")
            return
        exclusive = [other for other, (how, _) in self._bound.items() if how == mode == "exclusive"]
        for other in exclusive:
            if assignment.match.overlaps(self._assignments[other].match, self._tasks.values()):
                message = (
                    f"{name} and {other} are both exclusive, so a request that matches both runs nowhere"
                )
                self._reader.warning(key.span, message, "bind one as standard, or narrow it with `not`")
        self._bound[name] = mode, agent
