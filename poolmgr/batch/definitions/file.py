"""A batch file to definitions, with everything that is wrong with it."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace

from poolmgr.batch.definitions import (
    nesting,
    places,
    prospects,
    read_agents,
    read_schedules,
    read_tasks,
    tree,
)
from poolmgr.batch.definitions.assignments import QUARANTINE
from poolmgr.batch.definitions.model import Definitions
from poolmgr.batch.definitions.read_tasks import Draft
from poolmgr.batch.definitions.reader import Reader
from poolmgr.batch.definitions.tasks import HEALTH_CHECK
from poolmgr.batch.definitions.tree import Node
from poolmgr.batch.definitions.values import Span
from poolmgr.config.yamltext import Malformed, compose
from ubb.diagnostics import Diagnostic, Findings

_SECTIONS = ("processes", "jobs", "agents", "recurrences", "workshifts", "assignments")
_KEYS = (*places.KEYS, "keep", "types", "categories", *_SECTIONS)

Sections = dict[str, dict[str, Node]]


def load(
    path: str | os.PathLike[str],
    *,
    programs: bool = True,
    environ: Mapping[str, str] = os.environ,
    now: float | None = None,
) -> tuple[Definitions | None, tuple[Diagnostic, ...]]:
    """None exactly when there is an error; bad input never raises. `programs` looks for them on this host."""
    path = os.fspath(path)
    findings = Findings(path)
    source = None
    try:
        source = tree.open_source(path)
        root = tree.grow(compose(source.text), source, findings)
    except Malformed as error:
        tree.report(error, source, findings)
        return None, findings.in_order()
    found = _definitions(path, root, Reader(findings), programs, environ, time.time() if now is None else now)
    return None if findings.errors else found, findings.in_order()


def read(path: str | os.PathLike[str], environ: Mapping[str, str] = os.environ) -> Definitions:
    """Raises Error, with every error in the file."""
    definitions, diagnostics = load(path, environ=environ)
    if definitions is None:
        raise tree.refusal(diagnostics)
    return definitions


def _definitions(
    path: str, root: Node, reader: Reader, programs: bool, environ: Mapping[str, str], now: float
) -> Definitions:
    findings = reader.findings
    if isinstance(root.value, dict):
        # A key that starts with x- is a place for anchors.
        root = replace(
            root, value={key: node for key, node in root.value.items() if not key.startswith("x-")}
        )
    top = reader.fields(root, _KEYS).given
    where = places.places(path, top, environ, findings, here=programs)
    sections = {section: reader.entries(top.get(section)) for section in _SECTIONS}
    _declare(reader, top, sections)

    drafts = _drafts(reader, sections)
    tasks = nesting.resolve(drafts, findings)
    recurrences = {
        name: recurrence
        for name, node in sections["recurrences"].items()
        if (recurrence := read_schedules.recurrence(reader, name, node, tasks, now))
    }
    shifts = {
        name: read_schedules.workshift(reader, name, node, now)
        for name, node in sections["workshifts"].items()
    }
    assignments = {
        name: assignment
        for name, node in sections["assignments"].items()
        if (assignment := read_agents.assignment(reader, name, node, shifts))
    } | {QUARANTINE.name: QUARANTINE}
    agent_reader = read_agents.Agents(reader, assignments, tasks, now)
    agents = {name: agent_reader.read(name, node) for name, node in sections["agents"].items()}

    if agents:
        defined = [(tasks[name], None, draft.fields.node) for name, draft in drafts.items() if name in tasks]
        recurring = [(r.task, r.server, sections["recurrences"][name]) for name, r in recurrences.items()]
        prospects.check_agents([*defined, *recurring], agents, findings)
    if programs:
        for draft in drafts.values():
            prospects.check_program(draft, os.path.dirname(where.file), environ, findings)
    keep = reader.value(top.get("keep"), Span) or Definitions.keep
    reader.doubt_bare_seconds(top.get("keep"), "days")
    return Definitions(where, keep, tasks, agents, recurrences, assignments)


def _declare(reader: Reader, top: dict[str, Node], sections: Sections) -> None:
    """Names come first, so that a mistake in an entry does not also fault every mention of it."""
    reserved = {"processes": HEALTH_CHECK.name, "jobs": HEALTH_CHECK.name, "assignments": QUARANTINE.name}
    for section, name in reserved.items():
        if node := sections[section].pop(name, None):
            reader.findings.error(node.head, f"the name {name} is reserved", "choose another")
    reader.known[read_tasks.TASK] = {*sections["processes"], *sections["jobs"], HEALTH_CHECK.name}
    reader.known["workshift"] = sections["workshifts"]
    reader.known["assignment"] = {*sections["assignments"], QUARANTINE.name}
    if sections["agents"]:
        reader.known["agent"] = sections["agents"]
    for key, noun, built_in in (
        ("types", "type", {HEALTH_CHECK.type, read_tasks.COMMAND_TYPE, read_tasks.JOB_TYPE}),
        ("categories", "category", {HEALTH_CHECK.category}),
    ):
        if key in top:
            reader.known[noun] = built_in | set(reader.references(top[key], noun))


def _drafts(reader: Reader, sections: Sections) -> dict[str, Draft]:
    drafts = {name: read_tasks.process(reader, name, node) for name, node in sections["processes"].items()}
    for name, node in sections["jobs"].items():
        draft = read_tasks.job(reader, name, node)
        if drafts.setdefault(name, draft) is not draft:
            message = f"{name} is a process too, on line {drafts[name].fields.node.head.line}"
            reader.findings.error(node.head, message, "rename one: processes and jobs share their names")
    return drafts
