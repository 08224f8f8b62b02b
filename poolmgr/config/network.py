"""Works out which machine of a file this is, and how it reaches the others."""

import hashlib
import ipaddress
import os
import re
import socket
from urllib.parse import urlsplit

from poolmgr.config import environment
from poolmgr.config.databases import Unset, expand_variables
from poolmgr.config.environment import EnvLines
from poolmgr.config.host import Host
from poolmgr.config.settings import BRIDGE, Inputs, Network
from poolmgr.config.system_servers import system_entry
from ubb import keywords as kw
from ubb.diagnostics import Findings, brief
from ubb.document import Document, Record
from ubb.outline import Secrets, outline, write
from ubb.values import Invalid

_MACHINE_NAME = re.compile(r"\w[\w.-]{0,62}", re.ASCII)


def has_network(document: Document, inputs: Inputs) -> bool:
    return bool(document.resources.get(kw.NATS) if inputs.nats is None else inputs.nats)


def this_machine(document: Document, inputs: Inputs, findings: Findings) -> tuple[Record, bool]:
    """Return the entry of *MACHINES that applies, and whether it is known to be this host."""
    machines, wanted = document[kw.MACHINES], inputs.machine or socket.gethostname()
    if len(machines) < 2:
        return next(iter(machines), Record("", document.resources.span, {})), True
    for machine in machines:
        if wanted in (machine.get(kw.LMID), machine.name) or wanted == machine.name.partition(".")[0]:
            return machine, True
    lmids = ", ".join(filter(None, (machine.get(kw.LMID) for machine in machines)))
    if inputs.machine:
        findings.error(machines[0].span, f"there is no machine {brief(wanted)}", f"give one of {lmids}")
    elif has_network(document, inputs):
        message = f"no machine has this host's name, {brief(wanted)}, so boot needs --machine"
        findings.warning(machines[0].span, message, f"give it one of {lmids}", blocks_boot=True)
    return machines[0], False


def machine_name(document: Document, machine: Record, inputs: Inputs) -> str:
    """Return the name by which the other machines know this one."""
    if len(document[kw.MACHINES]) > 1:
        return machine.get(kw.LMID) or ""
    return inputs.machine or socket.gethostname()


def network(
    document: Document,
    machine: Record,
    inputs: Inputs,
    lines: EnvLines,
    host: Host,
    findings: Findings,
    *,
    check_host: bool,
) -> Network | None:
    resources = document.resources
    if not has_network(document, inputs):
        return None
    is_listed = len(document[kw.MACHINES]) > 1
    name = machine_name(document, machine, inputs)
    span, urls = resources.at(kw.NATS), []
    if not is_listed and not _MACHINE_NAME.fullmatch(name):
        findings.error(
            span, f"{brief(name)} cannot name a machine", "use up to 63 letters, digits, dots and dashes"
        )
    files = [
        host.existing(resources, it, "file") if resources.get(it) else "" for it in (kw.NATSCREDS, kw.NATSCA)
    ]
    for written in inputs.nats or resources[kw.NATS]:
        try:
            urls.append(url := expand_variables(written.strip(), environment.expand(os.environ, lines)))
            problem = _why_unsafe(url, *files)
        except Invalid as error:
            report = findings.warning if isinstance(error, Unset) and not check_host else findings.error
            report(span, f"NATS {error.problem}", error.fix)
            continue
        if problem:
            message = f"NATS beyond loopback needs {problem}, so boot will refuse this file"
            fix = "write tls:// and NATSCREDS, or tls://USER:$PASSWORD@HOST:PORT"
            findings.warning(span, message, fix, blocks_boot=True)
    digest = hashlib.sha256(write(outline(document, Secrets.MASKED)).encode(errors="replace")).hexdigest()[
        :12
    ]
    bridge = system_entry(BRIDGE, 2, host.appdir, lines, (name, *files, *urls))
    return Network(name, machine[kw.NETLOAD], digest, bridge)


def _why_unsafe(url: str, credentials: str, authorities: str) -> str:
    """Return what a server's URL lacks, if it is beyond loopback. Raises Invalid if it is no such URL."""
    try:
        parts = urlsplit(url)
        is_valid = (
            parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0 and parts.path in "/"
        )
    except ValueError:
        is_valid = False
    if not is_valid or "," in url:
        raise Invalid(
            "has an item that is not a NATS URL", 'write "tls://HOST:4222", with a comma between several'
        )
    try:
        is_local = parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = False
    has = {"TLS": parts.scheme == "tls" or authorities, "credentials": credentials or parts.username}
    return "" if is_local else " and ".join(name for name, is_there in has.items() if not is_there)
