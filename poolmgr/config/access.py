"""Reads LISTEN, CURVEKEY and CURVECLIENTS: where clients may connect, and with which keys."""

import os

from poolmgr.config.host import Host
from poolmgr.config.settings import Curve
from ubb import keywords as kw
from ubb.address import Ipc, Tcp
from ubb.diagnostics import Findings
from ubb.document import Record

_MAX_SOCKET_PATH = 107  # the size of `sun_path` on Linux, less its closing NUL


def curve(resources: Record, host: Host, findings: Findings) -> Curve | None:
    if resources.get(kw.CURVEKEY) and resources.get(kw.CURVECLIENTS):
        key_file = host.existing(resources, kw.CURVEKEY, "file")
        return Curve(key_file, host.existing(resources, kw.CURVECLIENTS, "folder"))
    for present, absent in ((kw.CURVEKEY, kw.CURVECLIENTS), (kw.CURVECLIENTS, kw.CURVEKEY)):
        if resources.get(present):
            fix = "write both: the domain's secret key, and the folder of its clients' public keys"
            findings.error(resources.at(present), f"{present.name} needs {absent.name}", fix)
    return None


def listen(resources: Record, host: Host, findings: Findings) -> tuple[str, ...]:
    endpoints = [
        _ipc(address, resources, host, findings)
        if isinstance(address, Ipc)
        else _tcp(address, resources, findings)
        for address in resources.get(kw.LISTEN) or ()
    ]
    return tuple(dict.fromkeys(endpoints))


def _ipc(address: Ipc, resources: Record, host: Host, findings: Findings) -> str:
    span = resources.at(kw.LISTEN)
    path = host.creatable(address.path, span)
    if (length := len(os.fsencode(path))) > _MAX_SOCKET_PATH:
        message = f"the socket path {path} has {length} bytes, and the most is {_MAX_SOCKET_PATH}"
        findings.error(span, message, "use a shorter absolute path, such as ipc:///run/shop.sock")
    return f"ipc://{path}"


def _tcp(address: Tcp, resources: Record, findings: Findings) -> str:
    # ZeroMQ binds to an address or an interface, and does not look names up.
    endpoint = f"tcp://{'127.0.0.1' if address.host == 'localhost' else address.host}:{address.port}"
    if resources.get(kw.CURVEKEY) or resources.get(kw.CURVECLIENTS):
        return endpoint
    if address.loopback:
        problem = "has no keys, so it admits every local user, whatever PERM says"
        fix = "use an ipc:// address, or add CURVEKEY and CURVECLIENTS"
    else:
        problem = "is open to the network with no keys, so boot will refuse this file"
        fix = "add CURVEKEY and CURVECLIENTS (poolmgr keygen makes keys), or listen on 127.0.0.1"
    findings.warning(resources.at(kw.LISTEN), f"{endpoint} {problem}", fix, blocks_boot=not address.loopback)
    return endpoint
