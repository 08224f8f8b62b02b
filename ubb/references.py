"""Checks that no name is defined twice, and that every name in use is defined."""

from collections.abc import Collection, Iterable
from typing import Any

from ubb import keywords as kw
from ubb.diagnostics import Findings, brief, suggest
from ubb.document import Document, Record
from ubb.schema import Keyword
from ubb.source import Span
from ubb.values import ANY


def check(document: Document, findings: Findings) -> None:
    machines, groups, services = document[kw.MACHINES], document[kw.GROUPS], document[kw.SERVICES]
    _unique(((f"LMID={m[kw.LMID]}", m.at(kw.LMID)) for m in machines if m.get(kw.LMID)), findings)
    _unique(((f"group {group.name}", group.span) for group in groups), findings)
    _unique(((f"GRPNO={g[kw.GRPNO]}", g.at(kw.GRPNO)) for g in groups if g.get(kw.GRPNO)), findings)
    _unique(((_service_label(s), s.span) for s in services if s.sure(kw.SERVICE_SRVGRP)), findings)
    if all(machine.sure(kw.LMID) for machine in machines):
        _check_machines(document, findings)
    _check_groups(document, findings)
    _check_routing(document, findings)


def _service_label(service: Record) -> str:
    group = service.get(kw.SERVICE_SRVGRP)
    return f"service {service.name}" + (f" of group {group}" if group else "")


def _unique(definitions: Iterable[tuple[str, Span]], findings: Findings) -> None:
    seen: dict[str, Span] = {}
    for label, span in definitions:
        if label in seen:
            findings.error(
                span, f"{label} is already on line {seen[label].line}", "change or remove one of them"
            )
        seen.setdefault(label, span)


def _require(
    noun: str, name: str, known: Collection[str], span: Span, section: str, findings: Findings
) -> None:
    if name not in known:
        findings.error(
            span, f"unknown {noun} {brief(name)}", suggest(name, known, f"define it in *{section}")
        )


def _check_machines(document: Document, findings: Findings) -> None:
    known = {lmid for machine in document[kw.MACHINES] if (lmid := machine.get(kw.LMID))}
    uses = [(document.resources, kw.MASTER), *((group, kw.GROUP_LMID) for group in document[kw.GROUPS])]
    for record, keyword in uses if known else ():
        for lmid in record.get(keyword) or ():
            _require("LMID", lmid, known, record.at(keyword), "MACHINES", findings)


def _check_groups(document: Document, findings: Findings) -> None:
    known = {group.name for group in document[kw.GROUPS]}
    if not known:
        return
    if any(not server.has(kw.SRVGRP) for server in document[kw.SERVERS]):
        known.add(kw.SRVGRP.default_value)
    for section, keyword in ((kw.SERVERS, kw.SRVGRP), (kw.SERVICES, kw.SERVICE_SRVGRP)):
        for record in document[section]:
            if group := record.get(keyword):
                _require("group", group, known, record.at(keyword), "GROUPS", findings)
    for criterion in document[kw.ROUTING]:
        for group in dict.fromkeys(it.group for it in criterion.get(kw.RANGES) or () if it.group != ANY):
            _require("group", group, known, criterion.at(kw.RANGES), "GROUPS", findings)


def _check_routing(document: Document, findings: Findings) -> None:
    known = {criterion.name for criterion in document[kw.ROUTING]}
    chosen: dict[str, str] = {}
    for service in document[kw.SERVICES]:
        if name := service.get(kw.SERVICE_ROUTING):
            if chosen.setdefault(service.name, name) != name:
                message = f"service {service.name} is routed by both {chosen[service.name]} and {name}"
                findings.error(
                    service.at(kw.SERVICE_ROUTING), message, "use one criterion in all its entries"
                )
            _require("routing criterion", name, known, service.at(kw.SERVICE_ROUTING), "ROUTING", findings)
    for criterion in document[kw.ROUTING]:
        required: list[Keyword[Any]] = [kw.FIELD, kw.RANGES]
        if criterion[kw.ROUTING_TYPE] == "SERVICE":
            required.append(kw.BUFTYPE)
        missing = " and ".join(keyword.name for keyword in required if not criterion.has(keyword))
        if missing and criterion.sure(*required):
            findings.error(
                criterion.span, f"routing criterion {criterion.name} lacks {missing}", f"add {missing}"
            )
