"""A server that is an object, with a method for each service."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from poolmgr.client import admin
from poolmgr.client.call import serving
from poolmgr.compat.atmi import buffers, calling, context
from poolmgr.compat.atmi import names as n
from poolmgr.errors import Error
from poolmgr.runtime.directory import directory_of_server
from poolmgr.server.api import AtmiReturn, Forward, conversation, registry
from poolmgr.server.loader import StartupError

ROUTINE = "PY"  # calls the method that has the service's name

_server: object = None


def run(server: object, args: Sequence[str], rmname: str = "NONE") -> None:
    """Returns when the server has stopped; under PRELOAD, at once."""
    global _server
    if rmname != "NONE":
        raise StartupError(f"poolmgr does not support transactions, so there is no resource manager {rmname}")
    if not registry.loading:
        raise SystemExit(f"{sys.argv[0]} is a server: boot it from *SERVERS, by a name that ends in .py")
    _server = server
    methods = [
        name for name, _ in inspect.getmembers_static(server, callable) if not name.startswith(("_", "tpsvr"))
    ]
    registry.routines |= {name: partial(_dispatch, name) for name in methods} | {
        ROUTINE: partial(_dispatch, None)
    }
    registry.on_start.append(partial(_initialise, "tpsvrinit"))
    registry.on_thread_start.append(partial(_initialise, "tpsvrthrinit", None))
    for hooks, name in ((registry.on_stop, "tpsvrdone"), (registry.on_thread_stop, "tpsvrthrdone")):
        if hasattr(server, name):
            hooks.append(getattr(server, name))
    if registry.serve:
        registry.serve()


def tpreturn(rval: int, rcode: int, data: Any, flags: int = 0) -> None:
    """It takes effect when the method returns."""
    _end(AtmiReturn(buffers.sent(data), int(rcode), failed=rval != n.TPSUCCESS, exits=rval == n.TPEXIT))


def tpforward(svc: str, data: Any, flags: int = 0) -> None:
    data = buffers.sent(data)
    _end(Forward(svc, data, context.current().route(svc, data)))


def tpadvertise(svcname: str) -> None:
    if _server is None:
        raise n.refusal("TPEPROTO", "only a server can advertise")
    if not (isinstance(svcname, str) and 0 < len(svcname) < 256):
        raise n.refusal("TPEINVAL", "a service's name has 1 to 255 characters")
    if registry.ready:
        _amend(svcname, {"routine": ROUTINE}, "TPEMATCH")
    else:
        registry.advertised[svcname] = ROUTINE


def tpadvertisex(svcname: str, flags: int = 0) -> None:
    if flags:
        raise n.refusal("TPEINVAL", "poolmgr does not support TPSINGLETON or TPSECONDARYRQ")
    tpadvertise(svcname)


def tpunadvertise(svcname: str) -> None:
    if registry.ready:
        _amend(svcname, {"withdrawn": True}, "TPENOENT")
    elif registry.advertised.pop(svcname, None) is None:
        raise n.refusal("TPENOENT", f"{svcname} has not been advertised")


def _amend(service: str, change: dict[str, Any], code: str) -> None:
    assert registry.order
    part = {"name": registry.order.name, "group": registry.order.group, "srvid": registry.order.srvid}
    try:
        admin.request(
            directory_of_server(registry.order.address, registry.order.domain),
            "amend",
            part=part,
            service=service,
            change=change,
        )
    except Error as error:
        raise n.refusal(code, str(error)) from None


def _initialise(hook: str, _: object) -> None:
    order = registry.order
    assert order
    system = {"-g": order.grpno, "-i": order.srvid, "-u": os.uname().nodename, "-U": calling.ulog_prefix()}
    argv = [
        order.name,
        *(str(word) for pair in system.items() for word in pair),
        *["-A"] * order.launch.offer_all,
    ]
    if hasattr(_server, hook) and (getattr(_server, hook)([*argv, "--", *order.launch.args]) or 0) < 0:
        raise StartupError(f"{hook} has failed")


def _end(ending: AtmiReturn | Forward) -> None:
    if serving.get() is None:
        raise n.refusal("TPEPROTO", "only a service can return or forward")
    if context.current().ending is not None:
        raise RuntimeError("tpreturn already called")
    context.current().ending = ending


def _dispatch(routine: str | None, data: Any) -> AtmiReturn | Forward:
    """A method that raises, or that never returns or forwards, ends as with TPEXIT."""
    own, header = context.current(), serving.get() or {}
    own.ending = None
    calls, talks = set(own.calls), set(own.talks)
    try:
        method: Callable[..., Any] = getattr(_server, routine or header["service"])
        wanted = inspect.signature(method).parameters
        method(
            buffers.received(data),
            **{key: value for key, value in _particulars(header, own).items() if key in wanted},
        )
        if own.ending is None:
            raise RuntimeError("tpreturn() not called")
    except Exception:
        calling.userlog(f"ERROR: {header['service']} has failed\n{traceback.format_exc()}")
        traceback.print_exc()
        own.ending = AtmiReturn({}, 0, failed=True, exits=True)
    own = context.current()
    left = [own.calls.pop(number) for number in own.calls.keys() - calls]
    for talk, opening in [own.talks.pop(number) for number in own.talks.keys() - talks]:
        if opening:
            talk.close()
    if left and not (isinstance(own.ending, AtmiReturn) and own.ending.failed):
        raise Error(f"{header['service']} ended with replies outstanding")
    ending: AtmiReturn | Forward = own.ending
    return ending


def _particulars(header: dict[str, Any], own: context.Context) -> dict[str, Any]:
    flags, cd = n.TPNOREPLY * bool(header.get("send")), 0
    if "turn" in header:
        flags |= n.TPCONV | (n.TPSENDONLY if header["turn"] else n.TPRECVONLY)
        own.talks[cd := own.descriptor()] = conversation(), None
    return {
        "name": header["service"],
        "flags": flags,
        "cd": cd,
        "appkey": -1,
        "cltid": header.get("client", bytes(16)),
    }
