"""Checks the sizes of pools. Above all, it warns of a pool that seems able to grow but cannot."""

from collections import defaultdict

from ubb import keywords as kw
from ubb.clopt import MarksOption
from ubb.diagnostics import Findings, brief
from ubb.document import Document
from ubb.servers import NumberedEntry
from ubb.source import Span

_EXAMPLE = 'CLOPT="-A -p 1,60:2,5"'
_SIZING = (kw.MIN, kw.MAX, kw.RQADDR, kw.CLOPT, kw.TARGETWAIT)


def check(document: Document, servers: list[NumberedEntry], findings: Findings) -> None:
    queues: defaultdict[str, list[NumberedEntry]] = defaultdict(list)
    pools = []
    for server in servers:
        _check_entry(server, findings)
        _check_target(server, document, findings)
        if server.queue:
            queues[server.queue].append(server)
        else:
            pools.append([server])
    for members in queues.values():
        _check_agreement(members, findings)
    reach = document.resources[kw.HIGHWATER] == "REACH"
    for members in [*pools, *queues.values()]:
        if all(member.record.sure(*_SIZING) and member.min <= member.max for member in members):
            _check_growth(members, reach, findings)
    _check_total(document, servers, findings)


def _marks(server: NumberedEntry) -> MarksOption | None:
    return None if server.is_command else server.record[kw.CLOPT].marks


def _policy(server: NumberedEntry) -> MarksOption | float | None:
    return None if server.is_command else _marks(server) or server.record.get(kw.TARGETWAIT)


def _policy_name(server: NumberedEntry) -> str:
    return "-p" if _marks(server) else kw.TARGETWAIT.name


def _policy_span(server: NumberedEntry) -> Span:
    return (_marks(server) and server.record[kw.CLOPT].marks_span) or server.record.at(kw.TARGETWAIT)


def _check_entry(server: NumberedEntry, findings: Findings) -> None:
    record = server.record
    if server.min > server.max and (record.has(kw.MIN) or record.sure(kw.MIN)):
        subject = "MIN, which defaults to 1," if not record.has(kw.MIN) else f"MIN={server.min}"
        findings.error(
            record.at(kw.MIN, kw.MAX), f"{subject} is above MAX={server.max}", "lower MIN, or raise MAX"
        )
    if server.min == 0 and not record.has(kw.MAX) and record.sure(kw.MAX):
        message = f"MIN=0 without MAX makes MAX 0, so {brief(record.name)} never runs"
        findings.warning(record.at(kw.MIN), message, "write MAX, the most servers that it may have")
    if late := record[kw.CLOPT].late_marks_span:
        findings.warning(
            late, "-p after -- goes to the program, and does not size the pool", "move it before --"
        )
    marks = _marks(server)
    if marks and record.has(kw.TARGETWAIT):
        findings.error(
            record.at(kw.TARGETWAIT), "TARGETWAIT and -p are two policies for one pool", "keep one of them"
        )
    if marks and marks.low == 0:
        message = "low water is 0 and depth is never below that, so the pool never decays"
        findings.warning(_policy_span(server), message, "make low water 1 to decay while the queue is empty")
    if marks and marks.low > max(marks.high, 1):
        findings.warning(
            _policy_span(server),
            f"low water {marks.low} is above high water {marks.high}, "
            "so the pool may decay while requests pile up",
            "the order is -p low,terminate:high,create: lower the first mark, or raise the second",
        )


def _check_target(server: NumberedEntry, document: Document, findings: Findings) -> None:
    target = server.record.get(kw.TARGETWAIT)
    blocktime = document.resources[kw.BLOCKTIME].seconds(document.resources[kw.SCANUNIT])
    if target and blocktime and target >= blocktime:
        findings.warning(
            server.record.at(kw.TARGETWAIT),
            f"TARGETWAIT is {target:g} s, but by default a call gives up after BLOCKTIME, {blocktime:g} s",
            f"for milliseconds write {target:g}ms; or else raise BLOCKTIME",
        )


def _check_agreement(members: list[NumberedEntry], findings: Findings) -> None:
    first = members[0]
    leader = next((member for member in members if _policy(member)), first)
    for member in members:
        if member.group != first.group and member.record.sure(kw.SRVGRP) and first.record.sure(kw.SRVGRP):
            findings.error(
                member.record.at(kw.RQADDR),
                f"queue {first.queue} is in group {member.group} here, "
                f"but in group {first.group} on line {first.record.span.line}",
                "put its entries in one group, or give each group its own RQADDR",
            )
        if _policy(member) not in (None, _policy(leader)):
            findings.error(
                _policy_span(member),
                f"queue {first.queue} has two policies: "
                f"this {_policy_name(member)} differs from the one on line {_policy_span(leader).line}",
                "make them the same, or keep only one",
            )


def _check_growth(members: list[NumberedEntry], reach: bool, findings: Findings) -> None:
    """Check that a pool can grow. `members` are one queue's entries, or one entry without RQADDR."""
    leader = next((member for member in members if _policy(member)), None)
    elastic = next((member for member in members if member.max > member.min), None)
    if leader is None:
        if elastic and not elastic.record[kw.CLOPT].late_marks_span:
            _warn_of_no_policy(elastic, findings)
        return
    name, policy = brief(leader.queue or leader.record.name), _policy_name(leader)
    if leader.queue is None:
        message = (
            f"{policy} without RQADDR has no effect: each server has its own queue, so {name} cannot grow"
        )
        findings.warning(_policy_span(leader), message, 'name a queue for them to share: RQADDR="..."')
    if elastic is None and (leader.max or leader.record.has(kw.MAX)):
        cause = "defaults to" if not leader.record.has(kw.MAX) else "equals"
        message = f"{policy} has no effect: MAX {cause} MIN ({leader.min}), so {name} cannot grow"
        findings.warning(_policy_span(leader), message, "raise MAX above MIN")
    marks = _marks(leader)
    room = max(member.record[kw.MAXQUEUE] for member in members)
    if marks and not marks.load and room < marks.high + (not reach):
        message = f"MAXQUEUE={room} keeps depth from passing high water {marks.high}, so {name} cannot grow"
        findings.warning(_policy_span(leader), message, "lower high water, or raise MAXQUEUE")


def _warn_of_no_policy(server: NumberedEntry, findings: Findings) -> None:
    if server.is_command:
        cause, fix = "a COMMAND has no queue", "set MIN to the number that you want, and remove MAX"
    else:
        cause, fix = "it has no -p or TARGETWAIT", f"add TARGETWAIT=250ms, or water marks such as {_EXAMPLE}"
        fix += "" if server.queue else ", and an RQADDR"
    name = brief(server.queue or server.record.name)
    message = f"MAX={server.max} is above MIN={server.min} but {cause}, so {name} cannot grow"
    findings.warning(server.record.at(kw.MAX), message, fix)


def _check_total(document: Document, servers: list[NumberedEntry], findings: Findings) -> None:
    limit = document.resources.get(kw.MAXSERVERS)
    if limit is None:
        return
    span = document.resources.at(kw.MAXSERVERS)
    total = sum(server.min for server in servers)
    if total > limit:
        message = f"the entries' MIN add up to {total}, which is above MAXSERVERS {limit}"
        findings.error(span, message, "raise MAXSERVERS, or lower a MIN")
    elif total == limit and any(server.max > server.min for server in servers):
        message = f"the entries' MIN take all of MAXSERVERS {limit}, so a pool cannot grow"
        findings.warning(span, message, "raise MAXSERVERS, or remove it")
