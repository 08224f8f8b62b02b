"""Works out a domain's queue spaces from its entries for TMQUEUE and TMQFORWARD."""

import getopt
from dataclasses import replace

from poolmgr.config.files import Unreadable
from poolmgr.config.host import Host
from poolmgr.config.queue_device import read_device
from poolmgr.config.settings import ForwardedQueue, QueueSpace, SpaceDefinition
from ubb import keywords as kw
from ubb.diagnostics import Findings
from ubb.document import Document, Record
from ubb.lexer import hidden_text
from ubb.servers import built_in_entries

_OPENINFO = kw.GROUPS.keywords["OPENINFO"]


def queue_spaces(
    document: Document, host: Host, findings: Findings, *, check_host: bool
) -> tuple[QueueSpace, ...]:
    """A group has one space. Groups that give the same name share it."""
    groups = {group.name: group for group in document[kw.GROUPS]}
    spaces: dict[str, QueueSpace] = {}
    of_group: dict[str, str] = {}
    for record in built_in_entries(document, "TMQUEUE"):
        group = groups.get(record[kw.SRVGRP])
        device, name = _device_and_space(group)
        aliases = tuple(service for service, _ in record[kw.CLOPT].offers)
        name = of_group.setdefault(record[kw.SRVGRP], name or next(iter(aliases), "TMQUEUE"))
        if name not in spaces:
            found = group and device and check_host and _definition(host.path(device), name, group, findings)
            spaces[name] = QueueSpace(name, definition=found or None)
        spaces[name] = replace(spaces[name], aliases=spaces[name].aliases + aliases)
    for record in built_in_entries(document, "TMQFORWARD"):
        group_name = record[kw.SRVGRP]
        name = of_group.get(group_name) or _device_and_space(groups.get(group_name))[1]
        if space := spaces.get(name or (next(iter(spaces)) if len(spaces) == 1 else "")):
            added = _forwarded(record, space, findings)
            spaces[space.name] = replace(space, forwarded=space.forwarded + added)
        else:
            message = "TMQFORWARD has no queue space, so it forwards nothing"
            findings.warning(record.span, message, "put it in the group of a TMQUEUE")
    return tuple(spaces.values())


def _device_and_space(group: Record | None) -> tuple[str, str]:
    """Read an OPENINFO of the form TUXEDO/QM:DEVICE:SPACE. Any other gives two empty names."""
    written = group.written.get(_OPENINFO) if group else None
    text = hidden_text(written.tokens[0]) if written and written.tokens else ""
    manager, _, rest = text.partition(":")
    device, _, name = rest.rpartition(":")
    return (device, name.strip()) if manager == "TUXEDO/QM" and device and name.isprintable() else ("", "")


def _definition(device: str, name: str, group: Record, findings: Findings) -> SpaceDefinition | None:
    try:
        return read_device(device).get(name)
    except Unreadable as error:
        message = f"the queue device in OPENINFO {error.problem}, so its queues have the default settings"
        findings.warning(group.span, message, error.fix)
        return None


def _forwarded(record: Record, space: QueueSpace, findings: Findings) -> tuple[ForwardedQueue, ...]:
    span, fix = record.at(kw.CLOPT), 'write CLOPT="-- -q QUEUE,QUEUE"'
    try:
        options = getopt.gnu_getopt(list(record[kw.CLOPT].args), "q:t:i:b:f:edn")[0]
    except getopt.GetoptError as error:
        findings.warning(span, f"TMQFORWARD forwards nothing: {error.msg}", fix)
        return ()
    names = [name for flag, value in options if flag == "-q" for name in value.split(",") if name]
    if not names:
        findings.warning(span, "TMQFORWARD names no queue, so it forwards nothing", fix)
    for name in names:
        if not space.has_queue(name):
            findings.warning(span, f"qmadmin has not created the queue {name}", "create it with qcreate")
    return tuple(ForwardedQueue(name, ("-d", "") in options) for name in names)
